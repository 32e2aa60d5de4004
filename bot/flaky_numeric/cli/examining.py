"""What `triage`, `run` and `scan` share: their options, and the way from results to a written report."""

import contextlib
import os
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import click

from flaky_numeric.cli.options import Decorator, Interruption, project_options, together, words_in
from flaky_numeric.config import Config, load_config, with_arm
from flaky_numeric.diagnosis.evidence import Evidence
from flaky_numeric.errors import NO_ROOM, UnusableInput
from flaky_numeric.git.fetch import base_commit
from flaky_numeric.git.repo import head_commit, top_of
from flaky_numeric.model.report import Cost, Finding, Report
from flaky_numeric.model.results import Results
from flaky_numeric.report import gate, terminal
from flaky_numeric.report.ledger import ledger_lines
from flaky_numeric.report.markdown import render_comment
from flaky_numeric.report.merge import from_files
from flaky_numeric.report.secrets import Secrets
from flaky_numeric.report.storage import to_json
from flaky_numeric.triage import Triage, loosened_since
from flaky_numeric.trials.factory import RunnerFactory
from flaky_numeric.trials.presets import RUNNERS
from flaky_numeric.trials.project import Project, find_python
from flaky_numeric.trials.worktree import Base

SECONDS = click.FloatRange(0, 10**6)
REPORT_WITH_PATCHES = Path("flaky-numeric-report.json")
_FILE = click.Path(dir_okay=False, path_type=Path)


@dataclass(frozen=True, slots=True)
class Options:
    base: str | None
    base_setup: str | None
    base_python: str | None
    budget: float
    trial_timeout: float | None
    python: str | None
    pytest_args: str
    launcher: str
    devices: int
    fix: bool
    job: str | None
    json: Path | None
    markdown: Path | None
    # `scan` has none of these.
    no_rerun: bool = False
    arm: Sequence[str] = ()
    runner: str | None = None
    command: str | None = None
    fail_on: str = "nothing"
    verbose: bool = False

    def config(self) -> Config:
        config = load_config(Path.cwd())
        for arm in self.arm:
            config = with_arm(config, arm)
        return config


trial_options = together(
    click.option("--base", metavar="REF", help="Compare with the revision that the change branched off."),
    click.option("--base-setup", metavar="COMMAND", help="Build the base, in its worktree."),
    click.option("--base-python", metavar="PATH", help="An interpreter in which the base is installed."),
    click.option(
        "--budget", type=SECONDS, default=900, show_default=True, metavar="SECONDS", help="For all trials."
    ),
    click.option(
        "--trial-timeout", type=SECONDS, metavar="SECONDS", help="For one.  [default: from the budget]"
    ),
    project_options,
    click.option(
        "--devices", type=click.IntRange(1, 64), default=1, metavar="N", help="Use N GPUs side by side."
    ),
    click.option("--fix", is_flag=True, help="Write a patch for each proven flake, and verify it by rerun."),
    click.option("--job", metavar="NAME", help="Tells this report from those of a matrix's other jobs."),
    click.option("--json", type=_FILE, help="Write the report here."),
    click.option("--markdown", type=_FILE, help="Write the comment here."),
)


def examining_options(fail_on: gate.FailOn) -> Decorator:
    """`fail_on` is that option's default."""
    return together(
        click.option("--no-rerun", is_flag=True, help="Only read the results."),
        trial_options,
        click.option(
            "--arm", multiple=True, metavar="NAME:VARIABLE=VALUE", help="Measure under this variation too."
        ),
        click.option("--runner", type=click.Choice(RUNNERS), help="What runs the tests.  [default: pytest]"),
        click.option(
            "--command", metavar="COMMAND", help="That runner's program, or the template for 'command'."
        ),
        click.option(
            "--fail-on",
            type=click.Choice(gate.FAIL_ON),
            default=fail_on,
            show_default=True,
            help="When to exit 1.",
        ),
        click.option(
            "--verbose", is_flag=True, help="Show every trial of each failure, and why it got its verdict."
        ),
    )


@dataclass(frozen=True, slots=True)
class Part:
    """The failures that are rerun in one environment."""

    project: Project
    results: Results


