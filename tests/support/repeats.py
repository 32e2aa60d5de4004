"""Simulates the repeats of a triage whose tests give the same result in every run.

Most trials of such a triage only look for chance: they run the test again, under other seeds, hash seeds and
memory fills. Here each trial that differs in anything else runs once, in a real process, and its outcome
stands for those repeats. A fresh trial always runs, since its command is printed.
"""

from dataclasses import replace

from flaky_numeric.runners.pytest.runner import PytestRunner


def simulate_repeats():
    """Patch the runner of this process, which should be a fork that serves one command."""
    run_really, known = PytestRunner.run, []

    def run(runner, trial, target, timeout):
        once = _without_chance(trial)
        if trial.fresh:
            outcome = run_really(runner, replace(trial, followed_by=()), target, timeout)
            if replace(trial, fresh=False, followed_by=()) == once:
                known.append((runner, once, replace(outcome, command=None, own_commands={})))
            return outcome
        outcome = next((outcome for *key, outcome in known if key == [runner, once]), None)
        if outcome is None:
            outcome = run_really(runner, once, target, timeout)
            known.append((runner, once, outcome))
        return _repeated(outcome, trial)

    PytestRunner.run = run


def _without_chance(trial):
    return replace(
        trial,
        repeats=1,
        seeds=(),
        random_states={},
        hash_seed=None,
        fill=None,
        time_limit=None,
        same_start=trial.same_start and len(trial.victims) > 1,
        fresh=False,
        independent=False,
        libraries_first=False,
        followed_by=(),
    )


def _repeated(outcome, trial):
    assert not any(attempt.drew for attempt in outcome.attempts), "A test that draws needs real repeats."
    attempts = tuple(
        replace(attempt, seed=seed)
        for seed in trial.seeds or (None,)
        for _ in range(trial.repeats)
        for attempt in outcome.attempts
    )
    return replace(outcome, attempts=attempts)
