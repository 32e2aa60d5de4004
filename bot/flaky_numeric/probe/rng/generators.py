"""Captures and restores the global random generators: Python's, numpy's, and torch's on the CPU and GPUs."""

import base64
import ctypes
import hashlib
import importlib
import json
import random
import struct
import sys
from typing import Any

from ..protocol.events import ENTROPY
from ..shared.devices import has_dead_context, lacks_context
from ..suppressed import reported
from . import entropy

# Raw states are cheap to take before every test; few are ever encoded.
RawState = dict[str, Any]

# Beside the generators, an encoded state names the wider fixtures that were set up for its test.
FIXTURES = "fixtures"

_OFFSET_BYTES = 8
# A Mersenne Twister has 624 words and a position, which stands at their end when it was just seeded.
_TWISTER_BYTES = 4 * 625
_JUST_SEEDED = 623

_unused_numpy: tuple[bytes, Any] = (b"", None)
_cuda_at_start: RawState = {}
_numpy_at_start: RawState = {}


def capture() -> RawState:
    """Return the state of each generator that exists. This imports no library and starts no device."""
    state: RawState = {"python": random.getstate()}
    with reported("reading numpy's generator"):
        if numpy_random := sys.modules.get("numpy.random"):
            state["numpy"] = _numpy_state(numpy_random)
    with reported("reading torch's generators"):
        if torch := sys.modules.get("torch"):
            state["torch"] = torch.default_generator.get_state()
            state.update(_cuda_states(torch))
    return state


def _cuda_states(torch: Any) -> RawState:
    # Empty until CUDA has started, so this does not start it.
    made = torch.cuda.default_generators
    is_free_to_ask = made and not lacks_context(torch)
    return {
        f"cuda:{index}": generator.get_state() if is_free_to_ask else _seed_and_offset(torch, generator)
        for index, generator in enumerate(made)
    }


def _seed_and_offset(torch: Any, generator: Any) -> Any:
    """Return what a CUDA generator's `get_state` would.

    That method asks whether a graph is being captured, which makes a context.
    """
    offset = generator.get_offset() if hasattr(generator, "get_offset") else 0
    packed = bytearray(struct.pack("=QQ", generator.initial_seed(), offset))
    return torch.frombuffer(packed, dtype=torch.uint8)


def watch_cuda_start(torch: Any) -> None:
    """Arrange to take the generators' state when CUDA starts, after the seeds that were queued until then."""
    queued = torch.cuda._queued_calls

    def take() -> None:
        with reported("reading CUDA's generators as it starts"):
            _cuda_at_start.update(_cuda_states(torch))

    # The seeds join the queue only as it is about to be worked off, so ours must join it again then.
    queued.append((lambda: queued.append((take, [])), []))


def note_numpy_start(numpy_random: Any) -> None:
    """Take the first state of numpy's generator.

    numpy 2 imports the module on first use, perhaps in a test.
    """
    _numpy_at_start["numpy"] = numpy_random.get_state()


def _numpy_state(numpy_random: Any) -> Any:
    """Return the state of numpy's generator, from a cache while nothing has drawn from it.

    `get_state` is a fifth of the recorder's cost, and most torch suites never draw from numpy.
    """
    global _unused_numpy
    bits = numpy_random.mtrand._rand._bit_generator
    if type(bits).__name__ != "MT19937":
        return numpy_random.get_state()
    words = ctypes.string_at(bits.ctypes.state_address, _TWISTER_BYTES)
    if words == _unused_numpy[0]:
        return _unused_numpy[1]
    state = numpy_random.get_state()
    # After a draw, the words do not tell whether a normal deviate is being kept for the next one.
    if state[2] >= _JUST_SEEDED and not state[3]:
        _unused_numpy = words, state
    return state


def capture_all() -> RawState:
    """Capture the generators after importing `numpy.random`, which would otherwise start unobserved."""
    if "numpy" in sys.modules:
        importlib.import_module("numpy.random")
    return capture()


