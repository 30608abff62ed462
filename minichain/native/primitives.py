"""The closed set of primitives, to which every operation is lowered.

A primitive computes one array in C order, and never changes it. It reads others through views.
All of its ``views`` have one shape, which is that of its loop. So ``sum(x * w, axis=0)`` is

    product = Map(multiply, (view of x, view of w))
    Reduce("sum", view of product, target)      # the target has the stride 0 on axis 0
"""

import itertools
import math
from typing import Any

import numpy as np

from minichain.backend.arrays import Array, Shape
from minichain.native.formulas import C_TYPES, Formula
from minichain.native.views import View

_serials = itertools.count()


class NotLowered(BaseException):
    """A forward does what no primitive can. The message completes "it ...".

    It is no Exception, or a forward might catch it and go on in a way that it never really does.
    """


def require_c_type(dtype: Any) -> None:
    if dtype not in C_TYPES:
        raise NotLowered(f"computes with {dtype}")


class Primitive:
    #: What it reads, element by element.
    operands: tuple[Any, ...] = ()
    #: What it reads at other places.
    sources: tuple["Primitive", ...] = ()
    #: The array whose values it starts with.
    base: "Primitive | None" = None
    #: The name of the step that it came from.
    label = ""

    def __init__(self, shape: Shape, dtype: Any) -> None:
        self.shape, self.size, self.dtype = shape, math.prod(shape), np.dtype(dtype)
        #: It is higher than that of all that it reads.
        self.serial = next(_serials)
        #: Where each turn of its loop writes. The view has no array, which would be a cycle.
        self.target = View.of(self)._replace(array=None)
        require_c_type(self.dtype)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def views(self) -> list[View]:
        return [x for x in self.operands if isinstance(x, View)]

    @property
    def reads(self) -> list["Primitive"]:
        return [*(x.array for x in self.views), *self.sources, *filter(None, [self.base])]


class Given(Primitive):
    """The array in a slot of the program."""

    def __init__(self, shape: Shape, dtype: Any, slot: int) -> None:
        super().__init__(shape, dtype)
        self.slot = slot


class Constant(Primitive):
    """An array that is known already. A view's offset counts from its first element."""

    def __init__(self, values: Array) -> None:
        super().__init__(values.shape, values.dtype)
        self.values = values


class Blank(Primitive):
    """Memory with no values yet."""


class Map(Primitive):
    """A formula, for each element. An operand is a view or a NumPy scalar."""

    def __init__(self, shape: Shape, dtype: Any, formula: Formula, operands: Any) -> None:
        super().__init__(shape, dtype)
        self.formula, self.operands = formula, tuple(operands)


class Reduce(Primitive):
    """The "sum", "max" or "min" over some axes, which stay with length 1."""

    def __init__(self, how: str, x: View, axes: Shape) -> None:
        super().__init__(tuple(1 if i in axes else n for i, n in enumerate(x.shape)), x.dtype)
        self.how, self.axes, self.operands = how, axes, (x,)
        self.target = self.target.broadcast(x.shape)


class Gather(Primitive):
    """Each element of ``place``, but read as many elements further on as ``shifts`` says."""

    def __init__(self, place: View, shifts: View) -> None:
        super().__init__(place.shape, place.dtype)
        self.place, self.operands, self.sources = place, (shifts,), (place.array,)


class Scatter(Primitive):
    """The array of ``place``, with values written or added there. Shifts are as for Gather."""

    def __init__(self, place: View, adds: bool, values: Any, *shifts: View) -> None:
        super().__init__(place.array.shape, place.dtype)
        self.base, self.target = place.array, place._replace(array=None)
        self.adds, self.operands = adds, (values, *shifts)


class Product(Primitive):
    """The sum of ``a * b`` over some axes, as in a matrix product. It may be added to a place."""

    def __init__(self, a: View, b: View, axes: Shape, place: View | None = None) -> None:
        kept = tuple(1 if i in axes else n for i, n in enumerate(a.shape))
        super().__init__(kept if place is None else place.array.shape, a.dtype)
        self.axes, self.operands, self.base = axes, (a, b), place and place.array
        self.target = (place or self.target)._replace(array=None).broadcast(a.shape)


class Check(Primitive):
    """Gives up if any element is true. NumPy then does the work, or raises the error."""

    def __init__(self, wrong: View) -> None:
        super().__init__((0,), bool)
        self.operands, self.target = (wrong,), wrong._replace(array=None)


def needed_by(ends: list[Primitive], newer_than: int = -1) -> list[Primitive]:
    """Return these and all that they read, in an order in which they can be computed."""
    found, stack = dict[int, Primitive](), list(ends)
    while stack:
        if (primitive := stack.pop()).serial not in found and primitive.serial > newer_than:
            found[primitive.serial] = primitive
            stack += primitive.reads
    return [found[serial] for serial in sorted(found)]


def latest_serial() -> int:
    return next(_serials)
