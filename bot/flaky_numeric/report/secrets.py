"""Keeps secrets out of the reports that are written and posted."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace

import msgspec

from flaky_numeric.masking import Masker, secrets_in
from flaky_numeric.model.report import Finding, Report


class Secrets(Masker):
    def __init__(self, environment: Mapping[str, str] = os.environ, further: Iterable[str] = ()) -> None:
        super().__init__([*secrets_in(environment), *further])

    def hide_in(self, report: Report) -> Report:
        findings, risks = (
            tuple(map(self._with_safe_patch, each)) for each in (report.findings, report.risks)
        )
        report = replace(report, findings=findings, risks=risks)
        return msgspec.convert(self.hide_in_json(msgspec.to_builtins(report)), Report)

    def _with_safe_patch(self, finding: Finding) -> Finding:
        """With a secret masked, a patch is no longer the one that was verified."""
        if finding.patch is None or self.hide(finding.patch) == finding.patch:
            return finding
        note = "One was verified, but its lines hold what looks like a secret."
        return replace(finding, patch=None, patch_trials=(), patch_note=note)
