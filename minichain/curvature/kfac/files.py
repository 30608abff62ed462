"""K-FAC's factors in a file: a checkpoint, as ``save_npz`` writes, with these entries.

``factors_version``
    2. Version 1 has no ``names`` and no ``values``.
``operator``, ``shapes``
    "KFAC" or "EKFAC", and the params' shapes as JSON.
``names``, ``values``
    The params' names as JSON, and 32 entries of each, to tell apart those of one shape.
``loss``, ``gradient``
    The loss and its gradient when the factors were computed.
``0/left``, ``0/right``, ``1/left``, ...
    For K-FAC, each parameter's factors. Its block maps an array V of its shape to
    ``left @ V @ right``. The first axis is the group. A diagonal factor is stored as its diagonal.
``0/left``, ``0/right``, ``0/values``, ...
    For EKFAC, each factor's eigenvectors as columns (unless they form the identity), and the
    eigenvalues.

Each factor's shape is checked against its parameter before it is read.
"""

import json
import math
from collections import defaultdict
from typing import Any

import numpy as np

from minichain.backend.arrays import Array, Shape, peek
from minichain.backend.device import to_cpu
from minichain.core.variable import Variable
from minichain.curvature.kfac.kronecker import BlockDiagonal, Kronecker, is_finite
from minichain.curvature.layout import FlatLayout
from minichain.serializers.protocol import (
    AbstractSerializer,
    CheckpointError,
    Deserializer,
    Serializer,
)

FORMAT_VERSION = 2
_SAMPLES = 32


def serialize_factors(
    serializer: AbstractSerializer, matrix: BlockDiagonal, loss: float, gradient: Array
) -> tuple[BlockDiagonal, float, Array]:
    """Save these three and return them, or return the loaded ones."""
    layout, kind = matrix.layout, type(matrix.blocks[0])
    name, fits = ("KFAC", _fits_kronecker) if kind is Kronecker else ("EKFAC", _fits_eigen)
    shapes = json.dumps([x.shape for x in layout.variables])
    version = serializer.rebind("factors_version", FORMAT_VERSION)
    if version not in range(1, FORMAT_VERSION + 1):
        raise CheckpointError(
            f"its factors_version is {version}, and this minichain reads 1 to {FORMAT_VERSION}"
        )
    for key, expected in ("operator", name), ("shapes", shapes):
        if (found := serializer.rebind(key, expected)) != expected:
            raise CheckpointError(f"its {key} is {found!s:.150}, but {expected:.150} is needed")
    if version > 1:
        _serialize_owners(serializer, layout)

    def array(key: str, value: Array, shape: Any = None) -> Array:
        value = serializer.rebind(key, value, shape, layout.dtype)
        return None if value is None else layout.device.send(value)

    def block(i: int) -> Any:
        keys = [f"{i}/{field}" for field in kind._fields]
        if not isinstance(serializer, Deserializer):
            return kind(*map(array, keys, matrix.blocks[i]))
        claimed = [*map(serializer.shape_of, keys)]
        if fits(layout.variables[i].shape, *claimed):
            found = kind(*map(array, keys, [None] * len(keys), claimed))
            if is_finite(found):
                return found
        raise CheckpointError(f"its factors for {layout.names[i]} are damaged")

    blocks = [*map(block, range(len(matrix.blocks)))]
    gradient = array("gradient", gradient, (layout.size,))
    if not isinstance(serializer, Serializer):  # saving keeps the eigenvectors already found
        matrix = BlockDiagonal(layout, blocks)
    return matrix, serializer.rebind("loss", loss), gradient


def _fits_kronecker(param: Shape, *shapes: Any) -> bool:
    """Whether arrays of these shapes make a block for a parameter of that shape."""
    if not all(x and len(x) in (2, 3) and x[1] == x[-1] for x in shapes):
        return False
    left, right = shapes
    is_dense = 3 in (len(left), len(right))
    return left[0] == right[0] and _is_cut(param, is_dense, left[0], left[1], right[1])


def _fits_eigen(param: Shape, *shapes: Any) -> bool:
    left, right, values = shapes
    if not values or len(values) != 3:
        return False
    pairs = zip((left, right), values[1:], strict=True)
    are_square = all(x in (None, (values[0], n, n)) for x, n in pairs)
    return are_square and _is_cut(param, (left, right) != (None, None), *values)


def _is_cut(param: Shape, is_dense: bool, groups: int, rows: int, columns: int) -> bool:
    """A layer's V has the parameter's rows. That bounds the size of its factors."""
    is_whole = groups * rows * columns == math.prod(param)
    return is_whole and (not is_dense or (groups * rows,) == param[:1])


# Parameters of one shape are told apart by their names, or else by some of their values.


def _serialize_owners(serializer: AbstractSerializer, layout: FlatLayout) -> None:
    """Save what tells the params apart, or raise unless the saved ones are these, in order."""
    pairs = zip(layout.names, layout.variables, strict=True)
    names = [path if path.startswith("/") else str(x.name) for path, x in pairs]
    values = np.array([_samples(x) for x in layout.variables])
    saved_names = json.loads(serializer.rebind("names", json.dumps(names)))
    saved_values = serializer.rebind("values", values)
    if not isinstance(serializer, Deserializer):
        return
    if len(saved_names) != len(names) or saved_values is None:
        raise CheckpointError("its list of params is damaged")
    alike, known = defaultdict(list), set()
    for i, x in enumerate(layout.variables):
        if x.size:
            alike[x.shape].append(i)
    twins = []
    for group in alike.values():
        group_names = [names[i] for i in group]
        same = np.array([_matches(values[i], saved_values[group]) for i in group])
        for place, i in enumerate(group):
            is_named = names[i] == saved_names[i] and group_names.count(names[i]) == 1
            is_own, is_anothers = same[place, place], same[place].sum() > same[place, place]
            if is_anothers and not is_own and same[:, place].any():
                raise _refusal(layout, i, "were saved for another of these params")
            if len(group) == 1 or is_named or (is_own and not is_anothers):
                known.add(i)
            elif is_own:
                twins.append(i)
            else:
                raise _refusal(layout, i, "were saved under another name, or for other values")
    # Equal values, as in biases that are still zero, are placed by the weight before each.
    for i in twins:
        if i - 1 not in known:
            raise _refusal(layout, i, "cannot be told from those for an equal parameter")


def _samples(x: Variable) -> np.ndarray:
    if not x.size:
        return np.zeros(_SAMPLES)
    places = np.arange(_SAMPLES) * 1_000_003 % x.size  # a prime, to reach all rows and columns
    return to_cpu(peek(x).ravel()[x.xp.asarray(places)]).astype(np.float64)


def _matches(values: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Compare with each row, allowing for a conversion to float16."""
    return abs(rows - values).max(axis=1) <= 2e-3 * abs(values).max()


def _refusal(layout: FlatLayout, i: int, why: str) -> CheckpointError:
    return CheckpointError(
        f"its factors for {layout.names[i]} {why}. Pass params as when they were saved: the "
        "Link, or a list in the same order and with the same values."
    )
