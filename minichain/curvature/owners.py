"""Telling that saved factors are loaded onto the parameters that they were made for.

Parameters of one shape are told apart by their names, or else by some of their values.
"""

import json
from collections import defaultdict

import numpy as np

from minichain.backend.arrays import peek
from minichain.backend.device import to_cpu
from minichain.core.variable import Variable
from minichain.curvature.layout import Layout
from minichain.serializers.protocol import AbstractSerializer, CheckpointError, Deserializer

_SAMPLES = 32


def serialize_owners(serializer: AbstractSerializer, layout: Layout) -> None:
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


def _refusal(layout: Layout, i: int, why: str) -> CheckpointError:
    return CheckpointError(
        f"its factors for {layout.names[i]} {why}. Pass params as when they were saved: the "
        "Link, or a list in the same order and with the same values."
    )
