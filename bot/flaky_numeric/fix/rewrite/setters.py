"""Writes the code that reads a piece of state, and that puts the value back."""

import re
from collections.abc import Callable
from dataclasses import dataclass

import libcst as cst

from flaky_numeric.fix.rewrite.source import CannotRewrite, Source, Statement
from flaky_numeric.probe.protocol.records import StateChange
from flaky_numeric.probe.settings import ENVIRONMENT

_CUDA = "torch.backends.cuda"
# The setter and the getter of each setting that is changed by a call, by its name in the probe's table. They
# are source code: the patch runs `setter(getter())`. A setting that is assigned to needs no entry.
ACCESSORS = {
    "torch.default_dtype": ("torch.set_default_dtype", "torch.get_default_dtype"),
    "torch.default_device": ("torch.set_default_device", "torch.get_default_device"),
    "torch.default_tensor_type": ("torch.set_default_tensor_type", "torch.Tensor().type"),
    "torch.tf32_matmul_precision": (
        "torch.set_float32_matmul_precision",
        "torch.get_float32_matmul_precision",
    ),
    "torch.deterministic_algorithms": (
        "torch.set_deterministic_debug_mode",
        "torch.get_deterministic_debug_mode",
    ),
    "torch.num_threads": ("torch.set_num_threads", "torch.get_num_threads"),
    "torch.grad_enabled": ("torch.set_grad_enabled", "torch.is_grad_enabled"),
    "torch.anomaly_detection": ("torch.autograd.set_detect_anomaly", "torch.is_anomaly_enabled"),
    "torch.autocast.cuda": ("torch.set_autocast_enabled", "torch.is_autocast_enabled"),
    "torch.cuda.current_device": ("torch.cuda.set_device", "torch.cuda.current_device"),
    "torch.cuda.current_stream": ("torch.cuda.set_stream", "torch.cuda.current_stream"),
    "torch.cuda.tunable.enable": ("torch.cuda.tunable.enable", "torch.cuda.tunable.is_enabled"),
    "torch.mha.fastpath": (
        "torch.backends.mha.set_fastpath_enabled",
        "torch.backends.mha.get_fastpath_enabled",
    ),
    "mlx.default_device": ("mlx.core.set_default_device", "mlx.core.default_device"),
    **{
        f"torch.sdpa.{kernel}": (f"{_CUDA}.enable_{kernel}_sdp", f"{_CUDA}.{kernel}_sdp_enabled")
        for kernel in ("flash", "mem_efficient", "math", "cudnn")
    },
    **{
        name: (name, name)
        for name in (f"{_CUDA}.preferred_blas_library", f"{_CUDA}.preferred_linalg_library")
    },
}
_ATTRIBUTE = re.compile(r"\w+(?:\.\w+|\['[\w.:-]+'\])+")


@dataclass(frozen=True, slots=True)
class Undo:
    """Writes the code that saves and restores a state: `function(arguments + value)` puts back what `read`
    gave.
    """

    subject: str
    """A word for the state, fit for a variable's name."""
    read: str
    function: str
    arguments: str = ""

    def saving(self, name: str) -> list[str]:
        """Return the statements that save the state in the variable `name`."""
        return [f"{name} = {self.read}"]

    def restoring(self, name: str) -> str:
        """Return the statement that restores the state from the variable `name`."""
        return self._call(name)

    def as_cleanup(self, register: str, name: str) -> list[str]:
        """Return the statements that give unittest's `register` the restoring function and its arguments."""
        return [f"{register}({self.function}, {self.arguments}{self.read})"]

    def as_finalizer(self, name: str) -> list[str]:
        """Return the statements that save the state and have pytest's `request` restore it."""
        return [*self.saving(name), f"request.addfinalizer(lambda: {self._call(name)})"]

    def _call(self, name: str) -> str:
        return f"{self.function}({self.arguments}{name})"

    @property
    def variable(self) -> str:
        """Return a name for the variable that holds the saved state."""
        return f"previous_{self.subject}"


class _AttributeUndo(Undo):
    def restoring(self, name: str) -> str:
        return f"{self.read} = {name}"


