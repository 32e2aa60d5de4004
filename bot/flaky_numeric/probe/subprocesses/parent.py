"""Follows a trial's victim into its child processes, and adds what they found to its own results."""

import os
import shutil
import sys
from dataclasses import replace
from pathlib import Path

from .. import suppressed
from ..protocol.events import CHILD, UNSEEDED_CHILD, End
from ..protocol.plan import Plan
from ..rng.seeding import Seeding
from ..startup import child_site
from .child import Child
from .mailbox import ChildConfig, ChildFindings, Mailbox


class ChildResults:
    """Opens and closes the mailbox for each of a victim's attempts."""

    def __init__(self, plan: Plan, seeding: Seeding | None) -> None:
        self._mailbox = Mailbox(Path(plan.journal).with_name("children"))
        self._mailbox.folder.mkdir()
        shutil.copy(child_site.__file__, self._mailbox.folder / "sitecustomize.py")
        self._spawn_hooks = Child(self._mailbox, seeding).spawn_hooks
        self._config = ChildConfig(
            0, plan.root, "", plan.helpers, bool(seeding), None, plan.request.global_seeds_only
        )
        self._has_older_workers = False

    def begin(self, test_file: str, seed: int | None) -> None:
        """Begin an attempt, so that the processes which the test starts load the probe and get `seed`."""
        # Workers from an earlier attempt keep that attempt's seed, if they have any.
        multiprocessing = sys.modules.get("multiprocessing")
        self._has_older_workers = bool(multiprocessing and multiprocessing.active_children())
        self._config = replace(self._config, number=self._config.number + 1, test_file=test_file, seed=seed)
        self._mailbox.open(self._config)
        self._spawn_hooks.reset("")
        # For an interpreter that another program starts, such as a shell script.
        os.environ.update(self._spawn_hooks.with_probe(os.environ))

    def end(self, own: End, test_failed: bool) -> End:
        """Return the event of the trial's own process, with what its children found added."""
        children = self._mailbox.close(self._config)
        for child in children:
            suppressed.merge(child.probe_errors, child.failed_hooks)
        # A child that was killed may have drawn after it last wrote.
        may_have_drawn = any(
            child.has_drawn or child.is_unseeded or not child.has_ended for child in children
        )
        # A launcher such as torchrun draws too, but no inputs.
        is_unseeded = any(child.is_unseeded and not child.started for child in children)
        seeds = (*own.own_seeds, *(seed for child in children for seed in child.own_seeds))
        drew = set(own.drew)
        if may_have_drawn:
            drew.add(CHILD)
        if is_unseeded:
            drew.add(UNSEEDED_CHILD)
        return replace(
            own,
            drew=frozenset(drew),
            own_seeds=seeds[:5],
            has_unswept_randomness=own.has_unswept_randomness or self._has_lost_some(children),
            comparisons=tuple(
                replace(comparison, is_in_child=True, child_ended_on_miss=child.has_just_missed)
                for child in children
                for comparison in (child.comparisons if test_failed else child.comparisons_that_passed)
            ),
        )

    def _has_lost_some(self, children: list[ChildFindings]) -> bool:
        """Return whether a child may have drawn unseen, as when started with `-I` or in a container."""
        started = {*self._spawn_hooks.started, *(name for child in children for name in child.started)}
        followed = {child.name.partition("+")[0] for child in children}
        is_unswept = any(child.has_unswept_randomness for child in children)
        return self._has_older_workers or is_unswept or not started <= followed
