"""Wires the options of `triage`, `run` and `scan` to the driver and its jobs."""

import math
import os
import shlex
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import click

from flaky_numeric.cli.options import Options, words_in
from flaky_numeric.config import Config
from flaky_numeric.fix.remedies import DiagnosedFinding
from flaky_numeric.git.fetch import base_commit
from flaky_numeric.git.repo import checkout_top, head_commit
from flaky_numeric.jobs.deadline import OUT_OF_TIME
from flaky_numeric.jobs.driver import Driver
from flaky_numeric.jobs.interruption import Interruption
from flaky_numeric.jobs.scan import Scan
from flaky_numeric.jobs.triage import Triage, with_loosened_bounds
from flaky_numeric.model.report import Report
from flaky_numeric.model.results import Results, Run
from flaky_numeric.model.trials import Outcome, Trial
from flaky_numeric.report.merge import from_files
from flaky_numeric.report.render import terminal
from flaky_numeric.report.render.verbose import ledger_lines
from flaky_numeric.report.secrets import Secrets
from flaky_numeric.report.writing import ReportWriter, has_patches
from flaky_numeric.runners.factory import RunnerFactory
from flaky_numeric.runners.project import Project, find_python
from flaky_numeric.runners.trees.base_worktree import Base

# Under --fix, this share of a scan's time is kept for patches. A large suite would use all that it is given.
SHARE_FOR_PATCHES = 1 / 4

NOT_READ = "The budget ran out, or the command was cancelled, before the results were read."
NOT_FINISHED = "The budget ran out, or the command was cancelled, before this report was finished."


@dataclass(frozen=True, slots=True)
class Part:
    """Holds the failures that are rerun in one environment."""

    project: Project
    results: Results


def report_from_results(options: Options, results: Results) -> Report:
    """Return what the results alone say, labelled with the commit and the CI job."""
    root = Path.cwd()
    attempt, run = os.environ.get("GITHUB_RUN_ATTEMPT", ""), os.environ.get("GITHUB_RUN_ID", "")
    return replace(
        from_files(results, has_base=bool(options.base)),
        commit=head_commit(root),
        job=options.job,
        attempt=int(attempt) if attempt.isdecimal() else 1,
        run=int(run) if run.isdecimal() else None,
        directory=root.relative_to(checkout_top(root) or root).as_posix(),
    )


def with_base(options: Options, report: Report) -> Report:
    """Add the base's commit, and the bounds that were loosened since."""
    if not options.base:
        return report
    base = base_commit(Path.cwd(), options.base)
    return with_loosened_bounds(replace(report, base=base), Path.cwd(), base)


def start_budget(options: Options, stop: Interruption, scan_seconds: float | None = None) -> None:
    """Start the clock. Until the results are read, running out of time means that they are missing."""
    unread = Results((), (), (NOT_READ,), (OUT_OF_TIME,))
    stop.deadline.save = lambda: Invocation(options, Secrets(), stop).driver.publish(
        report_from_results(options, unread)
    )
    stop.deadline.start_budget(options.budget + (scan_seconds or 0))


