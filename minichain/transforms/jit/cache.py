"""The programs of one compiled function, and when each may be trusted."""

import threading
from operator import attrgetter
from typing import Any

from minichain.backend.arrays import is_numeric_array
from minichain.backend.tree import LONGEST, flatten
from minichain.core.config import config
from minichain.core.function_node import clock
from minichain.core.variable import Variable
from minichain.tracing.refusals import Refusal
from minichain.tracing.signature import Signature
from minichain.transforms.jit.compiled import Compiled

MAX_SIGNATURES = 64
#: For one signature, in surroundings that go back and forth, such as an LSTM's state.
MAX_PROGRAMS = 4
_DIFFERS = "did something else when recorded again, perhaps through a hidden random generator"
_switches = attrgetter("enable_backprop", "train", "dtype", "use_cudnn", "in_recomputing")
# To write a shortcut takes about as long as this many calls lose without one.
_WORTH_A_SHORTCUT = 32


class Cache:
    """An entry for each signature that the function was called with lately."""

    def __init__(self) -> None:
        #: Held while the function is being recorded.
        self.lock = threading.RLock()
        self._entries: dict[Any, CacheEntry] = {}
        self._latest: tuple[Any, CacheEntry, Compiled] | None = None

    def look_up(self, tree: Any) -> tuple["CacheEntry", Signature]:
        """Return the entry for a call's arguments, with their signature."""
        (leaves, structure), signature = flatten(tree, LONGEST), Signature()
        key = structure, _switches(config), signature.add(leaves, arrays_too=True)
        entry = self._entries.get(key) or self._add(key, leaves)
        entry.is_known, entry.last_used = entry.last_used >= 0, next(clock)
        return entry, signature

    def note_replay(self, entry: "CacheEntry", compiled: Compiled, tree: Any) -> None:
        """A call has passed a program's guards. The next one may well be just like it."""
        compiled.replays += 1
        if compiled.shortcut is None and compiled.replays >= _WORTH_A_SHORTCUT:
            shortcut = compiled.recording.guards.shortcut(tree)
            if entry.find(self.look_up(tree)[1])[0] is compiled:  # or a thread has changed it
                compiled.shortcut = shortcut
        self._latest = compiled.shortcut and (_switches(config), entry, compiled)

    def like_the_latest(self, tree: Any) -> tuple["CacheEntry", Compiled, list[Any]] | None:
        """Do what look_up and find would, but quickly and for the latest program alone."""
        if (latest := self._latest) is None:
            return None
        switches, entry, compiled = latest
        if _switches(config) != switches or compiled not in entry.programs:
            return None
        inputs = compiled.shortcut(tree)
        if inputs is None or compiled.recording.guards.reaches_older_graph(inputs):
            return None
        entry.last_used = next(clock)
        return entry, compiled, inputs

    def _add(self, key: Any, leaves: list[Any]) -> "CacheEntry":
        others = [x for x in leaves if not (isinstance(x, Variable) or is_numeric_array(x))]
        with self.lock:
            if len(entries := self._entries) >= MAX_SIGNATURES:
                del entries[min(entries, key=lambda key: entries[key].last_used)]
            return entries.setdefault(key, CacheEntry(others))


class CacheEntry:
    """What is known of one signature: its programs, or why it has none."""

    def __init__(self, keeps_alive: list[Any]) -> None:
        self.programs: list[Compiled] = []
        self.refusal: Refusal | None = None
        #: Whether a derivative has been NaN, so that its programs carry a live mask.
        self.is_careful = False
        #: Whether there was an earlier call with this signature.
        self.is_known = False
        self.last_used = -1
        self._keeps_alive = keeps_alive  # the arguments that the key holds by id
        # Each of these is excused once, since a first call may be setting something up.
        self._was_setting_up = self._disagreed = False

    def find(self, signature: Signature) -> tuple[Compiled | None, Any]:
        """Return a program whose guards still hold, with its inputs, or None twice."""
        for compiled in self.programs:
            if (inputs := compiled.recording.guards.inputs(signature)) is not None:
                return compiled, inputs
        return None, None

    def needs_recording(self, found: Compiled | None) -> bool:
        return self.refusal is None and (found is None or found.unconfirmed is not None)

    def what_changed(self) -> str:
        """Say why :meth:`find` found nothing."""
        if self.programs:
            return self.programs[0].recording.guards.changed
        return "a shape, a number or an object among its arguments"

    def add(self, new: Compiled, first: Compiled | None) -> None:
        """A program is used once two recordings agree, which finds any hidden source of change."""
        if new.recording.met_nan:
            self.programs, self.is_careful = [], True
            return
        if first is not None:
            if new.unconfirmed and first.unconfirmed and new.unconfirmed.agrees(first.unconfirmed):
                new.unconfirmed, self._disagreed = None, False
            elif self._disagreed:
                return self.refuse(Refusal(_DIFFERS, None))
            else:
                self._disagreed = True
        others = [other for other in self.programs if other is not first]
        self.programs, self._was_setting_up = [new, *others[: MAX_PROGRAMS - 1]], False

    def refuse(self, refusal: Refusal) -> None:
        self.programs = []
        if refusal.may_pass and not self._was_setting_up:
            self._was_setting_up = True
        else:
            self.refusal = refusal
