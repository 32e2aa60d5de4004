"""Keeps secrets out of the reports that are written and posted."""

import os
from collections.abc import Iterable, Mapping

import msgspec

from flaky_numeric.masking import Masker, secrets_in
from flaky_numeric.model.report import Report


class Secrets(Masker):
    def __init__(self, environment: Mapping[str, str] = os.environ, further: Iterable[str] = ()) -> None:
        super().__init__([*secrets_in(environment), *further])

    def hide_in(self, report: Report) -> Report:
        return msgspec.convert(self.hide_in_json(msgspec.to_builtins(report)), Report)
