"""The checkpoint file: a zip archive of NumPy arrays, as ``np.load`` reads it."""

import json
import zipfile
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.lib import format as npy

from minichain.link.saving import Order
from minichain.serializers.archive import Archive, open_archive
from minichain.serializers.files import File, collect, loading, matcher, reading, writing
from minichain.serializers.protocol import (
    CheckpointError,
    Deserializer,
    Entry,
    Serializer,
    to_numpy,
)

FORMAT_VERSION = 2
_VERSION_KEY = "__minichain__/version"
_UNSET_KEY = "__minichain__/unset"
_ORDER_KEY = "__minichain__/order"


def save_npz(file: File, obj: Any, compression: bool = True) -> None:
    """Save a link, an optimizer, an iterator, a trainer or a dict of arrays.

    A path holds either its old contents or the whole checkpoint, even after a crash.
    A read-only file is not replaced.

    A killed process can leave a hidden ``.tmp*`` file beside the path, which is safe to delete.

    Args:
        file: A path, to which nothing is appended, or an open binary file.
        obj: What to save. It may be on any device.
        compression: Whether to compress.

    >>> import io
    >>> file, copy = io.BytesIO(), L.Linear(None, 1)
    >>> minichain.serializers.save_npz(file, L.Linear(2, 1, initialW=7))
    >>> minichain.serializers.load_npz(file, copy)
    >>> copy.W
    variable W([[7., 7.]])
    """
    if isinstance(obj, Mapping):
        values = dict(obj)
    else:
        saver = collect(obj, Serializer())
        values = saver.target | {_ORDER_KEY: json.dumps(saver.orders)}
    arrays = {key: to_numpy(key, value) for key, value in values.items() if value is not None}
    arrays[_VERSION_KEY] = np.asarray(FORMAT_VERSION)
    arrays[_UNSET_KEY] = np.array([key for key in values if key not in arrays], str)
    method = zipfile.ZIP_DEFLATED if compression else zipfile.ZIP_STORED
    with writing(file) as stream, zipfile.ZipFile(stream, "w", method) as archive:
        for key, array in arrays.items():
            with archive.open(f"{key}.npy", "w", force_zip64=True) as member:
                npy.write_array(member, array, allow_pickle=False)


def load_npz(
    file: File, obj: Any, path: str = "", strict: bool = True, ignore_names: Any = None
) -> None:
    """Load a checkpoint into ``obj``: all of it, or on an error none of it.

    Arrays take the dtype and device of those they replace. Nothing is ever unpickled.

    Even with ``strict=False``, it is an error if the file has nothing for ``obj``. So is a file
    from before a lazy layer's first call, if that layer now has weights.

    Args:
        file: A path or an open binary file.
        obj: What to load into. Its lazy shapes are taken from the file.
        path: Load only the entries below this prefix, such as ``"predictor/"``.
        strict: Refuse a file with missing or left-over entries.
        ignore_names: Entries to skip: a key, a function of the key, or a list of those.

    Raises:
        CheckpointError: The file is damaged, foreign or does not fit, or an entry whose size
            ``obj`` leaves open is over 16 MB plus 100 times the file's size.
    """
    with loading(file, obj), open_archive(file) as archive:
        entries, orders = _values(archive), _orders(archive)
        Deserializer(entries, path, strict, matcher(ignore_names), orders).load(obj)


def _values(archive: Archive) -> dict[str, Entry | None]:
    """List what the objects saved. None stands for a value that was not set."""
    entries = archive.entries
    version = archive.read(_VERSION_KEY, (), "iu").item() if _VERSION_KEY in entries else 1
    if not 1 <= version <= FORMAT_VERSION:
        raise CheckpointError(
            f"it has format version {version}, and this minichain reads 1 to {FORMAT_VERSION}"
        )
    unset = archive.read(_UNSET_KEY, (None,), "U").tolist() if _UNSET_KEY in entries else ()
    ours = _VERSION_KEY, _UNSET_KEY, _ORDER_KEY
    return dict.fromkeys(unset) | {key: entries[key] for key in entries if key not in ours}


@reading(f"its {_ORDER_KEY!r} is damaged")
def _orders(archive: Archive) -> dict[str, Order]:
    """Read how each list's links are numbered. Chainer's files and version 1 do not say."""
    stored = json.loads(archive.text(_ORDER_KEY)) if _ORDER_KEY in archive.entries else {}
    orders = {path: Order(*lists) for path, lists in stored.items()}
    for path, (keys, filled) in orders.items():
        if sorted(keys) != sorted(map(str, range(len(keys)))) or set(filled) - set(keys):
            raise ValueError(f"the links of {path!r} are not numbered once each")
    return orders
