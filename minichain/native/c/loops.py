"""One fused loop as a C function, in plain scalar code that the compiler can vectorise."""

import itertools
import math
from collections.abc import Collection
from typing import Any

import numpy as np

from minichain.backend.reduce import SHORT_SUM
from minichain.native.arena import aligned
from minichain.native.c.writer import Function, index, shifted, stored_type
from minichain.native.formulas import C_TYPES, FORMULAS, literal
from minichain.native.loops import Loop
from minichain.native.operations import COPY
from minichain.native.primitives import Check, Gather, Map, Primitive, Reduce, Scatter
from minichain.native.views import View

# The running totals of this many neighbouring results are kept at a time.
_WIDEST = 256
# Beyond this, minichain.h would lose digits in taking the multiples of pi out of an angle.
_LARGEST_ANGLE = 1e6


def loop_function(loop: Loop, stored: Collection[Primitive]) -> Function:
    return _Printer(loop, stored).function


class _Printer:
    def __init__(self, loop: Loop, stored: Collection[Primitive]) -> None:
        self.function, self._primitives, self._stored = Function("loop"), loop.primitives, stored
        self._shape = shape = loop.shape
        self._counters = [*"ijklmn"[: len(shape)], *(f"i{n}" for n in range(6, len(shape)))]
        self._reductions = [p for p in loop.primitives if isinstance(p, Reduce)]
        if self._reductions:
            self._reduce()
        else:
            with self.function.nest([*zip(self._counters, shape, strict=True)]):
                self._body()

    def _strides(self, view: View) -> tuple[int, ...]:
        in_loop = view.reshaped(self._shape)
        assert in_loop is not None  # the loop was cut wherever a view jumps
        return in_loop.strides

    def _element(self, view: View, is_output: bool = False, shift: str = "") -> str:
        place = index(self._counters, self._strides(view))
        place = f"{place} + {shift}".removeprefix("0 + ") if shift else place
        return f"{self.function.pointer(view, is_output)}[{place}]"

    def _output(self, primitive: Primitive, shift: str = "") -> str:
        return self._element(primitive.target._replace(array=primitive), True, shift)

    # One turn of the loop

    def _body(self) -> None:
        line, names, numbers = self.function.line, dict[Any, str](), itertools.count()
        if any(isinstance(p, Map) and "frexp" in p.formula.expression for p in self._primitives):
            line("int exponent;")

        def define(key: Any, dtype: Any, expression: str) -> str:
            names[key] = f"r{next(numbers)}"
            line(f"{C_TYPES[dtype]} {names[key]} = {expression};")
            return names[key]

        def value(x: Any) -> str:
            if not isinstance(x, View):
                return _literal(x)
            return names.get(x.array) or names.get(x) or define(x, x.dtype, self._element(x))

        for p in self._primitives:
            operands = [*map(value, p.operands)]
            if isinstance(p, Map) and p.formula is COPY and p.operands[0].dtype == p.dtype:
                names[p] = operands[0]
            elif isinstance(p, Map):
                if beyond := _beyond_c(p, operands[0]):
                    self._check(beyond)
                define(p, p.dtype, p.formula.written_for(operands, C_TYPES[p.dtype]))
            elif isinstance(p, Gather):
                define(p, p.dtype, self._element(p.place, shift=operands[0]))
            elif isinstance(p, Scatter):
                line(f"{self._output(p, *operands[1:])} {'+' * p.adds}= {operands[0]};")
            elif isinstance(p, Check):
                self._check(operands[0])
            elif isinstance(p, Reduce):
                line(self._accumulation(p, self._total(p), operands[0]))
            if p in names and p in self._stored:
                line(f"{self._output(p)} = {names[p]};")

    def _check(self, wrong: str) -> None:
        self.function.checks = True
        self.function.line(f"failed |= {wrong};")

    # Sums and maxima

    def _reduce(self) -> None:
        """Keep several running totals side by side, so that one instruction can add to them all.

        They belong to neighbouring results, or if the innermost axis is summed, to one result.
        """
        f, strides = self.function, self._strides(self._reductions[0].target)
        *outer, (counter, length, stride) = zip(self._counters, self._shape, strides, strict=True)
        kept = [(name, n) for name, n, s in outer if s]
        summed = [(name, n) for name, n, s in outer if not s]
        self._width = width = min(length, _WIDEST) if stride else _lanes(length, bool(summed))
        self._terms = math.prod(n for _, n in summed) * (1 if stride else -(-length // width))

        def in_blocks(each: Any) -> None:
            whole, spare = divmod(length, width)
            if width == 1 or length == width:
                self._counters[-1] = counter if width == 1 else "lane"
                with f.nest([(counter, length)] * (width == 1)):
                    return each(width)
            self._counters[-1] = f"{counter} + lane"
            with f.loop(counter, whole * width, width):
                each(width)
            if spare:
                with f.block(""):
                    f.line(f"const long {counter} = {whole * width};")
                    each(spare)

        def add_up(count: int) -> None:
            with f.nest([("lane", count)] * (width > 1)):
                self._body()

        def neighbours(count: int) -> None:
            self._start()
            with f.nest(summed):
                add_up(count)
            with f.loop("lane", count):
                for p in self._reductions:
                    f.line(f"{self._output(p)} = {self._final(p)};")

        with f.nest(kept):
            if stride:
                return in_blocks(neighbours)
            self._start()
            with f.nest(summed):
                in_blocks(add_up)
            for p in self._reductions:
                self._join_lanes(p)

    def _total(self, p: Reduce, name: str = "") -> str:
        return f"{name or p.how}{self._reductions.index(p)}" + "[lane]" * (self._width > 1)

    def _is_long(self, p: Reduce) -> bool:
        """Whether a sum needs more digits than its dtype has: see backend/reduce.py."""
        return p.how == "sum" and p.dtype.kind == "f" and self._terms > SHORT_SUM

    def _keeps_losses(self, p: Reduce) -> bool:
        return self._is_long(p) and p.dtype == np.float64  # nothing is wider

    def _start(self) -> None:
        f, offset = self.function, 0
        for p in self._reductions:
            dtype, first = np.dtype(float) if self._is_long(p) else p.dtype, _literal(_neutral(p))
            for total in [self._total(p), *[self._total(p, "lost")] * self._keeps_losses(p)]:
                if self._width == 1:
                    f.line(f"{C_TYPES[dtype]} {total} = {first};")
                    continue
                # Not a local array: with AVX, gcc 12 can misalign the stack under one, and crash.
                place = shifted("scratch", str(offset))
                f.line(f"{stored_type(dtype)} *{total.removesuffix('[lane]')} = {place};")
                f.line(f"for (long lane = 0; lane < {self._width}; lane++) {total} = {first};")
                f.scratch = offset = offset + aligned(self._width * dtype.itemsize)

    def _accumulation(self, p: Reduce, total: str, term: str) -> str:
        if self._keeps_losses(p):
            return f"add_exactly(&{total}, &{self._total(p, 'lost')}, {term});"
        return _combination(p, total, term)

    def _final(self, p: Reduce) -> str:
        total = self._total(p)
        return f"with_loss({total}, {self._total(p, 'lost')})" if self._keeps_losses(p) else total

    def _join_lanes(self, p: Reduce) -> None:
        f, result = self.function, self._final(p)
        if self._width > 1:
            result = f"whole{self._reductions.index(p)}"
            is_sum = p.how == "sum" and p.dtype.kind == "f"
            f.line(
                f"{'double' if is_sum else C_TYPES[p.dtype]} {result} = {_literal(_neutral(p))};"
            )
            with f.loop("lane", self._width):
                f.line(_combination(p, result, self._final(p)))
        f.line(f"{self._output(p)} = {result};")


def _literal(number: Any) -> str:
    if np.isfinite(number):
        return literal(number)
    name = "NAN" if number != number else "INFINITY" if number > 0 else "(-INFINITY)"
    return name if number.dtype == np.float32 else f"(double){name}"


def _lanes(length: int, has_more_rows: bool) -> int:
    """Return how many running totals a sum along a row gets. Each must be joined at the end."""
    if has_more_rows and length <= _WIDEST:
        return length
    return 1 if length < 24 else 8 if length <= _WIDEST else 32


def _combination(p: Reduce, total: str, term: str) -> str:
    if p.how == "sum":
        return f"{total} {'|' if p.dtype.kind == 'b' else '+'}= {term};"
    return f"{total} = {FORMULAS[p.how + 'imum'].written_for([term, total], '')};"


def _neutral(p: Reduce) -> Any:
    if p.how == "sum" or p.dtype.kind == "b":
        return p.dtype.type(p.how == "min")
    limits = np.iinfo(p.dtype) if p.dtype.kind != "f" else None
    low, high = (limits.min, limits.max) if limits else (-math.inf, math.inf)
    return p.dtype.type(low if p.how == "max" else high)


def _beyond_c(p: Map, a: str) -> str | None:
    """Return the condition on which C would not give NumPy's result, if there is one."""
    if p.formula.name in ("sin", "cos"):
        return f"(fabs({a}) > {literal(p.dtype.type(_LARGEST_ANGLE))}) & (fabs({a}) < INFINITY)"
    if p.formula is COPY and p.operands[0].dtype.kind == "f" and p.dtype.kind in "iu":
        limits = np.iinfo(p.dtype)
        return f"!(({a} > {limits.min - 1.0}) & ({a} < {limits.max + 1.0}))"
    return None
