"""Tests that a survey's walk finds and undoes changes, stays within its limits, and runs none of the
project's code.
"""

import collections
import contextvars
import dataclasses
import functools
import importlib.util
import threading
from types import ModuleType, SimpleNamespace

import pytest

from flaky_numeric.probe.protocol.records import NOT_SHOWN
from flaky_numeric.probe.state import changes, snapshot
from flaky_numeric.probe.state.snapshot import StateSnapshot


class Watched:
    def __init__(self, **members):
        self.module = ModuleType("lib")
        vars(self.module).update(members)
        self._originals = StateSnapshot({"lib", __name__}.__contains__)
        self._originals.remember({"lib": self.module})

    def states(self):
        differences = self._originals.differences({"lib": self.module})
        return list(changes.of_objects(differences, lambda _: False, ["hunter2"]))


@dataclasses.dataclass(slots=True)
class Slotted:
    eps: float = 1e-6


def counter():
    calls = 0

    def count():
        nonlocal calls
        calls += 1

    return count


def with_default():
    return lambda seen=[]: seen.append(1)


@pytest.mark.parametrize(
    ("make", "change", "name", "value", "before"),
    [
        (lambda: 1, lambda lib: setattr(lib, "x", 2), "lib.x", "2", "1"),
        (lambda: 1, lambda lib: delattr(lib, "x"), "lib.x", None, "1"),
        (
            lambda: len,
            lambda lib: setattr(lib, "x", counter),
            "lib.x",
            "counter",
            "<builtin_function_or_method>",
        ),
        (SimpleNamespace, lambda lib: setattr(lib.x, "a", "high"), "lib.x.a", "'high'", None),
        (
            lambda: type("Norm", (), {"__module__": "lib"}),
            lambda lib: setattr(lib.x, "a", 1),
            "lib.x.a",
            "1",
            None,
        ),
        (Slotted, lambda lib: setattr(lib.x, "eps", 0.1), "lib.x.eps", "0.1", "1e-06"),
        (threading.local, lambda lib: setattr(lib.x, "a", True), "lib.x.a", "True", None),
        (lambda: contextvars.ContextVar("x", default=1), lambda lib: lib.x.set(2), "lib.x.get()", "2", "1"),
        (counter, lambda lib: lib.x(), "lib.x.calls", "1", "0"),
        (with_default, lambda lib: lib.x(), "lib.x.__defaults__[0]", "1 entry", "0 entries"),
        (lambda: {"mode": 1}, lambda lib: lib.x.update(mode=2), "lib.x['mode']", "2", "1"),
        (dict, lambda lib: lib.x.update(a=1, b=2, c=3, d=4), "lib.x", "4 entries", "0 entries"),
        (collections.OrderedDict, lambda lib: lib.x.update({(8, 8): 1}), "lib.x", "1 entry", "0 entries"),
        (lambda: ([1],), lambda lib: lib.x[0].append(2), "lib.x[0]", "2 entries", "1 entry"),
        (set, lambda lib: lib.x.add(2), "lib.x", "1 entry", "0 entries"),
        (lambda: functools.cache(abs), lambda lib: lib.x(-1), "lib.x", "1 entry", "0 entries"),
    ],
)
def test_a_change_is_named_and_undone(make, change, name, value, before):
    watched = Watched(x=make())
    change(watched.module)
    (state,) = watched.states()
    assert (state.change.name, state.change.value, state.change.before) == (name, value, before)
    state.reset()
    assert not watched.states()


def test_a_models_layers_are_one_change_and_its_tensors_are_watched():
    torch = pytest.importorskip("torch")
    model = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.Dropout(), torch.nn.Dropout()).eval()
    watched = Watched(model=model, x=torch.ones(3))
    model.train()(torch.ones(2)).sum().backward()
    watched.module.x.numpy()[0] = 5
    states = watched.states()
    assert {state.change.name for state in states} == {
        "lib.model.training",
        "lib.x",
        "lib.model.0.weight.grad",
    }
    for state in states:
        state.reset()
    assert not watched.states() and not model[2].training and watched.module.x[0] == 1


def test_no_code_of_the_objects_runs(tmp_path):
    ran = []

    class Meta(type):
        def __getattr__(cls, name):
            ran.append(name)

    class Proxy(dict, metaclass=Meta):
        __class__ = __dict__ = value = property(lambda _: ran.append("property"))

        def __getattribute__(self, name):
            ran.append(name)

        __iter__ = __len__ = __eq__ = __repr__ = __bool__ = items = lambda *_: ran.append("method")

    (tmp_path / "lazy.py").write_text("raise SystemExit")
    spec = importlib.util.spec_from_file_location("lazy", tmp_path / "lazy.py")
    spec.loader = importlib.util.LazyLoader(spec.loader)
    spec.loader.exec_module(lazy := importlib.util.module_from_spec(spec))
    watched = Watched(proxy=Proxy(a=1), kind=Proxy, lazy=lazy, x=1)
    watched.module.x = Proxy()
    dict.__setitem__(watched.module.proxy, "a", 2)
    for state in (states := watched.states()):
        state.reset()
    assert [state.change.name for state in states] == ["lib.x", "lib.proxy['a']"] and not ran


@pytest.mark.parametrize("limit", ["MAX_DEPTH", "MAX_OBJECTS", "MAX_ITEMS"])
def test_what_lies_past_a_limit_is_not_watched(monkeypatch, limit):
    monkeypatch.setattr(snapshot, limit, 2)
    watched = Watched(near=1, far=SimpleNamespace(items=[1, 2, 3]))
    watched.module.near = 2
    watched.module.far.items.append(4)
    assert [state.change.name for state in watched.states()] == ["lib.near"]


@pytest.mark.parametrize(
    ("name", "value"), [("mode", "hunter2"), ("api_key", "abc"), ("url", "https://me:pw@host"), ("x", b"raw")]
)
def test_a_value_that_may_be_a_secret_is_not_shown(name, value):
    watched = Watched()
    setattr(watched.module, name, value)
    assert [state.change.value for state in watched.states()] == [NOT_SHOWN]


@pytest.mark.parametrize("name", ["_seed", "next_seed", "rng", "key"])
def test_what_chooses_the_inputs_is_no_candidate(name):
    watched = Watched(**{name: 1})
    setattr(watched.module, name, 2)
    assert not watched.states()


def test_a_model_may_be_called_generator():
    watched = Watched(generator=SimpleNamespace(half=False))
    watched.module.generator.half = True
    assert [state.change.name for state in watched.states()] == ["lib.generator.half"]
