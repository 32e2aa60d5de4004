"""Measures how often a scan of 5,000 simulated tests lists drift that is there, and drift that is not."""

import sys

from measuring import heading, show

from support.simulation import Suite

TESTS, WORSE, FACTOR = 5_000, 10, 10


def behaviour(number):
    """Return a test whose inputs the change moves. The first few tests' errors also grow."""

    def run(process):
        process.stream += f"{number} {process.on_base}"
        # One in a hundred has a heavy tail, and another a tuning that each process chooses.
        spread = 1.5 if number % 100 == 50 else 0.2
        is_badly_tuned = number % 100 == 51 and process.choices.setdefault(
            number, process.chance.random() < 0.5
        )
        is_worse = number < WORSE and not process.on_base
        return 1e-4 * process.draw().lognormvariate(0, spread) * FACTOR ** (is_badly_tuned + is_worse)

    return run


if __name__ == "__main__":
    scans, with_false_entry, found, unconfirmed = int(sys.argv[1]) if sys.argv[1:] else 60, 0, 0, 0
    tests = {f"test_a.py::test_{number}": behaviour(number) for number in range(TESTS)}
    for turn in range(scans):
        report = Suite(tests, seconds=0.001, seed=turn).scan(base=True, turn=turn)
        listed = [int(entry.test.rpartition("_")[2]) for entry in report.drift]
        with_false_entry += any(number >= WORSE for number in listed)
        found += sum(number < WORSE for number in listed)
        unconfirmed += len(report.scans[0].unconfirmed)
    heading("Scans", "With a false entry", "Larger errors listed", "Left unconfirmed")
    show(scans, with_false_entry, f"{found} of {WORSE * scans}", unconfirmed)
