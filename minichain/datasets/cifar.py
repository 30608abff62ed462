"""CIFAR-10 and CIFAR-100, from their binary versions: the Python versions are pickles."""

import gzip
import zlib
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from minichain.backend.arrays import Array
from minichain.datasets.images import image_dataset
from minichain.download import Folder, download, folder_and_url

URL = "https://www.cs.toronto.edu/~kriz/"
_PIXELS = 3 * 32 * 32
# The most that an archive may unpack to. Either data set is 185 MB.
_MAX_BYTES = 200_000_000


class CifarEdition(NamedTuple):
    name: str
    classes: int
    #: How many bytes come before each image. The last of them is its label.
    header: int
    #: The folder that the archive unpacks to, and the files in it. The last is the test set.
    folder: str
    files: tuple[str, ...]
    checksum: str


# The checksums are those that TensorFlow Datasets lists.
CIFAR10 = CifarEdition(
    "cifar-10",
    10,
    1,
    "cifar-10-batches-bin",
    (*(f"data_batch_{n}.bin" for n in range(1, 6)), "test_batch.bin"),
    "sha256:c4a38c50a1bc5f3a1c5537f2155ab9d68f9f25eb1ed8d9ddda3db29a59bca1dd",
)
CIFAR100 = CifarEdition(
    "cifar-100",
    100,
    2,
    "cifar-100-binary",
    ("train.bin", "test.bin"),
    "sha256:58a81ae192c23a4be8b1804d68e518ed807d710a4eb253b1f2a199162a40d8ec",
)


def get_cifar10(
    withlabel: bool = True,
    ndim: int = 3,
    scale: float = 1.0,
    dtype: Any = None,
    *,
    root: Folder | None = None,
    url: str | None = None,
) -> tuple[Any, Any]:
    """Return CIFAR-10's 50,000 training and 10,000 test photographs, in 10 classes.

    Args:
        withlabel: Give pairs of an image and an int32 label, and not an array of images.
        ndim: 3 for images of shape (3, 32, 32), or 1 for vectors.
        scale: The value of the brightest pixel.
        dtype: That of the images; ``config.dtype`` by default.
        root: A folder with ``cifar-10-binary.tar.gz``, unpacked or not. Nothing is downloaded.
            Without it, the folder is ``cifar-10``, beside that of :func:`get_mnist`, and a
            missing archive is downloaded and checked.
        url: A mirror to download from. With it, an archive missing from ``root`` is fetched too.
    """
    return _load(CIFAR10, root, url, withlabel, ndim, scale, dtype)


def get_cifar100(
    withlabel: bool = True,
    ndim: int = 3,
    scale: float = 1.0,
    dtype: Any = None,
    *,
    root: Folder | None = None,
    url: str | None = None,
) -> tuple[Any, Any]:
    """Return CIFAR-100: 100 classes, with the sizes and arguments of :func:`get_cifar10`.

    Its folder is ``cifar-100``, and its archive ``cifar-100-binary.tar.gz``.
    """
    return _load(CIFAR100, root, url, withlabel, ndim, scale, dtype)


def _load(
    source: CifarEdition,
    root: Any,
    url: str | None,
    withlabel: bool,
    ndim: int,
    scale: float,
    dtype: Any,
) -> tuple[Any, Any]:
    if ndim not in (1, 3):
        raise ValueError(f"ndim must be 1 or 3 for colour images, not {ndim!r}")
    contents = _contents(source, *folder_and_url(source.name, URL, root, url))
    *train, test = (_records(source, name, data) for name, data in contents.items())
    parts = []
    for records in np.concatenate(train), test:
        images = records[:, source.header :].reshape(-1, 3, 32, 32)
        labels = records[:, source.header - 1]
        parts.append(
            image_dataset(images, labels, 255, withlabel, ndim, scale, dtype, np.int32, False)
        )
    return parts[0], parts[1]


def _contents(source: CifarEdition, folder: Path, url: str | None) -> dict[Path, bytes]:
    """Return the bytes of each of the source's files, by a path to name in errors."""
    stem = f"{source.name}-binary"
    # Some unpackers make a folder of the archive's name, and some browsers take off the gzip.
    for place in folder, folder / source.folder, folder / stem / source.folder:
        if all((place / name).is_file() for name in source.files):
            return {place / name: (place / name).read_bytes() for name in source.files}
    for archive in folder / f"{stem}.tar.gz", folder / f"{stem}.tar":
        if archive.is_file():
            return _unpack(source, archive)
    missing = f"{folder} has neither {stem}.tar.gz nor all of {', '.join(source.files)}"
    if any(path.match(f"{source.name}-*py*") for path in (folder, *folder.glob("*"))):
        missing += " (the Python version there is a pickle, which can run code, and is not read)"
    return _unpack(source, download(folder / f"{stem}.tar.gz", url, source.checksum, missing))


class _Bounded:
    """A stream that refuses to go past the limit, since tarfile believes each header's size."""

    def __init__(self, stream: Any, path: Path) -> None:
        self._stream, self._path, self.tell = stream, path, stream.tell

    def _check(self, position: int) -> None:
        if not 0 <= position <= _MAX_BYTES:
            raise ValueError(
                f"Cannot read {self._path}: it unpacks to more than {_MAX_BYTES:,} bytes, "
                "and so is not CIFAR"
            )

    def read(self, size: int) -> bytes:
        self._check(size if size < 0 else self.tell() + size)
        return self._stream.read(size)

    def seek(self, position: int) -> int:
        self._check(position)
        return self._stream.seek(position)


def _unpack(source: CifarEdition, path: Path) -> dict[Path, bytes]:
    import tarfile  # here, to keep `import minichain` quick

    found = {}
    try:
        with open(path, "rb") as file:
            gzipped = file.peek(2)[:2] == b"\x1f\x8b"
            stream: Any = _Bounded(gzip.GzipFile(fileobj=file) if gzipped else file, path)
            with tarfile.open(fileobj=stream, mode="r:") as archive:
                for member in archive:
                    name = Path(member.name).name
                    if name in source.files and member.isfile() and not member.issparse():
                        stream.seek(member.offset_data)
                        found[name] = stream.read(member.size)
            while stream.read(1 << 20):  # gzip checks its sum at the end
                pass
    except (tarfile.TarError, EOFError, zlib.error, OSError) as error:
        cause = str(error).splitlines()[0].rstrip(":")
        raise ValueError(
            f"Cannot read {path}: it is truncated, damaged or no tar archive ({cause})"
        ) from None
    if absent := [name for name in source.files if name not in found]:
        raise ValueError(f"{path} is not {source.name}'s binary version: it has no {absent[0]}")
    return {path / name: found[name] for name in source.files}


def _records(source: CifarEdition, path: Path, data: bytes) -> Array:
    size = source.header + _PIXELS
    if not data or len(data) % size:
        raise ValueError(
            f"Cannot read {path}: it is truncated or not {source.name}, "
            f"since it has {len(data)} bytes and each image takes {size}"
        )
    records = np.frombuffer(data, np.uint8).reshape(-1, size)
    if (label := records[:, source.header - 1].max()) >= source.classes:
        raise ValueError(f"Cannot read {path}: {source.name} has no label {label}")
    return records