class _MappingUndo(Undo):
    """Restores a mapping with `mock.patch.dict`, which also removes an entry that was not there before."""

    def saving(self, name: str) -> list[str]:
        return [f"{name} = {self.read}", f"{name}.start()"]

    def as_cleanup(self, register: str, name: str) -> list[str]:
        return [*self.saving(name), f"{register}({name}.stop)"]

    def as_finalizer(self, name: str) -> list[str]:
        return self.as_cleanup("request.addfinalizer", name)

    def _call(self, name: str) -> str:
        return f"{name}.stop()"

    @property
    def variable(self) -> str:
        return f"{self.subject}_patch"


def word_for(state: StateChange) -> str:
    """Return the last word of a state's name, fit for a variable's name."""
    return str(re.findall(r"\w+", state.name)[-1]).lower().lstrip("_")


def undo_of(source: Source, state: StateChange, at: cst.CSTNode, write: Statement | None) -> Undo:
    """Return how to save and restore a state, in code that can stand at `at`.

    `write` is the statement that changes the state, if it is in the same place.
    """

    def spelled(dotted: str) -> str:
        return source.spelled(dotted, at)

    name, subject = state.name, word_for(state)
    if name.startswith(ENVIRONMENT):
        return _MappingUndo("environ", f"{spelled('unittest.mock.patch')}.dict({spelled('os.environ')})", "")
    if write and (target := target_of(write)):
        return _of_target(source, target, spelled)
    if name in ACCESSORS:
        setter, getter = map(spelled, ACCESSORS[name])
        return Undo(subject.removeprefix("default_"), f"{getter}()", setter)
    if name.startswith("numpy.seterr."):
        return Undo("errors", f"{spelled('numpy.geterr')}()", spelled("numpy.seterr"), "**")
    if name.startswith("jax."):
        config, key = spelled("jax.config"), f"jax_{subject}"
        return Undo(subject, f"{config}.{key}", f"{config}.update", f"{source.string(key)}, ")
    if not (state.kind == "attribute" or name.startswith("torch.backends.")) or not _ATTRIBUTE.fullmatch(
        name
    ):
        raise CannotRewrite
    # The owner is spelled, since `from module import flag` would only be a copy of the value.
    owner, last = re.split(r"(?=\.\w+$|\[[^[]+$)", name, maxsplit=1)
    return _of_target(source, cst.parse_expression(spelled(owner) + last), spelled)


def target_of(statement: Statement) -> cst.Attribute | cst.Subscript | None:
    """Return the attribute or the entry that a statement assigns or deletes, if it does only that."""
    match statement:
        case cst.SimpleStatementLine(
            body=[
                cst.Assign(targets=[cst.AssignTarget(target=cst.Attribute() | cst.Subscript() as target)])
                | cst.AugAssign(target=cst.Attribute() | cst.Subscript() as target)
                | cst.Del(target=cst.Attribute() | cst.Subscript() as target)
            ]
        ):
            return target
    return None


def _of_target(source: Source, target: cst.BaseExpression, spelled: Callable[[str], str]) -> Undo:
    if isinstance(target, cst.Attribute):
        name = target.attr.value
        arguments = f"{source.code(target.value)}, {source.string(name)}, "
        return _AttributeUndo(name.lower().lstrip("_"), source.code(target), "setattr", arguments)
    mapping = source.code(cst.ensure_type(target, cst.Subscript).value)
    subject = re.findall(r"\w+", mapping)[-1].lower().lstrip("_")
    return _MappingUndo(subject, f"{spelled('unittest.mock.patch')}.dict({mapping})", "")


def with_monkeypatch(source: Source, write: Statement, state: StateChange) -> str | None:
    """Return the write as a call of pytest's `monkeypatch`, which undoes it, or None if it cannot be."""
    if not (isinstance(write, cst.SimpleStatementLine) and isinstance(assign := write.body[0], cst.Assign)):
        return None
    target, value = target_of(write), source.code(assign.value)
    if isinstance(assign.value, cst.Tuple) and not assign.value.lpar:
        value = f"({value})"
    if isinstance(target, cst.Attribute):
        is_new = state.kind != "setting" and state.before is None
        arguments = f"{source.code(target.value)}, {source.string(target.attr.value)}, {value}"
        return f"monkeypatch.setattr({arguments}{', raising=False' if is_new else ''})"
    if target and len(target.slice) == 1 and isinstance(key := target.slice[0].slice, cst.Index):
        if source.code(target.value).endswith("environ"):
            return f"monkeypatch.setenv({source.code(key)}, {value})"
        return f"monkeypatch.setitem({source.code(target.value)}, {source.code(key)}, {value})"
    return None
