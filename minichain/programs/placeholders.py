"""Opening up a step: its forward runs on placeholders, which note each array call as a step.

So a node's forward is its only formula, for eager mode and for fused kernels. A forward that
asks for anything else, such as a value, fails on placeholders, and its step stays whole.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partialmethod
from typing import Any

import numpy as np

from minichain.backend.arrays import Array, Placeholder, Shape
from minichain.backend.kernels import Formula
from minichain.backend.ufuncs import C_TYPES, FORMULAS
from minichain.core.function_node import Arrays, FunctionNode
from minichain.core.traits import unapplied
from minichain.programs.program import Program, SlotType, Step

OPERATORS = """add:add sub:subtract mul:multiply truediv:divide pow:power and:bitwise_and
    or:bitwise_or xor:bitwise_xor lt:less le:less_equal gt:greater ge:greater_equal eq:equal
    ne:not_equal"""


class Line(FunctionNode, kind="elementwise"):
    """One formula, on its way into a kernel. None among the operands is the next input."""

    def __init__(self, formula: Formula, operands: tuple[Any, ...], dtype: Any) -> None:
        self.formula, self.operands, self.dtype = formula, operands, dtype


def opened(program: Program, xp: Any) -> Program:
    """Replace each step that computes element by element, wholly or in part, with its lines."""
    types, constants = list(program.types), dict(program.constants)
    steps: list[Step] = []
    renamed: dict[Any, int] = {}
    for step in program.steps:
        step = step._replace(reads=tuple(renamed.get(slot, slot) for slot in step.reads))
        opener = Opener(types, step.order, xp)
        if (writes := opener.open(step)) is None:
            steps.append(step)
        else:
            steps += opener.steps
            constants.update(opener.constants)
            renamed.update(zip(step.writes, writes, strict=True))
    results = [renamed.get(slot, slot) for slot in program.results]
    return replace(program, steps=steps, results=results, types=types, constants=constants)


class Opener:
    """The steps of one forward, to which this is the array module. It adds slots to ``types``."""

    def __init__(self, types: list[SlotType], order: int, xp: Any) -> None:
        Placeholder.in_use = True
        self._types, self._order, self._xp = types, order, xp
        self.steps: list[Step] = []
        self.constants: dict[int, Array] = {}

    def open(self, step: Step) -> list[int] | None:
        """Trace a step and return the slots of its outputs, or None to leave it whole."""
        node, types = unapplied(step.function), self._types
        if node._kind is None or node._checks_values:
            return None
        is_here = all(types[slot].on_gpu == (self._xp is not np) for slot in step.reads)
        if not is_here or getattr(node, "use_cudnn", None) == "always":
            return None
        vars(node)["use_cudnn"] = "never"  # only our own formulas can be fused
        try:
            outputs = node.forward(tuple(Symbol(self, slot, True) for slot in step.reads))
            writes = [y.slot for y in outputs]
        except Exception:  # whatever it asked for, real arrays will have it
            return None
        gains = not self.steps or any(isinstance(new.function, Line) for new in self.steps)
        agrees = [types[slot] for slot in writes] == [types[slot] for slot in step.writes]
        return writes if gains and agrees else None

    def _new(self, shape: Shape, dtype: Any) -> "Symbol":
        if np.dtype(dtype) not in C_TYPES:
            raise TypeError(f"{dtype} is not fused")
        self._types.append(SlotType(shape, np.dtype(dtype), self._xp is not np))
        return Symbol(self, len(self._types) - 1)

    def step(self, node: FunctionNode, inputs: list[Any], shape: Shape, dtype: Any) -> "Symbol":
        y = self._new(shape, dtype)
        self.steps.append(Step(node, tuple(x.slot for x in inputs), (y.slot,), (), self._order))
        return y

    def line(self, formula: Formula, operands: Any, dtypes: Any, result: Any) -> "Symbol":
        """Apply a formula, after converting each operand to its dtype."""
        inputs, settings = [], []
        for x, dtype in zip(operands, dtypes, strict=True):
            if np.dtype(dtype) not in C_TYPES:
                raise TypeError(f"{dtype} is not fused")
            if isinstance(x, Symbol):
                inputs.append(x.astype(dtype, copy=False))
            elif not isinstance(x, int | float | np.generic):
                raise TypeError("an array that is not an input")
            with np.errstate(over="ignore"):
                settings.append(None if isinstance(x, Symbol) else np.dtype(dtype).type(x))
        shape = np.broadcast_shapes(*(x.shape for x in inputs))
        return self.step(Line(formula, tuple(settings), np.dtype(result)), inputs, shape, result)

    def formula(self, formula: Formula, *operands: Any) -> "Symbol":
        """What a call of one of our own kernels becomes."""
        dtype = operands[0].dtype
        dtypes = [dtype if name == "T" else np.dtype(name) for name in formula.types]
        if any(isinstance(x, Symbol) and x.dtype != t for x, t in zip(operands, dtypes)):  # noqa: B905
            raise TypeError("a kernel converts no array")
        return self.line(formula, operands, dtypes, dtype)

    # The array module's functions

    def __getattr__(self, name: str) -> Callable[..., "Symbol"]:
        ufunc = getattr(np, {"erf": "exp", "ndtr": "exp"}.get(name, name))  # for the dtypes
        formula = FORMULAS[name if name in FORMULAS else ufunc.__name__]

        def call(*operands: Any) -> Symbol:
            given = [type(x) if type(x) in (int, float) else _dtype(x) for x in operands]
            *dtypes, result = ufunc.resolve_dtypes((*given, None))
            if formula.name == "power" and result.kind != "f":
                raise TypeError("C++ has no power of integers")
            return self.line(formula, operands, dtypes, result)

        return call

    def invert(self, x: "Symbol") -> "Symbol":
        return self.logical_not(x) if x.dtype == bool else self.bitwise_xor(x, ~x.dtype.type(0))

    def frexp(self, x: "Symbol") -> tuple["Symbol", "Symbol"]:
        dtype, mantissa, exponent = np.frexp.resolve_dtypes((x.dtype, None, None))
        return (
            self.line(FORMULAS["mantissa"], [x], [dtype], mantissa),
            self.line(FORMULAS["exponent"], [x], [dtype], exponent),
        )

    def where(self, condition: Any, a: Any, b: Any) -> "Symbol":
        dtype = np.result_type(*(getattr(x, "dtype", x) for x in (a, b)))
        return self.line(FORMULAS["where"], (condition, a, b), (bool, dtype, dtype), dtype)

    def array(self, x: "Symbol") -> "Symbol":
        return x.astype(x.dtype)

    def zeros_like(self, x: "Symbol") -> "Symbol":
        return self.line(FORMULAS["zeros_like"], [x], [x.dtype], x.dtype)

    def ones_like(self, x: "Symbol") -> "Symbol":
        return self.line(FORMULAS["ones_like"], [x], [x.dtype], x.dtype)

    def arange(self, stop: int) -> "Symbol":
        array = self._xp.arange(stop)
        y = self._new(array.shape, array.dtype)
        self.constants[y.slot], y.is_shared = array, True
        return y


def _dtype(x: Any) -> Any:
    return np.dtype(bool) if type(x) is bool else x.dtype


class Symbol(Placeholder):
    """An array that a forward is given or computes. It has a slot in place of values."""

    def __init__(self, opener: Opener, slot: int, is_shared: bool = False) -> None:
        #: ``is_shared`` says that a write into it would show in another array too.
        self.tracer, self.slot, self.is_shared = opener, slot, is_shared
        self.shape, self.dtype, _ = opener._types[slot]
        self.ndim, self.size, self.itemsize = len(self.shape), self._blank.size, self.dtype.itemsize

    @property
    def _blank(self) -> Array:
        """Zeros of this shape and dtype in no memory, on which NumPy works out a result's."""
        return np.broadcast_to(np.zeros((), self.dtype), self.shape)

    def __len__(self) -> int:
        return len(self._blank)

    def __bool__(self) -> bool:
        raise TypeError("a placeholder has no values")

    def __array__(self, *args: Any, **options: Any) -> Array:
        raise TypeError("a placeholder has no values")

    def __array_ufunc__(self, ufunc: Any, method: str, *operands: Any) -> Any:
        is_call = method == "__call__"
        return getattr(self.tracer, ufunc.__name__)(*operands) if is_call else NotImplemented

    # Element by element

    def astype(self, dtype: Any, copy: bool = True) -> "Symbol":
        if self.dtype == dtype and not copy:
            return self
        return self.tracer.line(FORMULAS["astype"], [self], [self.dtype], dtype)

    def clip(self, low: Any, high: Any) -> "Symbol":
        return self.tracer.minimum(self.tracer.maximum(self, low), high)

    def _operator(self, name: str, *other: Any) -> "Symbol":
        if name == "power" and type(other[0]) is int and other[0] == 2:
            return self.tracer.square(self)
        return getattr(self.tracer, name)(self, *other)

    def _reflected(self, name: str, other: Any) -> "Symbol":
        return getattr(self.tracer, name)(other, self)

    def _in_place(self, name: str, other: Any) -> "Symbol":
        y = self._operator(name, other)
        if self.is_shared or y.shape != self.shape:
            raise TypeError("a slot is filled only once")
        self.slot = y.astype(self.dtype, copy=False).slot
        return self

    # Not element by element: each of these is a step between kernels

    def _method(self, name: str, *args: Any, **options: Any) -> "Symbol":
        function = getattr(np.ndarray, name)
        y = np.asarray(function(self._blank, *args, **options))
        return self.tracer.step(Method(name, args, options), [self], y.shape, y.dtype)

    def _view(self, name: str, *args: Any) -> "Symbol":
        y = self._method(name, *args)
        self.is_shared = y.is_shared = True
        return y

    @property
    def T(self) -> "Symbol":
        return self._view("transpose")

    def dot(self, other: "Symbol") -> "Symbol":
        (rows, _), (_, columns) = self.shape, other.shape
        dtype = np.result_type(self.dtype, other.dtype)
        return self.tracer.step(Method("dot", (), {}), [self, other], (rows, columns), dtype)