def with_late_starters(state: RawState) -> RawState:
    """Add to `state` the generators that were made after it was taken, as they stood when made.

    CUDA and `numpy.random` start on first use, and only then have generators.
    """
    return {**_numpy_at_start, **(_cuda_at_start or _cuda_as_last_seeded()), **state}


def _cuda_as_last_seeded() -> RawState:
    """Return the GPU generators' states as they were when last seeded: the same seed, with an offset of 0."""
    with reported("reading CUDA's last seeds"):
        states = _cuda_states(torch) if (torch := sys.modules.get("torch")) else {}
        for raw in states.values():
            raw[-_OFFSET_BYTES:] = 0
        return states
    return {}


def drawn_from() -> list[str]:
    """Name the generators that have given out a number since they were last seeded."""
    state = capture()
    drawn = ["python"] if state["python"][1][-1] < _JUST_SEEDED else []
    with reported("telling which generators have drawn"):
        if "numpy" in state and state["numpy"][2] < _JUST_SEEDED:
            drawn.append("numpy")
        if torch := sys.modules.get("torch"):
            just_seeded = {"torch": torch._C.Generator().manual_seed(torch.initial_seed()).get_state()}
            just_seeded |= _cuda_as_last_seeded()
            drawn += [name for name, raw in just_seeded.items() if not raw.equal(state[name])]
    return drawn


def digest_of_draws() -> str:
    """Return a digest of the generators that have given out a number.

    Two processes have the same digest if those generators were seeded.
    """
    state = capture()
    drawn = [_comparable(name, state[name]) for name in drawn_from()]
    return hashlib.sha256(repr(drawn).encode()).hexdigest()[:16] if drawn else ""


def moved_since(state: RawState) -> list[str]:
    """Name the generators that stand elsewhere than in `state`, or that `state` lacks."""
    return [
        name
        for name, raw in capture().items()
        if name not in state or _comparable(name, raw) != _comparable(name, state[name])
    ]


def _comparable(name: str, raw: Any) -> object:
    if name == "numpy":
        return [part.tobytes() if hasattr(part, "tobytes") else part for part in raw]
    return raw if name == "python" else raw.tolist()


def encode(state: RawState) -> dict[str, str]:
    """Return each generator's state as text, for `restore` in another process."""
    encoded = {}
    for name, raw in state.items():
        with reported(f"encoding the state of the generator {name}"):
            if name in ("python", "numpy"):
                encoded[name] = json.dumps(raw, default=lambda array: array.tolist(), separators=(",", ":"))
            else:
                encoded[name] = base64.b64encode(bytes(raw.tolist())).decode()
    return encoded


def restore(encoded: dict[str, str]) -> None:
    """Set the generators to states that `encode` gave, importing their libraries if need be."""
    for name, text in encoded.items():
        if name == "python":
            version, words, spare = json.loads(text)
            random.setstate((version, tuple(words), spare))
        elif name == "numpy":
            importlib.import_module("numpy.random").set_state(tuple(json.loads(text)))
        elif name == ENTROPY:
            entropy.begin(text)
        elif name != FIXTURES:
            _restore_torch(name, base64.b64decode(text))


def _restore_torch(name: str, data: bytes) -> None:
    torch = importlib.import_module("torch")
    state = torch.tensor(list(data), dtype=torch.uint8, device="cpu")
    if name == "torch":
        torch.set_rng_state(state)
    elif (index := int(name.removeprefix("cuda:"))) < torch.cuda.device_count():
        # Otherwise it is only queued, and a queued seed would be applied after it.
        torch.cuda.init()
        try:
            torch.cuda.set_rng_state(state, index)
        except RuntimeError:
            # After a predecessor's fault, the victim must still run, and meet that fault itself.
            if not has_dead_context(torch):
                raise


def torch_seed() -> int | None:
    """Return the last seed that torch was given.

    Return None if it chose its own, which has 64 random bits.
    """
    torch = sys.modules.get("torch")
    with reported("reading torch's seed"):
        if torch and (seed := int(torch.initial_seed())) < 2**32:
            return seed
    return None
