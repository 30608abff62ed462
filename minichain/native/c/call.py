"""Built code, as one step of a program."""

import ctypes
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from minichain.backend.arrays import Array
from minichain.core.function_node import Arrays, FunctionNode
from minichain.native.c.source import Source
from minichain.native.lowering import given
from minichain.programs.program import Program, SlotType
from minichain.programs.runner import Runner, runner

# What call.h returns, and one more.
_DONE, _CHECK_FAILED, _UNEXPECTED_ARRAY, _NO_MEMORY, _UNTRIED = range(5)
#: Says from the first call's inputs whether the C can be trusted. None if it needs no trial.
Trial: TypeAlias = Callable[[Arrays], bool] | None


class Native(FunctionNode, kind="other"):
    """Stands for the steps of ``plain``, which still run whenever a check in the C fails."""

    _makes_new_array = True

    def __init__(self, plain: Program, source: Source, library: ctypes.CDLL, trial: Trial) -> None:
        self._generated_source = source.commented
        self.code = _Code(plain, source, library, trial)

    def forward(self, inputs: Arrays) -> Arrays:
        code = self.code
        outputs = code.allocate()
        arrays = inputs + outputs
        # ctypes releases the GIL for the call. CPython's id is the object's address.
        if status := code.call(code.plan_address, id(arrays)):
            return code.after(status, inputs, outputs)
        return outputs


class _Code:
    def __init__(self, plain: Program, source: Source, library: ctypes.CDLL, trial: Trial) -> None:
        self._plain, self._trial = plain, trial
        self._inputs = [plain.types[slot] for slot in plain.arguments]
        outputs = [plain.types[slot] for slot in plain.results if slot is not None]
        self.allocate = _allocator(outputs)
        self._built = library.call
        self._built.argtypes = ctypes.c_void_p, ctypes.c_void_p
        self.call: Callable[..., int] = self._built if trial is None else lambda *_: _UNTRIED

        # The C gets addresses, so these must stay alive.
        self._constants = [constant.values for constant in source.constants]
        self._addresses = np.array([x.ctypes.data for x in self._constants], np.uintp)
        kinds = [*self._inputs, *outputs]
        plan = [source.arena_bytes, len(kinds), self._addresses.ctypes.data, id(np.ndarray)]
        for kind in kinds:
            view, size = given(0, kind), kind.dtype.itemsize
            plan += [id(_usual(kind.dtype)), size, len(kind.shape)]
            for length, stride in zip(view.shape, view.strides, strict=True):
                plan += [length, stride * size if view.size else 0]
        self._plan = np.array(plan, np.intp)
        self.plan_address = self._plan.ctypes.data

    @cached_property
    def _plain_runner(self) -> Runner:
        return runner(self._plain)

    def on_numpy(self, inputs: Arrays) -> Arrays:
        return tuple(y.copy("K") for y in self._plain_runner(inputs))

    def after(self, status: int, inputs: Arrays, outputs: Arrays) -> Arrays:
        """The C has not finished. Lay the inputs out as it expects them, or else let NumPy work."""
        if status == _UNTRIED and self._trial:
            self.call = self._built if self._trial(inputs) else lambda *_: _CHECK_FAILED
        if status in (_UNEXPECTED_ARRAY, _UNTRIED):
            arrays = (*map(_as_expected, inputs, self._inputs), *outputs)
            status = self.call(self.plan_address, id(arrays))
        return outputs if status == _DONE else self.on_numpy(inputs)


def _usual(dtype: Any) -> Any:
    """Equal dtypes may be different objects, and the C compares their addresses."""
    return np.dtype(dtype.name)


def _as_expected(x: Array, kind: SlotType) -> Array:
    if (x.shape, x.dtype) != kind[:2]:
        return x
    order = kind.order or range(x.ndim)
    dense = np.require(x.transpose(order), requirements=["C", "A", "E"])
    return dense.view(_usual(kind.dtype)).transpose(np.argsort(order))


def _allocator(kinds: Sequence[SlotType]) -> Callable[[], Arrays]:
    """Return a function that makes new arrays, with no loop around the calls."""
    names: dict[str, Any] = {"empty": np.empty}
    calls = []
    for number, (shape, dtype, _, order) in enumerate(kinds):
        names[f"dtype{number}"] = _usual(dtype)
        back = f".transpose({np.argsort(order).tolist()})" if order else ""
        calls.append(f"empty({tuple(shape[i] for i in order) or shape}, dtype{number}){back}, ")
    return eval(f"lambda: ({''.join(calls)})", names)
