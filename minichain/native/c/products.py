"""One Product as a C function.

A processor multiplies much faster than it loads. So the result is computed a *tile* at a time:
as many running sums as there are vector registers. Each number that is loaded then serves a whole
row or column of the tile. There are two ways to fill a vector:

- *across* the columns of the result, with one number of a for all of them;
- *along* the terms of a sum, whose lanes are added up at the end.
"""

import itertools
import math
from typing import NamedTuple

from minichain.native.c.compiler import Processor
from minichain.native.c.writer import Function, index, shifted
from minichain.native.formulas import C_TYPES
from minichain.native.primitives import Product
from minichain.native.views import View


class Axis(NamedTuple):
    """A loop of the product, with its strides in the two factors and in the result."""

    counter: str
    length: int
    a: int
    b: int
    y: int


_NONE = Axis("0", 1, 0, 0, 0)


def product_function(product: Product, processor: Processor) -> Function:
    a, b = product.views
    y = product.target._replace(array=product)
    plans = [_Plan(a, b, y, processor), _Plan(b, a, y, processor)]
    adds = product.base is not None
    ways = [(plan.cost_across(), plan.across) for plan in plans]
    ways += [] if adds else [(plans[0].cost_along(), plans[0].along)]
    return min(ways, key=lambda way: way[0])[1](adds)


