"""jit: run a function's Python once, and from then on the program that it left."""

import functools
import threading
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from types import MethodType
from typing import Any

import numpy as np

from minichain.backend import random
from minichain.backend.arrays import describe
from minichain.backend.device import load_cupy, to_cpu
from minichain.backend.tree import LONGEST, flatten
from minichain.checks.frames import users_frame
from minichain.core.config import config
from minichain.core.function_node import clock
from minichain.core.variable import Variable
from minichain.tracing.fingerprint import CACHE_PREFIX
from minichain.tracing.signature import Signature, identity_of, is_array, is_plain
from minichain.transforms.arguments import Arguments
from minichain.transforms.budget import Budget
from minichain.transforms.compiled import Compiled
from minichain.transforms.function_recorder import OLDER_GRAPH
from minichain.transforms.program import FoundNan, Listing, Program
from minichain.transforms.recording import Refusal, record

MAX_SIGNATURES = 64
#: For one signature, in surroundings that go back and forth, such as an LSTM's state.
MAX_PROGRAMS = 4
_AS_THEY_ARE = Variable, int, float, str
_DIFFERS = "did something else when recorded again, perhaps through a hidden random generator"


@dataclass
class Entry:
    """What is known of one signature."""

    #: The arguments that the key holds by id.
    keeps_alive: list[Any]
    programs: list[Compiled] = field(default_factory=list)
    refusal: Refusal | None = None
    #: Whether the last recording was set aside as a first call's setting up.
    was_setting_up = False
    #: Whether the last two recordings differed, as they may if a library was setting up.
    disagreed = False
    #: Whether a derivative has been NaN, so that its programs carry a live mask.
    is_careful = False
    last_used = -1


