"""Stands in for CUDA: torch's own Python runs over replaced C entry points. No kernel runs.

It models the lazy start, queued seeds, contexts and their death, spoilt forks and a few settings. `put_in`
makes a project's processes load this file as their `sitecustomize`, and the project's tests may call `rand`
from there.
"""

import importlib.util
import os
import random
import struct
import sys
from pathlib import Path
from types import SimpleNamespace

state = SimpleNamespace(has_touched_driver=False, is_spoilt=False, has_context=False, is_dead=False, stream=0)


def put_in(project, name="Stand-in", architecture=""):
    """Install the stand-in, and return the file in which each process logs that it started CUDA.

    With an architecture, the stand-in is ROCm.
    """
    folder = project.root.parent / "stand-in"
    folder.mkdir(exist_ok=True)
    (folder / "sitecustomize.py").write_text(Path(__file__).read_text())
    (log := folder / "starts").write_text("")
    project.environment |= {
        "PYTHONPATH": str(folder),
        "STAND_IN_NAME": name,
        "STAND_IN_ARCHITECTURE": architecture,
    }
    return log


def rand():
    """Draw a number as `torch.rand(1, device="cuda").item()` does."""
    cuda = sys.modules["torch"].cuda
    cuda._lazy_init()
    _make_context()
    generator = cuda.default_generators[0]
    generator.offset += 4
    return random.Random.random(_unswept_twister(generator.key + generator.offset))


def _unswept_twister(seed):
    twister = random.Random.__new__(random.Random)
    super(random.Random, twister).seed(seed)
    return twister


class Generator:
    def __init__(self):
        self.manual_seed(int.from_bytes(os.urandom(6), "little"))

    def manual_seed(self, seed):
        self.key, self.offset = seed, 0

    def initial_seed(self):
        return self.key

    def get_offset(self):
        return self.offset

    def get_state(self):
        # The real one asks the driver whether a graph is being captured.
        state.has_context, torch = True, sys.modules["torch"]
        return torch.tensor(list(struct.pack("=QQ", self.key, self.offset)), dtype=torch.uint8, device="cpu")

    def set_state(self, raw):
        _raise_if_dead()
        self.key, self.offset = struct.unpack("=QQ", bytes(raw.tolist()))


def _count():
    state.has_touched_driver = True
    return 1


def _raise_if_dead():
    if state.is_dead:
        raise RuntimeError("CUDA error: device-side assert triggered")


def _make_context(*_):
    _raise_if_dead()
    state.has_context = True


def _stream(stream_id=1, **_):
    _make_context()
    return SimpleNamespace(stream_id=stream_id, device_index=0, device_type=1)


def _install(torch):
    cuda, architecture = torch.cuda, os.environ["STAND_IN_ARCHITECTURE"]
    get_blas = torch._C._get_blas_preferred_backend

    def start():
        cuda.default_generators = tuple(Generator() for _ in range(_count()))
        with Path(__file__).with_name("starts").open("a") as log:
            print(os.getpid(), file=log)

    def blas():
        # ROCm's choice depends on the architecture.
        state.has_touched_driver |= bool(architecture)
        return get_blas()

    vars(torch._C).update(
        _cuda_init=start,
        _cuda_getDeviceCount=_count,
        _cuda_getDevice=lambda: 0,
        _cuda_hasPrimaryContext=lambda _: state.has_context,
        _cuda_synchronize=_make_context,
        _cuda_getCurrentStream=lambda _: (_stream(state.stream).stream_id, 0, 1),
        _cuda_getCurrentRawStream=lambda _: state.stream,
        _cuda_getDefaultStream=lambda _: (0, 0, 1),
        _cuda_setStream=lambda stream_id, **_: vars(state).update(stream=stream_id),
        _cuda_setMemoryFraction=lambda fraction, _: vars(state).update(fraction=fraction),
        _cuda_tunableop_enable=lambda is_on: vars(state).update(is_tunable=is_on),
        _get_blas_preferred_backend=blas,
    )
    properties = SimpleNamespace(
        name=os.environ["STAND_IN_NAME"], gcnArchName=architecture, multi_processor_count=304
    )
    vars(cuda).update(
        _cudart=object(),
        _is_in_bad_fork=lambda: state.is_spoilt,
        _get_device_properties=lambda _: properties,
        _exchange_device=lambda _: 0,
        _maybe_exchange_device=lambda _: 0,
        Stream=type("Stream", (), {"__new__": lambda _, **fields: _stream(**fields)}),
    )
    torch.version.hip = "7.0" if architecture else None
    os.register_at_fork(after_in_child=lambda: vars(state).update(is_spoilt=state.has_touched_driver))
    # As a library may that is imported with torch.
    if os.environ.get("STAND_IN_TOUCHES_DRIVER"):
        cuda.is_available()


class _AfterTorch:
    def find_spec(self, name, *_):
        if name != "torch":
            return None
        sys.meta_path.remove(self)
        spec = importlib.util.find_spec(name)
        sys.meta_path.insert(0, self)
        execute = spec.loader.exec_module
        spec.loader.exec_module = lambda module: (execute(module), _install(module))
        return spec


if __name__ == "sitecustomize":
    sys.meta_path.insert(0, _AfterTorch())
