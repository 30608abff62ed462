"""A small file that claims a huge content is refused before it is unpacked."""

import gzip
import struct
import tarfile

import pytest

from minichain import datasets
from minichain.datasets.idx import read_idx


def test_a_gzipped_idx_file(tmp_path):
    path = tmp_path / "labels.gz"
    path.write_bytes(gzip.compress(struct.pack(">2I", 0x801, 10**8) + bytes(10**8)))
    with pytest.raises(ValueError, match="100000000 bytes.*unpack the file first"):
        read_idx(path, 1)


@pytest.mark.parametrize("name", ["data_batch_1.bin", "readme.html"])
@pytest.mark.parametrize("kind", [tarfile.REGTYPE, tarfile.XHDTYPE, tarfile.GNUTYPE_LONGNAME])
def test_a_cifar_archive(tmp_path, name, kind):
    member = tarfile.TarInfo(name)
    member.size, member.type = 10**15, kind
    archive = tmp_path / "cifar-10-binary.tar.gz"
    archive.write_bytes(gzip.compress(member.tobuf(tarfile.GNU_FORMAT) + bytes(10**6)))
    # Newer versions of tarfile read a long name in pieces, and so find the archive's end first.
    reason = "more than 200,000,000 bytes" + "|truncated" * (kind != tarfile.REGTYPE)
    with pytest.raises(ValueError, match=reason):
        datasets.get_cifar10(root=tmp_path)