class Jit:
    """A compiled function, as :func:`jit` returns.

    Attributes:
        fallback_reason: Why the latest call ran eagerly, other than to record, or None.
    """

    def __init__(self, f: Callable[..., Any], fuse: bool = False) -> None:
        functools.update_wrapper(self, f, updated=())
        self._f, self._name = f, getattr(f, "__name__", type(f).__name__)
        self._fuse = fuse
        self.fallback_reason: str | None = None
        self._cache: dict[Any, Entry] = {}
        self._latest: Compiled | None = None
        self._warned: set[str] = set()
        self._recording = threading.RLock()
        self._budget = Budget()

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        tree = args, kwargs
        if config.observers:
            # Whoever watches the engine should see it work. That includes an outer jit.
            return self._eager(tree)
        if self._budget.skips_call():
            return self._eager(tree)
        (leaves, structure), signature = flatten(tree, LONGEST), Signature()
        switches = config.enable_backprop, config.train, config.dtype, config.use_cudnn
        key = structure, switches, config.in_recomputing, signature.add(leaves, arrays_too=True)
        entry = self._cache.get(key) or self._new_entry(key, leaves)
        is_known, entry.last_used = entry.last_used >= 0, next(clock)
        compiled, inputs = self._look_up(entry, signature)
        if entry.refusal is None and (compiled is None or compiled.unconfirmed):
            with self._recording:
                compiled, inputs = self._look_up(entry, signature)  # another thread may be first
                if entry.refusal is None and (
                    compiled.unconfirmed if compiled else self._may_record(is_known, inputs)
                ):
                    return self._record(entry, tree, compiled)
        if compiled is not None and not compiled.reaches_older_graph(inputs):
            return self._run(entry, compiled, inputs, tree)
        if entry.refusal or compiled:
            self._fall_back(entry.refusal or Refusal(OLDER_GRAPH, None))
        return self._eager(tree)

    def program(self, *, fuse: bool = False) -> Listing:
        """Return the steps that the latest call ran or recorded, as text.

        With ``fuse``, show them with the kernels that a GPU would get, even if there is none.
        """
        if self._latest is None:
            reason = self.fallback_reason or "call the function first, twice if it has lazy links"
            raise RuntimeError(f"There is no recorded program: {reason}.")
        return Listing(_fused(self._latest.recorded, True) if fuse else self._latest.program)

    def _look_up(self, entry: Entry, signature: Signature) -> tuple[Compiled | None, Any]:
        """Return a program that holds with its inputs, or None with what has changed."""
        changed = None
        for compiled in entry.programs:
            if not isinstance(inputs := compiled.guards.inputs(signature), str):
                return compiled, inputs
            changed = changed or inputs
        return None, changed or "a shape, a number or an object among its arguments"

    def _may_record(self, is_known: bool, changed: str) -> bool:
        if self._budget.allows(is_known):
            return True
        reason = f"would be recorded again too often, since {changed} keeps changing"
        self._fall_back(Refusal(reason, None), warn=self._budget.is_spent)
        return False

    def _new_entry(self, key: Any, leaves: list[Any]) -> Entry:
        others = [x for x in leaves if not (isinstance(x, Variable) or is_array(x))]
        with self._recording:
            if len(self._cache) >= MAX_SIGNATURES:
                del self._cache[min(self._cache, key=lambda key: self._cache[key].last_used)]
            return self._cache.setdefault(key, Entry(others))

    def _record(self, entry: Entry, tree: Any, first: Compiled | None) -> Any:
        """A program is used once two recordings agree, which finds any hidden source of change."""
        result, outcome = record(self._f, self._name, tree, entry.is_careful)
        self.fallback_reason = self._latest = None
        if isinstance(outcome, Compiled) and outcome.met_nan:
            entry.programs, entry.is_careful, self._latest = [], True, outcome
            return result
        if first is not None:
            entry.programs = [other for other in entry.programs if other is not first]
        if first is not None and isinstance(outcome, Compiled):
            if outcome.unconfirmed.agrees(first.unconfirmed):
                outcome.unconfirmed, entry.disagreed = None, False
            elif entry.disagreed:
                outcome = Refusal(_DIFFERS, None)
            else:
                entry.disagreed = True
        if isinstance(outcome, Compiled):
            if self._fuse:
                outcome.optimize(_fused)
            entry.programs = [outcome, *entry.programs[: MAX_PROGRAMS - 1]]
            self._latest, entry.was_setting_up = outcome, False
        elif outcome.may_pass and not entry.was_setting_up:
            entry.programs, entry.was_setting_up = [], True
        else:
            entry.programs, entry.refusal = [], outcome
            self._fall_back(outcome)
        return result

    def _run(self, entry: Entry, compiled: Compiled, inputs: list[Any], tree: Any) -> Any:
        self.fallback_reason, self._latest = None, compiled
        self._budget.note_replay()
        failure: str | None
        noise = random.get_state() if compiled.draws else None
        try:
            result, effects = compiled.run(inputs)
        except FoundNan:
            if not entry.is_careful:
                entry.programs, entry.is_careful = [], True
            failure = ""
        except Exception as error:
            # Nothing has changed yet, and eager mode will raise at the user's own line.
            failure = f"{type(error).__name__}: {error}"
        else:
            if not config.debug:
                self._perform(compiled, effects)
                return result
            failure = None
        if noise is not None:
            random.set_state(noise)
        if failure is None:
            return self._agreed(result, self._eager(tree))
        result = self._eager(tree)
        if failure and compiled.program is not compiled.recorded:  # so the fault is not the user's
            compiled.optimize(lambda program: program)
            caller = users_frame()[0]
            message = f"jit runs {self._name} without fusion, which failed with {failure}"
            self._warn(message, caller.f_code.co_filename, caller.f_lineno)
        return result

    def _perform(self, compiled: Compiled, effects: Any) -> None:
        compiled.perform(effects)

    def _eager(self, tree: Any) -> Any:
        args, kwargs = tree
        if not kwargs and all(isinstance(x, _AS_THEY_ARE) for x in args):
            return self._f(*args)
        return Arguments(tree).call(self._f)

    def _fall_back(self, refusal: Refusal, warn: bool = True) -> None:
        caller = users_frame()[0]
        file, line = refusal.site or (caller.f_code.co_filename, caller.f_lineno)
        self._latest = None
        self.fallback_reason = f"{self._name} {refusal.reason} ({file}, line {line})"
        if warn and refusal.reason not in self._warned:
            self._warned.add(refusal.reason)
            self._warn(f"jit runs this function eagerly: {self.fallback_reason}.", file, line)

    def _warn(self, message: str, file: str, line: int) -> None:
        warnings.warn_explicit(message, RuntimeWarning, file, line)

    def _agreed(self, compiled: Any, eager: Any) -> Any:
        (ours, structure), (theirs, expected) = flatten(compiled), flatten(eager)
        pairs = enumerate(zip(ours, theirs, strict=False))
        wrong = next((f"result {i}, {_shown(b)}," for i, (a, b) in pairs if not _agree(a, b)), "")
        if wrong or structure != expected:
            raise RuntimeError(
                f"The program of {self._name} is stale: its {wrong or 'result'} differs from "
                "eager mode's. The function reads something that has changed, and that jit "
                "cannot see, such as a file. Pass that in as an argument."
            )
        return eager

    # As a method, and in a copied or pickled object

    def __set_name__(self, owner: type, name: str) -> None:
        self._attribute = CACHE_PREFIX + f"{owner.__name__}_{name}"

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        if instance is None:
            return self
        if not hasattr(instance, "__dict__") or not hasattr(self, "_attribute"):
            return MethodType(self, instance)
        # Each object keeps its own programs, so they are freed with it.
        bound = vars(instance).get(self._attribute)
        if bound is None or bound._f.__self__ is not instance:
            bound = BoundJit(MethodType(self._f, instance), self._fuse)
            vars(instance)[self._attribute] = bound
        return bound

    def __reduce__(self) -> Any:
        return Jit, (self._f, self._fuse)


