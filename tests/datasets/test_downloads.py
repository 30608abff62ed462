"""CIFAR, the Penn Treebank and cached_download, on made-up files."""

import hashlib
import pickle
import shutil
import sys
import tarfile
from pathlib import Path

import numpy as np
import pytest

from minichain import concat_examples, datasets
from minichain.dataset import cached_download
from minichain.datasets import cifar, ptb

IMAGES = np.random.default_rng(0).integers(256, size=(6, 3, 32, 32), dtype=np.uint8)
TEXTS = {"ptb.train.txt": " a café \n b a \n", "ptb.valid.txt": "b\n", "ptb.test.txt": "\ncafé"}


def md5(path):
    return "md5:" + hashlib.md5(path.read_bytes()).hexdigest()


def write_cifar(folder, source=cifar.CIFAR10):
    """Put image i, with label i, in file i."""
    folder.mkdir(parents=True, exist_ok=True)
    for i, name in enumerate(source.files):
        (folder / name).write_bytes(bytes([9, i][-source.header :]) + IMAGES[i].tobytes())


def pack(folder, name="cifar-10-binary.tar.gz", mode="w:gz"):
    write_cifar(inside := folder / cifar.CIFAR10.folder)
    with tarfile.open(folder / name, mode) as archive:
        archive.add(inside, inside.name)
    shutil.rmtree(inside)
    return folder / name


def assert_cifar(train, test):
    x, t = concat_examples(train)
    np.testing.assert_allclose(x, IMAGES[:5] / 255, rtol=1e-6)
    assert (x.dtype, t.dtype, t.tolist(), test[0][1]) == ("f", np.int32, [0, 1, 2, 3, 4], 5)


@pytest.mark.parametrize(
    "leave",
    [
        pack,
        lambda folder: pack(folder, mode="w"),
        lambda folder: pack(folder, "cifar-10-binary.tar", "w"),
        write_cifar,
        lambda folder: write_cifar(folder / "cifar-10-batches-bin"),
        lambda folder: write_cifar(folder / "cifar-10-binary" / "cifar-10-batches-bin"),
    ],
)
def test_cifar_as_downloads_and_unpackers_leave_it(tmp_path, leave):
    leave(tmp_path)
    assert_cifar(*datasets.get_cifar10(root=tmp_path))


def test_cifar100_has_the_fine_labels_and_the_options(tmp_path):
    write_cifar(tmp_path, cifar.CIFAR100)
    assert datasets.get_cifar100(root=tmp_path)[1][0][1] == 1
    train, _ = datasets.get_cifar100(False, 1, 255, np.uint8, root=tmp_path)
    np.testing.assert_array_equal(train, IMAGES[:1].reshape(1, -1), strict=True)
    with pytest.raises(ValueError, match="ndim must be 1 or 3"):
        datasets.get_cifar100(ndim=2, root=tmp_path)


def flip_a_bit(data):
    return data[:5000] + bytes([data[5000] ^ 1]) + data[5001:]


@pytest.mark.parametrize("spoil", [lambda b: b[:9000], lambda b: b"<html>", flip_a_bit])
def test_a_bad_archive(tmp_path, spoil):
    archive = pack(tmp_path)
    archive.write_bytes(spoil(archive.read_bytes()))
    with pytest.raises(ValueError, match="binary.tar.gz: it is truncated, damaged"):
        datasets.get_cifar10(root=tmp_path)


@pytest.mark.parametrize(
    ("content", "cause"),
    [(b"", "truncated"), (bytes(3074), "3074 bytes"), (b"a" * 3073, "label 97")],
    ids=["empty", "size", "label"],
)
def test_a_bad_batch(tmp_path, content, cause):
    write_cifar(tmp_path)
    (tmp_path / "data_batch_2.bin").write_bytes(content)
    with pytest.raises(ValueError, match=f"data_batch_2.bin.*{cause}"):
        datasets.get_cifar10(root=tmp_path)


def test_the_pickled_cifar_is_not_read(tmp_path):
    (folder := tmp_path / "cifar-10-batches-py").mkdir()
    (folder / "data_batch_1").write_bytes(pickle.dumps({}))
    for root in tmp_path, folder:
        with pytest.raises(FileNotFoundError, match="is a pickle"):
            datasets.get_cifar10(root=root)


