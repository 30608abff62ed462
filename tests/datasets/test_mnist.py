import gzip
import hashlib
import os
import struct
import sys
import tracemalloc

import numpy as np
import pytest

from minichain import concat_examples, datasets
from minichain.datasets import mnist

IMAGES = np.arange(24, dtype=np.uint8).reshape(4, 2, 3)
LABELS = np.array([3, 1, 4, 1], np.uint8)
DEBIAN = "/usr/share/datasets/fashion-mnist"


def idx(array):
    return struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape) + array.tobytes()


def write(folder, pack=gzip.compress, rename=lambda name: name + ".gz"):
    paths = [folder / rename(name) for name in mnist._FILES]
    for path, array in zip(paths, [IMAGES, LABELS, IMAGES[:2], LABELS[:2]], strict=True):
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(pack(idx(array)))
    return paths


def assert_read(train, test):
    x, t = concat_examples(train)
    np.testing.assert_allclose(x, IMAGES.reshape(4, 6) / 255, rtol=1e-6)
    assert (x.dtype, t.dtype, t.tolist(), len(test)) == (np.float32, np.int32, [3, 1, 4, 1], 2)


@pytest.mark.parametrize("pack", [gzip.compress, bytes])
@pytest.mark.parametrize(
    "rename", [str, "{}.gz".format, lambda n: n.replace("-idx", ".idx"), "{0}/{0}".format]
)
def test_files_as_downloads_and_unpackers_leave_them(tmp_path, pack, rename):
    write(tmp_path, pack, rename)
    assert_read(*datasets.get_mnist(root=tmp_path))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "truncated"),
        (idx(IMAGES)[:9], "truncated"),
        (idx(IMAGES)[:-1], "truncated"),
        (gzip.compress(idx(IMAGES))[:-9], "truncated"),
        (gzip.compress(idx(IMAGES))[:-8] + bytes(8), "damaged"),
        (idx(IMAGES) + b"x", "has more"),
        (b"<!DOCTYPE html><title>404</title>", "not an IDX file"),
        (idx(LABELS), "1 axes, where 3"),
        (idx(IMAGES[:3]), "3 images, but .* 4 labels"),
        (gzip.compress(b"\0\0\x08\x03" + b"\xff" * 12 + bytes(10**7)), "claims the shape"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_files_are_named_with_the_cause(tmp_path, content, cause):
    write(tmp_path)[0].write_bytes(content)
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match=f"train-images-idx3-ubyte.gz.*{cause}"):
            datasets.get_mnist(root=tmp_path)
        assert tracemalloc.get_traced_memory()[1] < 3e6
    finally:
        tracemalloc.stop()


def test_a_named_folder_is_never_filled_from_the_network(tmp_path):
    with pytest.raises(FileNotFoundError, match="neither train-images-idx3-ubyte nor"):
        datasets.get_fashion_mnist(root=tmp_path)


@pytest.fixture
def mirror(served, monkeypatch):
    """Serve four small files on loopback, as the source of get_mnist."""
    folder, url = served
    paths = write(folder)
    sums = tuple("md5:" + hashlib.md5(path.read_bytes()).hexdigest() for path in paths)
    monkeypatch.setattr(mnist, "MNIST", mnist.MnistEdition("mnist", url, sums))
    return paths


def test_download_happens_once(mirror):
    assert_read(*datasets.get_mnist())
    for path in mirror:
        path.unlink()
    assert_read(*datasets.get_mnist())


def test_a_wrong_checksum_keeps_nothing(mirror, tmp_path):
    mirror[0].write_bytes(gzip.compress(idx(IMAGES + 1)))
    with pytest.raises(OSError, match="train-images.*MD5"):
        datasets.get_mnist()
    assert list((tmp_path / "cache" / "mnist").iterdir()) == []


def test_without_pooch_the_error_says_what_to_do(mirror, monkeypatch):
    monkeypatch.setitem(sys.modules, "pooch", None)
    with pytest.raises(ImportError, match="pip install pooch"):
        datasets.get_mnist()


@pytest.mark.skipif(not os.path.isdir(DEBIAN), reason="needs Debian's dataset-fashion-mnist")
def test_real_fashion_mnist():
    train, test = datasets.get_fashion_mnist(ndim=2, scale=255, dtype=np.uint8, root=DEBIAN)
    x, t = concat_examples(test)
    assert (len(train), x.shape) == (60000, (10000, 28, 28))
    assert t[:5].tolist() == [9, 2, 1, 1, 6] and np.bincount(t).tolist() == [1000] * 10
