"""The npz reader believes no size that a file claims, and notices all damage."""

import io
import tracemalloc
import zipfile
from contextlib import contextmanager, suppress

import numpy as np
import pytest
from numpy.lib import format as npy

from minichain import links as L
from minichain.serializers import CheckpointError, load_npz
from minichain.serializers.archive import open_archive


def zipped(method=zipfile.ZIP_DEFLATED, **members):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", method) as archive:
        for key, data in members.items():
            archive.writestr(f"{key}.npy", data)
    return file


def header(shape, descr):
    file = io.BytesIO()
    npy.write_array_header_1_0(file, {"shape": shape, "descr": descr, "fortran_order": False})
    return file.getvalue()


@contextmanager
def refused_cheaply(match):
    tracemalloc.start()
    try:
        with pytest.raises(CheckpointError, match=match) as caught:
            yield
        assert tracemalloc.get_traced_memory()[1] < 1_000_000
        assert len(str(caught.value)) < 400
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_a_flipped_bit_or_a_cut_is_refused_or_harmless(save):
    file = io.BytesIO()
    save(file, v=np.arange(3.0), note="hello")
    whole = file.getvalue()
    damaged = [whole[:n] for n in range(len(whole))]
    for i, byte in enumerate(whole):
        damaged += [whole[:i] + bytes([byte ^ 1 << bit]) + whole[i + 1 :] for bit in range(8)]
    for data in damaged:
        with suppress(CheckpointError), open_archive(io.BytesIO(data)) as archive:
            assert list(archive.entries) == ["v", "note"]
            assert archive.read("v", (3,), "f").tolist() == [0, 1, 2]
            assert archive.text("note") == "hello"


@pytest.mark.parametrize(
    ("shape", "descr", "size", "wanted", "kinds", "match"),
    [
        ((10**15,), "<f8", 0, (3,), "f", "claims the shape"),
        ((4 * 10**6,), "<f8", 32 * 10**6, (3,), "f", r"but \(3,\) is needed"),
        ((4 * 10**6,), "<f8", 32 * 10**6, (None,), "f", "would inflate"),
        ((), "<U8000000", 32 * 10**6, (), "U", "would inflate"),
        ((), "<U8000000", 32 * 10**6, (), "iu", "wrong dtype"),
        ((10**15, 0), "<f8", 0, (None, None), "f", "would inflate"),
        ((10**15,), "<U0", 0, (None,), "U", "would inflate"),
    ],
)
def test_a_claim_is_checked_before_it_is_inflated(shape, descr, size, wanted, kinds, match):
    file = zipped(v=header(shape, descr) + bytes(size))
    with refused_cheaply(match), open_archive(file) as archive:
        archive.read("v", wanted, kinds)


def test_an_expected_size_has_no_limit():
    file = zipped(v=header((4 * 10**6,), "<f8") + bytes(32 * 10**6))
    with open_archive(file) as archive:
        assert not archive.read("v", (4 * 10**6,), "f").any()


def test_a_header_is_not_inflated_either():
    long = npy.magic(2, 0) + (10**7).to_bytes(4, "little") + b" " * 10**7
    for file, match in [(zipped(v=long), "damaged"), (zipped(zipfile.ZIP_BZIP2, v=long), "method")]:
        with refused_cheaply(match), open_archive(file):
            pass


@pytest.mark.parametrize("key", ["version", "unset", "order"])
def test_a_100_kb_file_whose_own_entry_inflates_to_100_mb(key):
    file = zipped(**{f"__minichain__/{key}": header((10**8,), "|u1") + bytes(10**8)})
    with refused_cheaply(key):
        load_npz(file, L.Linear(2, 2))
