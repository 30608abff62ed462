"""MNIST and Fashion-MNIST, from a folder or by download."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from minichain.datasets.idx import read_idx
from minichain.datasets.images import image_dataset
from minichain.download import Folder, download, folder_and_url

_FILES = (
    "train-images-idx3-ubyte",
    "train-labels-idx1-ubyte",
    "t10k-images-idx3-ubyte",
    "t10k-labels-idx1-ubyte",
)


class MnistEdition(NamedTuple):
    name: str
    url: str
    #: Of the gzipped files, in the order of _FILES.
    checksums: tuple[str, ...]


MNIST = MnistEdition(
    "mnist",
    "https://ossci-datasets.s3.amazonaws.com/mnist/",
    (
        "md5:f68b3c2dcbeaaa9fbdd348bbdeb94873",
        "md5:d53e105ee54ea40749a09fcbcd1e9432",
        "md5:9fb629c4189551a2d022fa330f9573f3",
        "md5:ec29112dd5afa0611ce80d1b7f02629c",
    ),
)
FASHION_MNIST = MnistEdition(
    "fashion-mnist",
    "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/",
    (
        "md5:8d4fb7e6c68d591d4c3dfef9ec88bf0d",
        "md5:25c81989df183df01b3e8a0aad5dffbe",
        "md5:bef4ecab320f06d8554ea6380940ec79",
        "md5:bb300cfdad3c16e7a12a480ee83cd310",
    ),
)


def get_mnist(
    withlabel: bool = True,
    ndim: int = 1,
    scale: float = 1.0,
    dtype: Any = None,
    label_dtype: Any = np.int32,
    rgb_format: bool = False,
    *,
    root: Folder | None = None,
    url: str | None = None,
) -> tuple[Any, Any]:
    """Return MNIST's 60,000 training and 10,000 test images of digits, 28 by 28.

    The positional arguments are those of :func:`get_digits`.

    Args:
        root: A folder with the four IDX files, gzipped or not. Nothing is downloaded.
            Without it, the folder is ``mnist`` in ``$MINICHAIN_DATA``, or else in
            ``~/.cache/minichain``, and missing files are downloaded and checked, which
            needs the ``download`` extra.
        url: A mirror to download from. With it, files missing from ``root`` are fetched too.
    """
    return _load(MNIST, root, url, (withlabel, ndim, scale, dtype, label_dtype, rgb_format))


def get_fashion_mnist(
    withlabel: bool = True,
    ndim: int = 1,
    scale: float = 1.0,
    dtype: Any = None,
    label_dtype: Any = np.int32,
    rgb_format: bool = False,
    *,
    root: Folder | None = None,
    url: str | None = None,
) -> tuple[Any, Any]:
    """Return Fashion-MNIST: pictures of clothes, with the sizes and arguments of :func:`get_mnist`.

    Its folder is ``fashion-mnist``.
    """
    return _load(FASHION_MNIST, root, url, (withlabel, ndim, scale, dtype, label_dtype, rgb_format))


def _load(
    source: MnistEdition, root: Any, url: str | None, options: tuple[Any, ...]
) -> tuple[Any, Any]:
    folder, url = folder_and_url(source.name, source.url, root, url)
    paths = [
        _find(folder, name) or _download(folder, name, url, checksum)
        for name, checksum in zip(_FILES, source.checksums, strict=True)
    ]
    parts = []
    for image_file, label_file in paths[:2], paths[2:]:
        images, labels = read_idx(image_file, 3), read_idx(label_file, 1)
        if len(images) != len(labels):
            raise ValueError(
                f"{image_file} has {len(images)} images, but {label_file} has {len(labels)} labels"
            )
        parts.append(image_dataset(images, labels, 255, *options))
    return parts[0], parts[1]


def _find(folder: Path, name: str) -> Path | None:
    # Some unpackers restore the dotted name in the gzip header, or make a folder for it.
    names = name, name.replace("-idx", ".idx")
    for place in folder, *(folder / spelling for spelling in names):
        for path in (place / (spelling + end) for spelling in names for end in ("", ".gz")):
            if path.is_file():
                return path
    return None


def _download(folder: Path, name: str, url: str | None, checksum: str) -> Path:
    return download(
        folder / f"{name}.gz", url, checksum, f"{folder} has neither {name} nor {name}.gz"
    )