class Invocation:
    """Runs the jobs that one command asks for, and prints their progress and their report."""

    def __init__(
        self, options: Options, secrets: Secrets, stop: Interruption, runs: Sequence[Run] = ()
    ) -> None:
        """Set up the driver. The report must not overwrite the files that `runs` were read from."""
        self.options, self.secrets = options, secrets
        self._writer = ReportWriter(
            options.json, options.markdown, secrets, (Path(run.source) for run in runs)
        )
        self.driver = Driver(Report(), self._writer.write, self._show_progress, stop, options.trial_timeout)
        self._jobs_until_verdicts = math.inf
        stop.deadline.tidy.append(self._writer.give_up)

    def begin(self, results: Results) -> None:
        """Publish what the results say.

        A path that cannot be written should not cost a search, nor a kill the report.
        """
        self.driver.report = report_from_results(self.options, results)
        deadline = self.driver.stop.deadline
        deadline.report, deadline.save = lambda: self._cut_off(self.driver.report), self._save_cut_off
        self.driver.publish(with_base(self.options, self.driver.report))

    def continue_report(self, path: Path) -> None:
        """Let the next job add to the report that an earlier step of this run wrote."""
        self.driver.report = self._writer.take_over(path)

    def triage(self, parts: Sequence[Part], config: Config) -> None:
        """Rerun each part's failures, which are the report's findings in order, on one budget."""
        driver, first_finding = self.driver, 0
        budget_ends = driver.stop.deadline.budget_began + self.options.budget
        for index, part in enumerate(parts):
            before = driver.report
            part_ends = time.monotonic() + _seconds_until(budget_ends) / (len(parts) - index)
            factory = self._factory(part.project, config, before.base)
            job = Triage.in_project(
                factory, part.results, config.arms, first_finding, before.tolerance_changes
            )
            if part is parts[-1]:
                self._jobs_until_verdicts = driver.jobs_done + 1
            diagnosed = driver.run(job, _seconds_until(part_ends))
            if self.options.verbose:
                for flake in diagnosed.values():
                    click.echo(self.secrets.hide("\n".join(ledger_lines(flake.evidence))) + "\n")
            if self.options.fix:
                self._fix(factory, diagnosed, _seconds_until(part_ends))
            first_finding += len(part.results.cases)

    def scan(self, project: Project, config: Config, base: str | None, suite: Run, budget: float) -> None:
        """Add a scan of `suite` to the report and, under --fix, the patches for its risks."""
        deadline, factory = time.monotonic() + budget, self._factory(project, config, base)
        run_number = os.environ.get("GITHUB_RUN_NUMBER", "")
        turn = int(run_number) if run_number.isdecimal() else int(time.time())
        share = 1 - SHARE_FOR_PATCHES if self.options.fix else 1
        risks = self.driver.run(Scan.in_project(factory, suite, turn), budget * share)
        if self.options.fix:
            self._fix(factory, risks, _seconds_until(deadline))

    def show_report(self) -> None:
        report = self.driver.report
        click.echo("\n".join(terminal.summary(report)))
        if has_patches(report):
            path = shlex.quote(str(self._writer.json_path_for(report)))
            click.echo(f"\nTo apply the patches: flaky-numeric fix {path}")

    def _cut_off(self, report: Report) -> Report:
        """Return the report as it stands if the command ends now.

        A trial that is not yet in it may speak against a flake, so it cannot pass the gate. A scan or a patch
        changes no verdict.
        """
        if self.driver.jobs_done >= self._jobs_until_verdicts:
            return report
        unread = (*report.unread, OUT_OF_TIME) if report.findings else report.unread
        return replace(report, warnings=(*report.warnings, NOT_FINISHED), unread=unread)

    def _save_cut_off(self) -> None:
        self.driver.amend(self._cut_off)
        self.show_report()

    def _fix(self, factory: RunnerFactory, diagnosed: Mapping[int, DiagnosedFinding], budget: float) -> None:
        # LibCST is slow to import, and the actions install it only for this.
        from flaky_numeric.jobs.fix import Fix

        self.driver.run(Fix.in_project(factory, diagnosed), budget)

    def _show_progress(self, trial: Trial, outcome: Outcome, standing: str, seconds_left: float) -> None:
        line = terminal.progress(trial, outcome, standing, seconds_left)
        click.echo(self.secrets.hide_in_prose(line), err=True)

    def _factory(self, project: Project, config: Config, base: str | None) -> RunnerFactory:
        options, base_python = self.options, self.options.base_python
        if base_python and not options.base_setup:
            base_python = find_python(base_python, bool(project.launcher))
        return RunnerFactory(
            project,
            Base(base, options.base_setup, base_python) if base else None,
            options.devices,
            options.runner or config.runner or "pytest",
            words_in(options.command or config.command or "", "--command"),
        )


def _seconds_until(moment: float) -> float:
    return max(0.0, moment - time.monotonic())
