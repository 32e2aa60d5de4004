"""Seeds a test at its start, so that earlier tests no longer decide its inputs."""

import re
from collections.abc import Collection, Iterator
from itertools import product

import libcst as cst

from flaky_numeric.fix.rewrite import functions
from flaky_numeric.fix.rewrite.source import Source, first_statement

# The keys are the probe's names for the generators. `torch.manual_seed` also seeds every GPU.
_SEEDERS = {"python": "random.seed", "numpy": "numpy.random.seed", "torch": "torch.manual_seed"}
_SEEDS_GLOBALLY = re.compile(r"(?:\w+\.)*(?:\w+_)?seeds?(?:_all|_everything)?\(.*\)")
_MAKES_GENERATOR = re.compile(r"(\w+) = (?:\w+\.)*(?:default_rng|RandomState|Random|Generator)\(.+\)")


def seeded(text: str, test: str, generators: Collection[str]) -> Iterator[str]:
    """Yield the file's text for each way of seeding a test, the best first.

    A seed in the test comes before one in its fixtures, and the module's own seed before a new one.
    """
    source = Source(text)
    own = functions.function_for(source, test)
    # Cases that differ only by their random inputs must not all get the same ones.
    seeds: tuple[str | None, ...] = tuple(_repeat_counters(source, own)[:1]) or (None, "0", "1")
    has_repeats = any(_repeat_counters(source, function) for function in source.all(cst.FunctionDef))
    for function, seed in product([own] if has_repeats else functions.what_runs_for(source, own), seeds):
        source.discard_edits()
        if (
            lines := _seeding_lines(source, function, generators, seed)
            if seed
            else _module_seeding_lines(source, function)
        ):
            source.insert_before(first_statement(function), *lines)
            yield source.edited()


def _repeat_counters(source: Source, function: cst.FunctionDef) -> list[str]:
    """Return the parameters that `parametrize` varies and the function's body ignores."""
    marks = " ".join(
        source.code(decorator) for decorator in function.decorators if "parametrize" in source.code(decorator)
    )
    unused = set(re.findall(r"\w+", marks)) - {name.value for name in source.all(cst.Name, function.body)}
    return [name for name in functions.parameters_of(function) if name in unused]


def _module_seeding_lines(source: Source, function: cst.FunctionDef) -> list[str]:
    """Return the module's lines that seed a global generator, or make one that the function draws from."""
    used = {name.value for name in source.all(cst.Name, function)}
    simple = (statement for statement in source.module.body if isinstance(statement, cst.SimpleStatementLine))
    lines = (source.code(statement).rstrip("; ") for line in simple for statement in line.body)
    return [
        line
        for line in lines
        if _SEEDS_GLOBALLY.fullmatch(line) or ((made := _MAKES_GENERATOR.fullmatch(line)) and made[1] in used)
    ]


def _seeding_lines(
    source: Source, function: cst.FunctionDef, generators: Collection[str], seed: str
) -> list[str]:
    libraries = {"torch" if name.startswith("cuda") else name for name in generators}
    seeders = (seeder for library, seeder in _SEEDERS.items() if library in libraries)
    return [f"{source.spelled(seeder, function)}({seed})" for seeder in seeders]
