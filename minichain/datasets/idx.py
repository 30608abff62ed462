"""The IDX format of MNIST: a few header bytes, then the array."""

import gzip
import math
import os
import struct
import zlib
from typing import Any

import numpy as np

from minichain.backend.arrays import Array

_UNSIGNED_BYTES = b"\x00\x00\x08"
# A gzipped file may inflate to this many bytes, plus this many times its own size.
_FREE_BYTES, _MAX_INFLATION = 64_000_000, 100


def read_idx(path: str | os.PathLike[str], ndim: int) -> Array:
    """Read an array of bytes with ``ndim`` axes from an IDX file, gzipped or not."""
    with open(path, "rb") as file:
        # By content: browsers unpack downloads and keep the name.
        gzipped = file.peek(2)[:2] == b"\x1f\x8b"
        size = os.path.getsize(path)
        room = _FREE_BYTES + _MAX_INFLATION * size if gzipped else size
        try:
            return _parse(gzip.GzipFile(fileobj=file) if gzipped else file, ndim, room)
        except ValueError as error:
            raise ValueError(f"Cannot read {path}: {error}") from None
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise ValueError(f"Cannot read {path}: it is truncated or damaged ({error})") from None


def _parse(stream: Any, ndim: int, room: int) -> Array:
    header = stream.read(4 + 4 * ndim)
    if not _UNSIGNED_BYTES.startswith(header[:3]):
        raise ValueError(f"it is not an IDX file of bytes: it starts with {header[:8]!r}")
    if len(header) > 3 and header[3] != ndim:
        raise ValueError(f"it holds an array of {header[3]} axes, where {ndim} are needed")
    if len(header) < 4 + 4 * ndim:
        raise ValueError("it is truncated within its header")
    shape = struct.unpack(f">{ndim}I", header[4:])
    size, data = math.prod(shape), bytearray()
    if size > room and isinstance(stream, gzip.GzipFile):
        raise ValueError(
            f"its header claims the shape {shape}, {size} bytes, and a gzipped file of its size "
            f"may hold {room}. If the header is right, unpack the file first."
        )
    while size <= room and len(data) <= size and (piece := stream.read(1 << 20)):
        data += piece
    if len(data) != size:
        fault = "has more" if len(data) > size else "is truncated or the header is wrong"
        raise ValueError(f"its header claims the shape {shape}, {size} bytes, but it {fault}")
    return np.frombuffer(data, np.uint8).reshape(shape)