@pytest.mark.parametrize("is_terminal", [False, True])
def test_cifar_is_downloaded_once_and_checked(served, monkeypatch, capsys, tmp_path, is_terminal):
    monkeypatch.setattr("sys.stderr.isatty", lambda: is_terminal)
    folder, url = served
    archive = pack(folder)
    monkeypatch.setattr(cifar, "URL", url)
    with pytest.raises(OSError, match="SHA256"):
        datasets.get_cifar10()
    assert list((tmp_path / "cache" / "cifar-10").iterdir()) == []
    monkeypatch.setattr(cifar, "CIFAR10", cifar.CIFAR10._replace(checksum=md5(archive)))
    assert_cifar(*datasets.get_cifar10())
    assert ("100%" in capsys.readouterr().err) == is_terminal
    archive.unlink()
    assert_cifar(*datasets.get_cifar10())


def write_ptb(folder, **options):
    for name, text in TEXTS.items():
        (folder / name).write_text(text, **{"encoding": "utf-8", **options})


def assert_ptb(**options):
    assert datasets.get_ptb_words_vocabulary(**options) == {"a": 0, "café": 1, "<eos>": 2, "b": 3}
    parts = datasets.get_ptb_words(**options)
    assert [part.tolist() for part in parts] == [[0, 1, 2, 3, 0, 2], [3, 2], [2, 1, 2]]
    assert parts[0].dtype == np.int32


@pytest.mark.parametrize("options", [{}, {"encoding": "utf-8-sig", "newline": "\r\n"}])
def test_ptb_from_a_folder(tmp_path, options):
    write_ptb(tmp_path, **options)
    assert_ptb(root=tmp_path)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        ("a".encode("utf-16"), "not UTF-8"),
        (b"\n\n<!DOCTYPE html>", "web page"),
        (b"a zebra", "'zebra', which the training text lacks"),
    ],
)
def test_a_bad_text(tmp_path, content, cause):
    write_ptb(tmp_path)
    (tmp_path / "ptb.test.txt").write_bytes(content)
    with pytest.raises(ValueError, match=f"ptb.test.txt.*{cause}"):
        datasets.get_ptb_words(root=tmp_path)


def test_ptb_from_a_mirror(served, monkeypatch, tmp_path):
    folder, url = served
    write_ptb(folder)
    with pytest.raises(FileNotFoundError, match="has no ptb.train.txt"):
        datasets.get_ptb_words(root=tmp_path)
    with pytest.raises(OSError, match="MD5"):
        datasets.get_ptb_words(url=url)
    monkeypatch.setattr(ptb, "CHECKSUMS", {name: md5(folder / name) for name in TEXTS})
    assert_ptb(root=tmp_path, url=url)


def test_cached_download(served, monkeypatch):
    folder, url = served
    for name in "ab":
        (folder / name).mkdir()
        (folder / name / "data").write_text(name)
    paths = [cached_download(f"{url}/{name}/data") for name in "ab"]
    assert [Path(path).read_text() for path in paths] == ["a", "b"]
    with pytest.raises(OSError, match="404"):
        cached_download(f"{url}/c")
    with pytest.raises(OSError, match="MD5"):
        cached_download(f"{url}/a/data", checksum="md5:" + "0" * 32)
    monkeypatch.setitem(sys.modules, "pooch", None)
    assert cached_download(f"{url}/a/data", checksum=md5(folder / "a" / "data")) == paths[0]


def test_cached_download_from_a_folder_or_chainers_cache(tmp_path):
    url = "http://127.0.0.1:1/my%20data.txt?raw=1"
    with pytest.raises(FileNotFoundError, match="my data.txt"):
        cached_download(url, root=tmp_path)
    (path := tmp_path / "my data.txt").write_text("x")
    assert cached_download(url, root=tmp_path, checksum=md5(path)) == str(path)
    with pytest.raises(OSError, match="does not have the checksum"):
        cached_download(url, root=tmp_path, checksum="0" * 64)
    (cache := tmp_path / "chainer" / "_dl_cache").mkdir(parents=True)
    path = path.rename(cache / hashlib.md5(url.encode()).hexdigest())
    assert cached_download(url) == str(path)