def _even(length: int, most: int) -> int:
    """Return the size of the fewest equal parts, of at most ``most``, that cover a length."""
    return -(-length // -(-length // most))


class _Plan:
    """The axes of a product, sorted by who moves along them: a, b, both, or all but the result."""

    def __init__(self, a: View, b: View, y: View, processor: Processor) -> None:
        self._views, self._ctype = (a, b, y), C_TYPES[a.dtype]
        self._lanes = processor.vector_bytes // a.dtype.itemsize
        self._sums = processor.registers * 3 // 4  # the others hold what was loaded
        sorts: dict[str, list[Axis]] = {letter: [] for letter in "sijk"}
        for length, *strides in zip(a.shape, a.strides, b.strides, y.strides, strict=True):
            in_a, in_b, in_y = strides
            letter = "k" if not in_y else "i" if not in_b else "j" if not in_a else "s"
            axes = sorts[letter]
            if length > 1 and axes and list(axes[-1][2:]) == [length * s for s in strides]:
                axes[-1] = Axis(axes[-1].counter, axes[-1].length * length, *strides)
            elif length > 1:
                axes.append(Axis(f"{letter}{len(axes)}", length, *strides))
        self._stack, self._rows, self._columns, self._terms = sorts.values()
        self._row = max(self._rows, key=lambda axis: axis.length, default=_NONE)
        self._n_rows, self._n_columns, self._n_terms = (
            math.prod(axis.length for axis in sorts[letter]) for letter in "ijk"
        )

    def _place(self, field: str, axes: list[Axis], **counters: str) -> str:
        names = [counters.get(axis.counter, axis.counter) for axis in axes]
        return index(names, [getattr(axis, field) for axis in axes])

    def _start(self) -> tuple[Function, str, str, str]:
        f, (a, b, y) = Function("product"), self._views
        return f, f.pointer(a), f.pointer(b), f.pointer(y, is_output=True)

    @staticmethod
    def _loops(axes: list[Axis], *others: Axis) -> list[tuple[str, int]]:
        return [(axis.counter, axis.length) for axis in axes if axis not in others]

    # Across the columns

    @property
    def _column(self) -> Axis:
        return next((axis for axis in self._columns if axis.y == 1), _NONE)

    def cost_across(self) -> float:
        """Estimate the time, in multiplications of vectors."""
        column = self._column
        vectors = self._n_columns // column.length * -(-column.length // self._lanes)
        last, copying = self._terms[-1] if self._terms else _NONE, 0.0
        if (
            column.b != 1 and last.b == 1
        ):  # transposed a square at a time, whether it is full or not
            copying = 8 * math.ceil(last.length / self._lanes) * self._lanes / last.length
            copying *= 2 if last.length % self._lanes else 1
        elif column.b != 1:
            copying = 2 * self._lanes
        return vectors * self._n_terms * (self._n_rows + copying)

    def _tile(self) -> tuple[int, int]:
        """Choose the rows and the vectors of a tile."""
        n_rows, n_vectors = self._row.length, -(-self._column.length // self._lanes)

        def cost(tile: tuple[int, int]) -> float:
            rows, vectors = tile
            # Fewer than 8 sums would wait for their own last steps, and fewer than 5 rows for
            # b's vectors to come from the second-level cache. Each load costs a little too.
            each = max(max(rows, 5) * vectors, 8) + (rows + vectors) / 2 + 1
            return each * -(-n_rows // rows) * -(-n_vectors // vectors)

        tiles = itertools.product(range(1, min(n_rows, 12) + 1), range(1, min(n_vectors, 8) + 1))
        return min((tile for tile in tiles if math.prod(tile) <= self._sums), key=cost)

    def across(self, adds: bool) -> Function:
        (f, a, b, y), row, column, T = self._start(), self._row, self._column, self._ctype
        (rows, vectors), moving = self._tile(), [*self._stack, *self._rows, *self._columns]
        width = vectors * self._lanes
        columns = [("j", column.length, width)] * (column.length > width)
        count = f"{column.length} - j" if columns else str(column.length)
        at = {column.counter: "j" if columns else "0", row.counter: "i + r"}
        tile, lane = f"EACH(r, {rows}) EACH(v, {vectors})", f"{self._lanes} * v"
        with f.nest([*self._loops([*self._stack, *self._columns], column), *columns]):
            if column.b != 1 or column.length % width or self._n_rows > 4 * rows:
                from_b = self._pack(f, b, width, count, at)
            else:
                from_b = shifted(b, self._place("b", moving + self._terms, **at))
            with f.nest([*self._loops(self._rows, row), ("top", row.length, rows)]):
                f.line(f"long i = last_tile_overlaps(top, {rows}, {row.length});")
                f.line(f"{T}s sum[{rows}][{vectors}];")
                f.line(f"{tile} sum[r][v] = ({T}s){{0}};")
                with f.nest(self._loops(self._terms)):
                    from_a = f"{a}[{self._place('a', moving + self._terms, **at)}]"
                    f.line(f"{tile} sum[r][v] += {from_a} * VECTOR({T}, {from_b} + {lane});")
                # A row that two tiles share must be added only once.
                once = "if (i + r >= top) " * (adds and row.length % rows != 0)
                left = f"{count} - {lane}" if column.length % width else self._lanes
                place = shifted(y, self._place("y", moving, **at))
                store = f"{'add' if adds else 'put'}_{T}({place} + {lane}, sum[r][v], {left});"
                f.line(f"{tile} {once}{store}")
        return f

    def _pack(self, f: Function, b: str, width: int, count: str, at: dict[str, str]) -> str:
        """Copy some of b's columns to a *panel*: aligned, with no gaps, and in whole vectors."""
        f.scratch = self._n_terms * width * self._views[0].dtype.itemsize
        *outer, last = terms = self._terms or [_NONE]
        in_panel = [
            axis._replace(b=width * math.prod(later.length for later in terms[n + 1 :]))
            for n, axis in enumerate(terms)
        ]
        f.line(f"{self._ctype} *panel = scratch;")
        with f.nest(self._loops(outer)):
            source = shifted(b, self._place("b", [*self._stack, *self._columns, *outer], **at))
            target = shifted("panel", self._place("b", in_panel[:-1]))
            sizes = f"{last.length}, {last.b}, {count}, {self._column.b}"
            f.line(f"pack_{self._ctype}({target}, {width}, {source}, {sizes});")
        return shifted("panel", self._place("b", in_panel))

    # Along the terms

    def cost_along(self) -> float:
        last = self._terms[-1] if self._terms else _NONE
        if (last.a, last.b) != (1, 1):
            return math.inf
        whole, spare = divmod(last.length, self._lanes)
        vectors = self._n_terms // last.length * (whole + 4 * bool(spare))
        return self._n_rows * self._n_columns * (1.5 * vectors + 16)

    def along(self, adds: bool) -> Function:
        (f, a, b, y), row, lanes, T = self._start(), self._row, self._lanes, self._ctype
        column = max(self._columns, key=lambda axis: axis.length, default=_NONE)
        rows = _even(row.length, 4)
        columns = _even(column.length, min(8, (self._sums - 4) // rows))
        moving, (*outer, last) = [*self._stack, *self._rows, *self._columns], self._terms
        at, tile = (
            {row.counter: "i + r", column.counter: "j + c"},
            f"EACH(r, {rows}) EACH(c, {columns})",
        )
        whole, spare = divmod(last.length, lanes)

        def add(counter: str, load: str) -> None:
            places = (
                self._place(x, moving + self._terms, **at, **{last.counter: counter}) for x in "ab"
            )
            loads = (load.format(f"{x} + {place}") for x, place in zip((a, b), places, strict=True))
            f.line(f"{tile} sum[r][c] += {' * '.join(loads)};")

        tiles = [("top", row.length, rows), ("left", column.length, columns)]
        with f.nest([*self._loops(moving, row, column), *tiles]):
            f.line(f"long i = last_tile_overlaps(top, {rows}, {row.length});")
            f.line(f"long j = last_tile_overlaps(left, {columns}, {column.length});")
            f.line(f"{T}s sum[{rows}][{columns}];")
            f.line(f"{tile} sum[r][c] = ({T}s){{0}};")
            with f.nest(self._loops(outer)):
                with f.loop("k", whole * lanes, lanes):
                    add("k", f"VECTOR({T}, {{}})")
                if spare:
                    add(str(whole * lanes), f"first_{T}s({{}}, {spare})")
            f.line(f"{tile} {y}[{self._place('y', moving, **at)}] = total_{T}(sum[r][c]);")
        return f
