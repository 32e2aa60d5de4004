"""Defines `flaky-numeric scan`."""

import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import click

from flaky_numeric.cli.invocation import Invocation, report_from_results, with_base
from flaky_numeric.cli.options import Options, Shard, project_of, shard_in, trial_options, words_in
from flaky_numeric.jobs.interruption import stop_on_signals
from flaky_numeric.model.results import Results
from flaky_numeric.report.secrets import Secrets
from flaky_numeric.runners.process.launcher import Stopped
from flaky_numeric.runners.pytest.collect_only import list_tests
from flaky_numeric.step.outline import secrets_in_options


@click.command()
@click.argument("arguments", nargs=-1, metavar="[-- PYTEST_ARGS...]")
@trial_options
@click.option("--shard", callback=shard_in, metavar="I/N", help="Take the I-th of N parts, as in a matrix.")
def command(arguments: Sequence[str], shard: Shard, **given: Any) -> None:
    """Find the green tests that can be made to fail. Run it in the project's root.

    With --base, it looks at the tests that the change adds or edits, and for errors that it makes larger.
    """
    options, stop, started = Options(**given), stop_on_signals(), time.monotonic()
    config = options.config()
    project = project_of(config, options.python, "", options.launcher)
    report = with_base(options, report_from_results(options, Results((), ())))
    try:
        chosen = (*words_in(options.pytest_args, "--pytest-args"), *arguments)
        suite, secret_options = list_tests(project, chosen, options.budget, stop)
    except Stopped:
        raise click.Abort from None
    invocation = Invocation(options, Secrets(known=secrets_in_options(secret_options)), stop)
    # Written now as well: a path that cannot be written should not cost a scan.
    invocation.driver.publish(replace(report, warnings=report.warnings + suite.warnings))
    budget = max(0.0, options.budget - (time.monotonic() - started))
    invocation.scan(project, config, report.base, shard.of_suite(suite), budget)
    invocation.show_report()