class Method(FunctionNode, kind="other"):
    """A method of the first input, called with the other inputs and then the settings."""

    def __init__(self, name: str, args: tuple[Any, ...], options: dict[str, Any]) -> None:
        self.name, self.args, self.options = name, args, options

    @property
    def label(self) -> str:
        return self.name.strip("_")

    def forward(self, inputs: Arrays) -> Arrays:
        return (getattr(inputs[0], self.name)(*inputs[1:], *self.args, **self.options),)


for _pair in OPERATORS.split():
    _sign, _name = _pair.split(":")
    setattr(Symbol, f"__{_sign}__", partialmethod(Symbol._operator, _name))
    setattr(Symbol, f"__r{_sign}__", partialmethod(Symbol._reflected, _name))
    setattr(Symbol, f"__i{_sign}__", partialmethod(Symbol._in_place, _name))
for _sign, _name in ("neg", "negative"), ("abs", "absolute"), ("invert", "invert"):
    setattr(Symbol, f"__{_sign}__", partialmethod(Symbol._operator, _name))
for _name in "sum", "max":
    setattr(Symbol, _name, partialmethod(Symbol._method, _name))
for _name in "__getitem__", "reshape", "squeeze", "swapaxes", "transpose":
    setattr(Symbol, _name, partialmethod(Symbol._view, _name))
