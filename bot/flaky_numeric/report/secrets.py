"""Keeps secrets out of the reports that are written and posted."""

import functools
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any

import msgspec

from flaky_numeric.masking.masker import Masker, in_json
from flaky_numeric.model.report import Finding, Report

# The report's fields by what they hold. One that is not listed is taken to hold anything.
_OWN_VALUES = frozenset(
    """verdict kind severity mechanism reading difference over rule statistic
    commit base digest job directory""".split()  # noqa: SIM905
)
_NAMES = frozenset(
    """test key source path scope name repro patch bound group set_by scores suspects predecessors passed_on
    tied_to_seed out_of_reach forced failing timed_out unconfirmed device devices versions unread
    value before default    """.split()  # noqa: SIM905
)
_PROSE = frozenset(("label", "note", "notes", "patch_note", "warnings"))


class Secrets(Masker):
    """Masks the secrets in a whole report, in the way that suits each field."""

    def __init__(
        self, environments: Iterable[Mapping[str, str]] = (os.environ,), known: Iterable[str] = ()
    ) -> None:
        super().__init__(environments, known)

    def hide_in(self, report: Report) -> Report:
        findings = tuple(map(self._with_safe_patch, report.findings))
        risks = tuple(map(self._with_safe_patch, report.risks))
        report = replace(report, findings=findings, risks=risks)
        # Most texts are the same in many findings, and some in thousands.
        hide = functools.cache(lambda field, text: in_json(self._masker_for(field), text))

        def hidden(field: str, value: Any) -> Any:
            if isinstance(value, str):
                return hide(field, value)
            if isinstance(value, dict):
                if field in _NAMES:
                    return in_json(self.hide_in_name, value)
                return {name: item and hidden(name, item) for name, item in value.items()}
            return [hidden(field, item) for item in value] if isinstance(value, (list, tuple)) else value

        return msgspec.convert(hidden("", msgspec.to_builtins(report)), Report)

    def _masker_for(self, field: str) -> Callable[[str], str]:
        if field in _OWN_VALUES:
            return str
        return self.hide_in_name if field in _NAMES else self.hide_in_prose if field in _PROSE else self.hide

    def _with_safe_patch(self, finding: Finding) -> Finding:
        """Drop a patch that holds a secret. Masked, it would no longer be the patch that was verified."""
        if finding.patch is None or self.hide_in_name(finding.patch) == finding.patch:
            return finding
        note = "One was verified, but its lines hold what looks like a secret."
        return replace(finding, patch=None, patch_trials=(), patch_note=note)
