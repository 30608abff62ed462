"""Reading an npz file without believing the sizes that it claims."""

import io
import math
import os
import re
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import numpy as np
from numpy.lib import format as npy

from minichain.backend.arrays import Array, Shape
from minichain.serializers.files import File, reading
from minichain.serializers.protocol import CheckpointError, Entry, fits

# Where the reader cannot know an entry's size, as for a text or a lazy layer's weights, it may
# be this many bytes, plus this many times the size of the whole file.
FREE_BYTES, MAX_INFLATION = 16_000_000, 100
_MAX_HEADER = 4096
# How the pickle of np.array(None) ends. Chainer saves that for a Parameter with no shape yet.
_PICKLED_NONE = re.compile(rb"\](q.|\x94)Na(t(q.|\x94))b\.\Z", re.DOTALL)


class Archive:
    """An open npz file. ``entries`` tells each array's shape and dtype, from its header alone."""

    def __init__(self, entries: dict[str, Entry | None]) -> None:
        self.entries = entries

    def read(self, key: str, shape: tuple[int | None, ...], kinds: str) -> Array:
        """Return an entry, if it has this shape and one of these dtype kinds, such as "iu".

        None in the shape is any length, up to the limit for entries of unknown size.
        """
        if (entry := self.entries.get(key)) is None:
            raise CheckpointError(f"it has no entry {key!r}")
        if not fits(entry.shape, shape):
            raise CheckpointError(f"its {key!r} has the shape {entry.shape}, but {shape} is needed")
        if entry.dtype.kind not in kinds:
            raise CheckpointError(f"its {key!r} has the wrong dtype, {entry.dtype.str}")
        entry.require_bounded(repr(key), shape)
        return entry.read()

    def text(self, key: str) -> str:
        """Return an entry that is one string."""
        return str(self.read(key, (), "U").item())


@contextmanager
def open_archive(file: File) -> Iterator[Archive]:
    """Open a path or a binary file. Damage is a CheckpointError, here or when an entry is read.

    >>> file = io.BytesIO()
    >>> np.savez_compressed(file, v=np.zeros(3))
    >>> with open_archive(file) as archive:
    ...     archive.entries["v"].shape, archive.read("v", (3,), "f")
    ((3,), array([0., 0., 0.]))
    """
    with ExitStack() as stack:
        if isinstance(file, str | os.PathLike):
            file = stack.enter_context(open(file, "rb"))
        with reading("it is not an npz file, or it is truncated"):
            file.seek(0, os.SEEK_END)
            limit = FREE_BYTES + MAX_INFLATION * file.tell()
            zipped = stack.enter_context(zipfile.ZipFile(file))
        yield Archive(_entries(zipped, limit))


@reading()
def _entries(zipped: zipfile.ZipFile, limit: int) -> dict[str, Entry | None]:
    entries: dict[str, Entry | None] = {}
    for info in zipped.infolist():
        key = info.filename.removesuffix(".npy")
        # No checksum covers the list of contents, where one false length hides the next entries.
        if key in entries or b"PK\1\2" in info.extra + info.comment:
            raise CheckpointError("it is damaged (in its list of contents)")
        if not info.is_dir():
            entries[key] = _entry(zipped, info, limit)
    return entries


def _entry(zipped: zipfile.ZipFile, info: zipfile.ZipInfo, limit: int) -> Entry | None:
    name = f"{info.filename.removesuffix('.npy')!r:.100}"
    # zipfile inflates the other methods without bound, however little it is asked for.
    if info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise CheckpointError(f"its {name} is compressed by a method that NumPy never uses")
    with zipped.open(info) as member:
        head = io.BytesIO(member.read(_MAX_HEADER))
    if not head.getvalue().startswith(npy.MAGIC_PREFIX):
        raise CheckpointError(f"it is not an npz file: its {name} is not a NumPy array")
    is_first = npy.read_magic(head) == (1, 0)
    read_header = npy.read_array_header_1_0 if is_first else npy.read_array_header_2_0
    shape, fortran_order, dtype = read_header(head)
    if dtype.hasobject:
        if shape == () and _PICKLED_NONE.search(head.read()):
            return None
        raise CheckpointError(f"its {name} holds Python objects, which are never unpickled")
    start, claimed = head.tell(), math.prod(shape) * dtype.itemsize
    if min(shape, default=0) < 0 or claimed != info.file_size - start:
        raise CheckpointError(
            f"its {name} claims the shape {shape!s:.100}, which is {claimed!s:.30} bytes, "
            f"but has {info.file_size - start}"
        )
    read = partial(_read, zipped, info, start, shape, dtype, fortran_order)
    return Entry(shape, dtype, read, limit)


@reading()
def _read(
    zipped: zipfile.ZipFile,
    info: zipfile.ZipInfo,
    start: int,
    shape: Shape,
    dtype: np.dtype[Any],
    fortran_order: bool,
) -> Array:
    data = bytearray()
    with zipped.open(info) as member:
        member.read(start)
        # Piece by piece, since the archive's own sizes could be false as well.
        while piece := member.read(1 << 20):
            data += piece
    if len(data) != info.file_size - start:
        raise CheckpointError(f"its {info.filename.removesuffix('.npy')!r} is truncated")
    array = np.frombuffer(data, dtype).reshape(shape, order="F" if fortran_order else "C")
    return array.astype(dtype.newbyteorder("="), copy=False)
