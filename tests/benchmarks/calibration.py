"""Measures how often the whole diagnosis is right, on simulated errors. The errors are seeded."""

import math
import random
from collections import Counter
from statistics import NormalDist

from measuring import heading, show

from flaky_numeric.diagnosis.tolerance import advise
from flaky_numeric.model.report import Suggestion
from support.simulation import Suite, measurement

CASES = 1_000
TEST = "test_a.py::test_a"


def normal(generator):
    return generator.gauss(0, 1)


def gumbel(generator):
    """Draw from a Gumbel distribution that is scaled to a mean of 0 and a standard deviation of 1."""
    return (-math.log(generator.expovariate(1)) - 0.5772) / 1.2825


PAIRINGS = (
    (normal, "same inputs, with a record"),
    (normal, "same inputs"),
    (normal, "unrelated"),
    (gumbel, "unrelated"),
)


def kernel(shape, is_paired, worsen):
    """Return a test that misses on about 5% of the seeds.

    Unless `is_paired`, the base gives a seed an unrelated error.
    """

    def behaviour(process):
        generator = process.draw()
        if process.on_base and not is_paired:
            generator = random.Random(generator.random())
        ratio = 0.83 + 0.1 * shape(generator)
        return ratio if process.on_base else worsen(ratio, generator)

    return behaviour


def outcomes(behaviour, is_recorded):
    counts = Counter()
    for case in range(CASES):

        def of_this_case(process, case=case):
            process.stream += f" in case {case}"
            return behaviour(process)

        finding = Suite({TEST: of_this_case}, seed=case).triage(is_recorded)[TEST]
        counts[
            "flaky" if finding.flaky else "regression" if finding.verdict == "regression" else "other"
        ] += 1
    return [f"{counts[name] / CASES:.1%}" for name in ("regression", "flaky", "other")]


def verdicts():
    changes = {
        "Unchanged": lambda ratio, _: ratio,
        "Worse by one standard deviation": lambda ratio, _: ratio + 0.1,
        "Four times worse on 5% of the seeds": lambda ratio, chance: (
            ratio * (4 if chance.random() < 0.05 else 1)
        ),
    }
    heading("Kernel", "Errors", "At one seed", "`regression`", "Flaky", "Neither")
    for name, worsen in changes.items():
        for shape, pairing in PAIRINGS:
            behaviour = kernel(shape, pairing != "unrelated", worsen)
            show(name, shape.__name__, pairing, *outcomes(behaviour, is_recorded="record" in pairing))


def suggested_bounds():
    tails = {
        "normal": (normal, lambda z: 1 - NormalDist().cdf(z)),
        "gumbel": (gumbel, lambda z: -math.expm1(-math.exp(-(z * 1.2825 + 0.5772)))),
    }
    heading("Errors", "Suggested bounds that fail at most 1 run in 1,000")
    generator = random.Random(0)
    for name, (shape, tail) in tails.items():
        samples = ([0.83 + 0.1 * shape(generator) for _ in range(100)] for _ in range(CASES))
        advice = [advise(ratios, measurement(max(ratios))) for ratios in samples]
        kept = sum(
            isinstance(given, Suggestion) and tail((given.factor - 0.83) / 0.1) <= 1e-3 for given in advice
        )
        show(name, f"{kept / CASES:.1%}")


if __name__ == "__main__":
    verdicts()
    print()
    suggested_bounds()
