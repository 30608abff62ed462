"""All randomness flows from one state: NumPy's global one.

So ``np.random.seed`` seeds a Chainer script as it always did. But all threads share that state,
so rewinding it to repeat a computation would hand the others the same numbers twice. A
:class:`Tape` keeps the computation's keys instead, and plays them back to one thread.
"""

import pickle
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Any, NamedTuple
from weakref import WeakSet

import numpy as np

from minichain.backend import philox
from minichain.backend.arrays import Array, Shape


class _Thread(threading.local):
    #: The tape that this thread's keys come from, and how many it has given.
    playing: "Tape | None" = None
    position = 0
    #: The tapes that its keys are added to.
    recording: "tuple[Tape, ...]" = ()
    #: What float64 noise is drawn in. In float32, a key gives what it gave a float32 model.
    widest: Any = np.float64


thread = _Thread()


class _TapePosition(NamedTuple):
    """The random state of a thread that plays a tape."""

    tape: "Tape | None"
    position: int
    #: That of np.random, or None to leave it alone.
    shared: Any


def get_state() -> Any:
    """Return the random state, for :func:`set_state` or :func:`replaying`."""
    tape = thread.playing
    shared = np.random.get_state(legacy=False) if tape is None or tape.rewinds else None
    return shared if tape is None else _TapePosition(tape, thread.position, shared)


def set_state(state: Any) -> None:
    """Continue from a state that :func:`get_state` returned."""
    place = state if isinstance(state, _TapePosition) else _TapePosition(None, 0, state)
    thread.playing, thread.position, shared = place
    if shared is not None:
        np.random.set_state(shared)


@contextmanager
def replaying(state: Any) -> Iterator[None]:
    """Draw again what was drawn after ``state``, then go on as if nothing was drawn."""
    rewinds = not isinstance(state, _TapePosition) or state.shared is not None
    shared = np.random.get_state(legacy=False) if rewinds else None
    current, recording = _TapePosition(thread.playing, thread.position, shared), thread.recording
    try:
        thread.recording = ()
        set_state(state)
        yield
        set_state(current)  # here as well, since Ctrl-C may cut either call short
    finally:
        thread.recording = recording
        set_state(current)


class Tape:
    """The noise of one computation, for running it again."""

    def __init__(self, state: Any = None) -> None:
        self.keys: list[int] = []
        #: Whether the computation uses np.random itself, which must then be rewound for it.
        #: None if np.random moved while it ran, and :meth:`settle` has yet to say who moved it.
        self.rewinds: bool | None = False
        self._start = self._end = state
        self._more: Any = None

    @contextmanager
    def recording(self) -> Iterator[None]:
        """Run the computation for the first time inside this block."""
        outer = thread.recording
        try:
            with Watch() as watch:
                self._start = pickle.loads(watch.expected)
                thread.recording = (*outer, self)
                yield
            self._end = pickle.loads(watch.expected)
            if watch.noticed and not self.rewinds:
                self.rewinds = None
        finally:
            thread.recording = outer

    def settle(self, again: Callable[[], object], may_draw: Callable[[], bool]) -> None:
        """If np.random moved, find out whether the computation or another thread moved it."""
        if self.rewinds is None:
            with replaying(_TapePosition(self, 0, None)):
                self.rewinds = threading.active_count() == 1 or needs_np_random(again, may_draw)

    def playing(self) -> AbstractContextManager[None]:
        """Inside this block, the computation draws what it drew the first time."""
        return replaying(_TapePosition(self, 0, self._start if self.rewinds else None))

    def key(self, position: int) -> int:
        if self.rewinds:
            drawn = _global_key()  # which keeps np.random in step with the first run
            return self.keys[position] if position < len(self.keys) else drawn
        while position >= len(self.keys):  # it draws more than it did: go on as np.random would
            if self._more is None:
                bits = getattr(np.random, self._end["bit_generator"])()
                bits.state, self._more = self._end, np.random.RandomState(bits)
            self.keys.append(int(self._more.randint(2**63, dtype=np.int64)))
        return self.keys[position]


