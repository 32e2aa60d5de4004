"""What a trial's process is told to do, as a JSON file named by `FLAKY_NUMERIC_TRIAL`."""

from dataclasses import dataclass, field

# Set inside a trial, whose probe may be of another version than an installed recorder.
TRIAL_VARIABLE = "FLAKY_NUMERIC_TRIAL"


@dataclass(frozen=True)
class Plan:
    """Most fields are those of `model.Trial`. Paths and ids are relative to `root`."""

    journal: str
    root: str
    modules: list[str]
    """All that are collected, in order."""
    victims: list[str]
    predecessors: list[str] = field(default_factory=list)
    settings: dict[str, str | None] = field(default_factory=dict)
    set_before_import: bool = False
    random_states: dict[str, dict[str, str]] = field(default_factory=dict)
    repeats: int = 1
    seeds: list[int] = field(default_factory=list)
    global_seeds_only: bool = False
    locate: list[str] = field(default_factory=list)
    only_watch: bool = False
    """The command line chooses and orders the tests, as it will for a person who pastes it."""
    expects_gpu: bool = False
    foreign_root: str | None = None
    """On the base revision: the checkout from which nothing may be imported."""
    changed_modules: list[str] = field(default_factory=list)
    """The change's Python files, under `foreign_root`. An installed copy of one is foreign too."""