@dataclass(frozen=True, slots=True)
class Examiner:
    options: Options
    results: Results
    secrets: Secrets
    stop: Interruption

    def without_base(self) -> Report:
        """What the results alone say. It is not written yet."""
        root, environment = Path.cwd(), os.environ
        attempt, run = environment.get("GITHUB_RUN_ATTEMPT", ""), environment.get("GITHUB_RUN_ID", "")
        return replace(
            from_files(self.results, has_base=bool(self.options.base)),
            commit=head_commit(root),
            job=self.options.job,
            attempt=int(attempt) if attempt.isdecimal() else 1,
            run=int(run) if run.isdecimal() else None,
            directory=root.relative_to(top_of(root) or root).as_posix(),
        )

    def before_trials(self) -> Report:
        if not self.options.base:
            return self.without_base()
        base = base_commit(Path.cwd(), self.options.base)
        return replace(self.without_base(), base=base, tolerance_changes=loosened_since(Path.cwd(), base))

    def after_trials(self, report: Report, parts: Sequence[Part], config: Config) -> Report:
        """The parts' failures are the report's, in order. They share the budget."""
        start = 0
        for index, part in enumerate(parts):
            budget = max(0.0, self.options.budget - report.cost.seconds) / (len(parts) - index)
            report = self._with_part(report, part, start, budget, config)
            start += len(part.results.cases)
        return report

    def _with_part(self, report: Report, part: Part, start: int, budget: float, config: Config) -> Report:
        def write(own: Report) -> Report:
            findings = (
                *report.findings[:start],
                *own.findings,
                *report.findings[start + len(own.findings) :],
            )
            return self.write(replace(own, findings=findings, cost=report.cost + own.cost))

        triage = Triage(
            self.factory(part.project, config, report.base),
            budget,
            self.show_progress,
            write,
            self.options.trial_timeout,
            config.arms,
            self.stop.for_one_budget(),
        )
        own, examined = triage.examine(part.results, replace(report, cost=Cost()))
        written = write(own)
        for _, evidence in examined if self.options.verbose else ():
            click.echo(self.secrets.hide("\n".join(ledger_lines(evidence))) + "\n")
        if not self.options.fix:
            return written
        return write(self.with_patches(own, examined, triage.factory, budget - own.cost.seconds))

    def with_patches(
        self,
        report: Report,
        examined: Sequence[tuple[Finding, Evidence]],
        factory: RunnerFactory,
        budget: float,
    ) -> Report:
        # LibCST is slow to import, and the actions install it only for this.
        from flaky_numeric.fix import Fix

        stop = self.stop.for_one_budget()
        return Fix(factory, max(0.0, budget), self.show_progress, self.options.trial_timeout, stop).examine(
            report, examined
        )

    def show_progress(self, line: str) -> None:
        click.echo(self.secrets.hide_in_prose(line), err=True)

    def factory(self, project: Project, config: Config, base: str | None) -> RunnerFactory:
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

    def show(self, report: Report) -> None:
        click.echo("\n".join(terminal.summary(report)))
        if _has_patches(report):
            click.echo(
                f"\nTo apply the patches: flaky-numeric fix {shlex.quote(str(self._json_for(report)))}"
            )

    def _json_for(self, report: Report) -> Path | None:
        """A patch can be applied only from a file, and would take long to verify again."""
        return self.options.json or (REPORT_WITH_PATCHES if _has_patches(report) else None)

    def write(self, report: Report) -> Report:
        """Returns it as written, with its secrets masked."""
        report, inputs = (
            self.secrets.hide_in(report),
            {Path(run.source).resolve() for run in self.results.runs},
        )
        for path, render in ((self._json_for(report), to_json), (self.options.markdown, render_comment)):
            if path is None:
                continue
            if path.resolve() in inputs:
                raise UnusableInput(f"{path} is one of the JUnit files, and would be overwritten")
            try:
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_text(render(report), encoding="utf-8")
            except OSError as error:
                if error.errno in NO_ROOM and path.is_file() and not path.is_symlink():
                    with contextlib.suppress(OSError):
                        path.unlink()  # It holds a part of the text, at most.
                raise UnusableInput(f"{path} cannot be written: {error.strerror}") from error
        return report


def _has_patches(report: Report) -> bool:
    return any(finding.patch for finding in report.findings_and_risks)