def needs_np_random(again: Callable[[], object], may_draw: Callable[[], bool]) -> bool:
    """Tell whether a computation uses the global state for more than keys.

    NumPy does not say which thread drew. So where the state moves, this goes by whether the
    computation's code can reach it, or else whether ``again`` raises for want of the same noise.
    """
    before, tape, failed = np.random.get_state(legacy=False), Tape(), False
    with tape.recording():
        try:
            again()
        except Exception:
            failed = True  # if it was for another reason, the real run will raise
    if needs := bool(tape.rewinds or (tape.rewinds is None and (failed or may_draw()))):
        np.random.set_state(before)
    return needs


def draw(distribution: str, xp: Any, shape: Shape) -> Array:
    """Return the key for one draw. The noise itself is a pure function of it."""
    return np.array(new_key(), np.uint64)


def uniform(xp: Any, shape: Shape, dtype: Any, key: Array = None) -> Array:
    """Draw from [0, 1), in float32 unless ``dtype`` is float64."""
    number = new_key() if key is None else int(key)
    if xp is np:
        return _generator(number).random(shape, dtype=drawn_dtype(dtype))
    return philox.uniform(number, xp.empty(shape, drawn_dtype(dtype)))


def normal(xp: Any, shape: Shape, dtype: Any, key: Array = None) -> Array:
    """Draw standard normal numbers, in float32 unless ``dtype`` is float64."""
    number = new_key() if key is None else int(key)
    if xp is np:
        return _generator(number).standard_normal(shape, dtype=drawn_dtype(dtype))
    return philox.normal(number, xp.empty(shape, drawn_dtype(dtype)))


def drawn_dtype(dtype: Any) -> Any:
    """Noise is never drawn in float16, which has too few values and could round up to 1."""
    return thread.widest if dtype == np.float64 else np.float32


def new_key() -> int:
    """The global generator is slow and lives on the CPU, so it only keys fast ones."""
    if thread.playing is None:
        key = _global_key()
    else:
        key = thread.playing.key(thread.position)
        thread.position += 1
    for tape in thread.recording:
        tape.keys.append(key)
    return key


def _global_key() -> int:
    return int(_unwatched(np.random.randint, 2**63, None, None, np.int64))


def _generator(key: int) -> "np.random.Generator":
    return np.random.Generator(np.random.SFC64(key))


class Watch:
    """Inside its ``with`` block, notices whether anyone but minichain uses ``np.random``."""

    def __enter__(self) -> "Watch":
        with _lock:
            self.noticed, self.expected = False, state_bytes(np.random)
            _watches.add(self)
        return self

    def __exit__(self, *exception: object) -> None:
        with _lock:
            _watches.remove(self)
            self.noticed |= state_bytes(np.random) != self.expected


_watches: WeakSet[Watch] = WeakSet()
_lock = threading.RLock()


def own_use(action: Callable[..., Any], *arguments: Any) -> Any:
    """Use the global state on minichain's behalf, which a :class:`Watch` does not count."""
    for tape in thread.recording:
        tape.rewinds = True  # a tape holds only keys
    return _unwatched(action, *arguments)


def recover(before: dict[str, Any]) -> None:
    """After Ctrl-C, give this thread its earlier ``vars(thread)``, and let the others draw."""
    vars(thread).clear()
    vars(thread).update(before)
    with suppress(RuntimeError):  # it is seldom held
        _lock.release()


def _unwatched(action: Callable[..., Any], *arguments: Any) -> Any:
    with _lock:
        watches = list(_watches) if _watches else ()
        for watch in watches:
            watch.noticed |= state_bytes(np.random) != watch.expected
        result = action(*arguments)
        for watch in watches:
            watch.expected = state_bytes(np.random)
    return result


def state_bytes(generator: Any) -> bytes:
    """Return the state of ``np.random``, a RandomState or a Generator, for comparing."""
    if isinstance(generator, np.random.Generator):
        return pickle.dumps(generator.bit_generator.state)
    return pickle.dumps(generator.get_state(legacy=False))
