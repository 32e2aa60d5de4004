"""Takes over a test's seeding, to give it other inputs or the same ones again."""

import contextlib
import functools
import operator
import random
import sys
from collections.abc import Callable, Iterator
from numbers import Integral
from typing import Any

from ..import_hooks import Replacements
from ..measure.operands import library_of
from ..protocol.plan import SEEDS
from ..shared.paths import is_importing_a_library, package_of
from . import entropy

_STRIDE = 1_000_003
_UNREACHED_LIBRARIES = ("tensorflow", "cupy")
_GLOBAL_SEEDERS = {
    "random": operator.attrgetter("seed"),
    "numpy": operator.attrgetter("random.seed"),
    "torch": operator.attrgetter("manual_seed"),
    "mlx.core": operator.attrgetter("random.seed"),
}


class Seeding:
    """Starts the global generators from a trial's seed, and moves each seed that the test sets.

    A test that sets one seed twice, to compare two runs, still gets one seed twice. A generator that asks the
    system for entropy is given a fixed seed, so that the attempt can be repeated.
    """

    def __init__(self, replace_torch_generator: bool) -> None:
        self.seed: int | None = None
        self.only_watches = False
        """Whether a generator that asks the system for entropy still gets it."""
        self.own_seeds: list[int] = []
        self.entropy_requests = 0
        self.generators_made = 0
        self.has_seeded_mlx = self._has_traced_key = False
        self._start: int | None = None
        """For the global generator of a library that is imported later."""
        self._stream = 0
        self._seeding_globals = False
        self._replace_torch_generator = replace_torch_generator
        self.replacements = Replacements()
        self._replace = self.replacements.replace
        self._replace(random, "seed", functools.partial(self._moving, keyword="a"))
        self._replace(random.Random, "seed", functools.partial(self._moving_method, keyword="a"))
        self.replacements.when_imported("numpy.random", self._take_over_numpy)
        self.replacements.when_imported("torch", self._take_over_torch)
        self.replacements.when_imported("jax.random", self._take_over_jax)
        self.replacements.when_imported("mlx.core", self._take_over_mlx)

    def begin(self, seed: int | None, offset: int = 0) -> None:
        """Begin an attempt under `seed`, or with all seeds left alone if that is None.

        `offset` gives a module's import a stream of its own.
        """
        self.seed, self._start, self.own_seeds, self.entropy_requests = seed, seed, [], 0
        if self._has_traced_key:
            # Compiled code has the last seed's key built in.
            self._has_traced_key = False
            sys.modules["jax"].clear_caches()
        if seed is not None:
            self._seed_globals((seed + offset) % SEEDS, *_GLOBAL_SEEDERS)

    def begin_child(self, seed: int | None, stream: int, is_fork: bool) -> None:
        """Begin a child process's part of an attempt.

        Children that set one seed still share one. What each draws without a seed is its own `stream`.
        """
        self.seed, self._stream, self.own_seeds, self.entropy_requests = seed, stream, [], 0
        self._start = (stream + (seed or 0) * _STRIDE) % SEEDS
        # A fork inherits the other generators, and only Python's asks for new entropy.
        self._seed_globals(self._start, *(["random"] if is_fork else _GLOBAL_SEEDERS))

    def _seed_globals(self, seed: int | None, *libraries: str) -> None:
        with self._unmoved():
            for name in libraries:
                if name in sys.modules and seed is not None:
                    _GLOBAL_SEEDERS[name](sys.modules[name])(seed)

    @contextlib.contextmanager
    def _unmoved(self) -> Iterator[None]:
        """Let seeds pass unchanged within this context, since they are ours or have been moved already."""
        was_seeding, self._seeding_globals = self._seeding_globals, True
        # torch formats the whole stack for each kind of device that has not started.
        limit, sys.tracebacklimit = getattr(sys, "tracebacklimit", None), 0
        try:
            yield
        finally:
            self._seeding_globals = was_seeding
            del sys.tracebacklimit
            if limit is not None:
                sys.tracebacklimit = limit

    def _moved(self, own: Any) -> Any:
        """Note the seed that the test has given, and return the seed to use in its place."""
        if self._seeding_globals or self.replacements.is_undone:
            return own
        if own is None:
            self.entropy_requests += 1
            fixed = (self.entropy_requests * 7919 + self._stream + (self.seed or 0) * _STRIDE) % SEEDS
            return None if self.only_watches else fixed
        if type(own).__name__ == "SeedSequence" and isinstance(own.entropy, Integral):
            return type(own)(self._moved(own.entropy), spawn_key=own.spawn_key)
        if library_of(own) in ("jax", "jaxlib"):
            # Perhaps traced, as under `vmap`, so it has no value to note.
            self.own_seeds.append(0)
            step = sys.modules["numpy"].uint32(((self.seed or 0) + 1) * _STRIDE % SEEDS)
            return own if self.seed is None else own.astype("uint32") + step
        if not isinstance(own, Integral):
            return own
        self.own_seeds.append(int(own))
        return own if self.seed is None else (int(own) + (self.seed + 1) * _STRIDE) % SEEDS

    def _moving(self, function: Callable[..., Any], keyword: str = "seed") -> Callable[..., Any]:
        @functools.wraps(function)
        def moving(*args: Any, **kwargs: Any) -> Any:
            own = args[0] if args else kwargs.pop(keyword, None)
            seed = self._moved(own)
            # Only numpy calls it `seed` and lets it be None.
            if own is None and keyword == "seed" and self.seed is None and entropy.is_repeating():
                seed = None
            # One seeding function calls others, as `torch.manual_seed` calls CUDA's.
            with self._unmoved():
                return function(seed, *args[1:], **kwargs)

        return moving

    def _moving_method(self, method: Callable[..., Any], keyword: str = "seed") -> Callable[..., Any]:
        def moving(instance: object, *args: Any, **kwargs: Any) -> Any:
            if _called_by_standard_library() or is_importing_a_library():
                return method(instance, *args, **kwargs)
            self.generators_made += not self._seeding_globals
            return self._moving(functools.partial(method, instance), keyword)(*args, **kwargs)

        return moving

    def _moving_factory(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Wrap a function that makes a generator or a key of its own from a seed."""
        moving = self._moving(function)

        @functools.wraps(function)
        def making(*args: Any, **kwargs: Any) -> Any:
            if is_importing_a_library():
                return function(*args, **kwargs)
            self.generators_made += 1
            return moving(*args, **kwargs)

        return making

    def _subclass(self, original: Any, method: str) -> type:
        """Subclass a type that cannot be changed, to wrap `method`.

        The original's objects pass `isinstance`.
        """
        metaclass = type(
            "Metaclass", (type(original),), {"__instancecheck__": lambda _, it: isinstance(it, original)}
        )
        members = {method: self._moving_method(getattr(original, method)), "__module__": original.__module__}
        return metaclass(original.__name__, (original,), members)  # type: ignore[no-any-return]

    def _take_over_numpy(self, numpy_random: Any) -> None:
        self._replace(numpy_random, "seed", self._moving)
        self._replace(numpy_random, "default_rng", self._moving_factory)
        for name in ("RandomState", "PCG64", "PCG64DXSM", "MT19937", "SFC64"):
            self._replace(numpy_random, name, functools.partial(self._subclass, method="__init__"))
        if self._start is not None:
            numpy_random.mtrand.seed(self._start)

    def _take_over_jax(self, jax_random: Any) -> None:
        def making_keys(function: Callable[..., Any]) -> Callable[..., Any]:
            making = self._moving_factory(function)

            @functools.wraps(function)
            def making_key(*args: Any, **kwargs: Any) -> Any:
                key = making(*args, **kwargs)
                self._has_traced_key |= type(key).__name__.startswith("DynamicJaxpr")
                return key

            return making_key

        for name in ("key", "PRNGKey"):
            self._replace(jax_random, name, making_keys)

    def _take_over_mlx(self, core: Any) -> None:
        def noting(function: Callable[..., Any]) -> Callable[..., Any]:
            def noted(*args: Any, **kwargs: Any) -> Any:
                self.has_seeded_mlx |= not self._seeding_globals
                return function(*args, **kwargs)

            return noted

        self._replace(core.random, "seed", lambda function: noting(self._moving(function)))
        self._replace(core.random, "key", lambda function: noting(self._moving_factory(function)))
        self._seed_globals(self._start, "mlx.core")

    def _take_over_torch(self, torch: Any) -> None:
        if hasattr(torch.random, "_manual_seed_impl"):
            # Behind every alias, and unseen by the script compiler.
            self._replace(torch.random, "_manual_seed_impl", self._moving)
        else:
            for owner in (torch, torch.random):
                self._replace(owner, "manual_seed", self._moving)
        for name in ("manual_seed", "manual_seed_all"):
            self._replace(torch.cuda, name, self._moving)
        if self._replace_torch_generator:
            self._replace(torch, "Generator", functools.partial(self._subclass, method="manual_seed"))
        self._seed_globals(self._start, "torch")


def has_unreached_library(seeding: Seeding | None) -> bool:
    """Return whether a library is loaded that may draw numbers which no seed of a trial reaches.

    MLX's global generator cannot be watched, so it is known to be reached only if the test seeds it.
    """
    is_mlx_unseeded = seeding is not None and "mlx.core" in sys.modules and not seeding.has_seeded_mlx
    is_unhooked = seeding is not None and seeding.replacements.has_failed
    return is_mlx_unseeded or is_unhooked or any(name in sys.modules for name in _UNREACHED_LIBRARIES)


def _called_by_standard_library() -> bool:
    """Return whether the standard library is seeding a generator. `tempfile`'s must stay unpredictable."""
    frame = sys._getframe(2)
    while frame.f_back and frame.f_globals.get("__name__") == "random":
        frame = frame.f_back
    return package_of(frame) in sys.stdlib_module_names
