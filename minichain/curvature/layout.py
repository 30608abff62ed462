"""How a list of Variables lies in one flat vector."""

from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np

from minichain.backend.arrays import Array, describe, get_array_module, peek
from minichain.core.variable import Variable
from minichain.link import Link

Params: TypeAlias = Link | Variable | Iterable[Variable]


class FlatLayout:
    """The Variables one after another, each in C order."""

    def __init__(self, params: Params) -> None:
        named = _distinct_variables(params)
        self._link = params if isinstance(params, Link) else None
        self.names, self.variables = [name for name, _ in named], [x for _, x in named]
        self.places: list[tuple[slice, tuple[int, ...], Any]] = []
        self.size = 0
        for x in self.variables:
            self.places.append((slice(self.size, self.size + x.size), x.shape, x.dtype))
            self.size += x.size
        if not self.size:
            raise ValueError("params is empty: there is nothing to differentiate by")
        self.device, self.xp = self.variables[0].device, get_array_module(*self.variables)
        if self.xp is not np and any(x.device != self.device for x in self.variables):
            raise ValueError("params are on several devices. Move them together with to_device.")
        dtypes = {x.dtype for x in self.variables}
        #: That of flat vectors. Sums over batches would overflow float16.
        self.dtype = np.result_type(np.float32, *dtypes)
        #: The rounding error of the least precise Variable.
        self.eps = max(float(np.finfo(dtype).eps) for dtype in dtypes)

    def renewed(self) -> "FlatLayout":
        """Lay them out again: a Link may have other params now, or another dtype or device."""
        return FlatLayout(self.variables if self._link is None else self._link)

    def split(self, vector: Array) -> list[Array]:
        """Cut a vector into arrays with the Variables' shapes and dtypes."""
        return [
            vector[place].reshape(shape).astype(dtype, copy=False)
            for place, shape, dtype in self.places
        ]

    def flatten(self, arrays: Iterable[Array | Variable | None]) -> Array:
        """Join a user's arrays or Variables into a new vector."""
        parts = [x.array if isinstance(x, Variable) else x for x in arrays]
        parts = [None if x is None else self.xp.asarray(x) for x in parts]
        if len(parts) != len(self.places):
            raise ValueError(f"flatten needs {len(self.places)} arrays, but got {len(parts)}")
        for i, (part, (_, shape, _)) in enumerate(zip(parts, self.places, strict=True)):
            if part is not None and part.shape != shape:
                raise ValueError(f"array {i} must have shape {shape}, but has {part.shape}")
        floats = [x.dtype for x in parts if x is not None and x.dtype.kind in "fc"]
        return self.join(parts, np.result_type(self.dtype, *floats))

    def unflatten(self, v: Any) -> list[Array]:
        """Cut a user's vector into new arrays, on the Variables' device."""
        return self.split(self.device.send(self.checked(v, "the vector")).copy())

    def added(self, total: Array | None, weight: float, parts: Sequence[Array]) -> Array:
        """Return ``total + weight * parts`` as a flat vector."""
        addend = self.join(parts)
        if weight != 1:
            addend *= weight
        if total is not None:
            addend += total
        return addend

    def join(self, arrays: Sequence[Array], dtype: Any = None) -> Array:
        """Copy an array for each Variable into a new vector. None stands for zeros."""
        parts = [
            self.xp.zeros(place.stop - place.start, self.dtype) if array is None else array.ravel()
            for (place, _, _), array in zip(self.places, arrays, strict=True)
        ]
        return self.xp.concatenate(parts).astype(dtype or self.dtype, copy=False)

    def point(self) -> Array:
        """Return the Variables' values as a new vector."""
        return self.join([peek(x) for x in self.variables])

    def checked(self, v: Any, name: str, columns: bool = False) -> Array:
        """Return a user's vector as an array of floats. With ``columns``, a matrix will do."""
        return checked_vector(v, name, self.size, self.dtype, "number in params", columns)


def checked_vector(v: Any, name: str, size: int, dtype: Any, each: str, columns: bool) -> Array:
    if isinstance(v, Variable):
        raise TypeError(
            f"{name} must be an array: pass the Variable's .array. "
            "For a product that can be differentiated, use minichain.hvp."
        )
    if isinstance(v, list | tuple) and any(getattr(part, "ndim", 0) for part in v):
        raise TypeError(f"{name} must be one flat array. Join its parts with flatten().")
    if get_array_module(v) is np:
        v = np.asarray(v)
    if v.dtype.kind not in "fiub":
        raise TypeError(f"{name} must hold real numbers, not {v.dtype}")
    if v.shape[:1] != (size,) or v.ndim > 1 + columns:
        shapes = f"({size},) or ({size}, k)" if columns else f"({size},)"
        raise ValueError(
            f"{name} must have shape {shapes}, one entry for each {each}, but has shape {v.shape}"
        )
    if v.dtype.kind != "f" or v.dtype.itemsize < dtype.itemsize:
        return v.astype(dtype)
    return v


def _distinct_variables(params: Params) -> list[tuple[str, Variable]]:
    named: list[tuple[str, Any]]
    if isinstance(params, Link):
        named = list(params.namedparams())
    else:
        given = [params] if isinstance(params, Variable) or not np.iterable(params) else params
        named = [(f"params[{i}]", x) for i, x in enumerate(given)]
    for name, x in named:
        if not isinstance(x, Variable):
            raise TypeError(
                f"params must be a Link or a sequence of Variables, but holds a {type(x).__name__}"
            )
        if peek(x) is None:
            raise ValueError(
                f"{name} is uninitialized: it has no array yet. Run the model forward once first."
            )
        if x.dtype.kind != "f":
            raise TypeError(f"Only floats can be differentiated, and {name} is {describe(x)}")
        if not x.requires_grad:
            raise ValueError(f"{name} is a constant: it has requires_grad=False")
    # A tied weight that is listed twice is still one set of numbers.
    distinct: dict[int, tuple[str, Variable]] = {}
    for name, x in named:
        distinct.setdefault(id(x), (name, x))
    return list(distinct.values())