class BoundJit(Jit):
    def __reduce__(self) -> Any:
        return type(None), ()  # a copy of the object starts with no programs


def _fused(program: Program, on_cpu_too: bool = False) -> Program:
    is_on_gpu = any(slot.on_gpu for slot in program.types)
    if not (is_on_gpu or on_cpu_too):
        return program
    from minichain.transforms.fusion import fused  # few need it, and imports take time

    return fused(program, load_cupy() if is_on_gpu else np)


def _agree(a: Any, b: Any) -> bool:
    a, b = (to_cpu(x._array if isinstance(x, Variable) else x) for x in (a, b))
    if not (is_array(a) and is_array(b)):
        return identity_of(a) == identity_of(b)
    if (a.shape, a.dtype) != (b.shape, b.dtype) or a.dtype.kind != "f":
        return a.dtype == b.dtype and np.array_equal(a, b)
    # Not equality: a sum's rounding can depend on the layout, and on a GPU on chance.
    slack = 16 * np.finfo(a.dtype).eps * np.abs(b[np.isfinite(b)]).max(initial=0)
    return bool(np.allclose(a, b, rtol=0, atol=slack, equal_nan=True))


def _shown(value: Any) -> str:
    return repr(value) if is_plain(value) or not hasattr(value, "dtype") else describe(value)


def jit(f: Callable[..., Any], *, fuse: bool = False) -> Jit:
    """Return a function that gives f's results, but runs a recorded program in place of f.

    f takes and returns arrays, Variables and plain values, in tuples, lists and dicts. Arrays
    reach it as constant Variables. It may use Links and Parameters, and may take gradients.
    Its results can be differentiated to any order. It works as a decorator, on methods too.

    f's Python runs only to record: two or three times for each combination of shapes, dtypes,
    plain values and ``config``, and again when something that it closes over has changed.
    If no program can replace it, as when it branches on a value, it runs eagerly and warns
    once. The result's ``fallback_reason`` says why, and its ``program()`` gives the steps.

    What f closes over includes its globals, imports and ``os.environ``, and every attribute of
    every object on the way. An optimizer counts only if f names one of its attributes. Devices,
    the names of Variables, and which arguments are the same object also tell programs apart. The
    64 most recently used are kept, and after the first eight, recordings are rationed.

    Dropout and other noise draw what they would in eager mode, and bad input raises the same
    errors. Running statistics, :func:`report` and Variables that f stores are updated once for
    each call. For the dtype rule, array arguments still count as plain arrays. Results never share
    memory, and threads may share the function.

    It also runs eagerly under a hook, a trace or :func:`check_grad`, and if f:

    - draws its own random numbers, or uses the clock or other threads;
    - changes an argument, assigns to ``.array``, or changes anything else that it can reach;
    - reaches an object that cannot be pickled, such as a lock or a logger;
    - reaches so much that checking it takes longer than the program saves;
    - would be recorded again at most calls;
    - returns an object of your own class;
    - backpropagates into a graph that was built before the call.

    With ``fuse``, each run of elementwise steps on a GPU becomes one generated kernel. On the
    CPU it changes nothing.

    Fusion covers the backward pass, the elementwise parts of larger nodes, and nodes of yours that
    declare a kind and use :func:`get_array_module`. A forward that reads a value or calls its own
    kernel stays one step. Each line is rounded as in eager mode. If a kernel fails to compile or
    launch, jit warns and goes on without fusion.

    >>> slope = minichain.jit(lambda x: minichain.vjp(lambda z: F.sum(F.sin(z)), x))
    >>> slope(np.array([0.0])), slope(np.array([np.pi]))
    (variable([1.]), variable([-1.]))
    >>> print(slope.fallback_reason)
    None
    """
    if not callable(f):
        raise TypeError(f"jit takes a function or a Link, not {type(f).__name__}")
    return Jit(f, fuse)
