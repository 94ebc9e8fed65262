import gzip
import io
import pickle
import struct
import tarfile
import tracemalloc
import zipfile
import zlib

import numpy as np
import pytest

from smoothcert.errors import InputError, LimitError
from smoothcert.limits import Limits
from tests.support import data_files
from tests.support.data_files import npy, tarred, zipped

X, Y = data_files.images()
ZEROS = np.zeros((4000, 4000), np.uint8)


def png_header(width, height):
    chunks = [b"IHDR" + struct.pack(">IIB4x", width, height, 8), b"IDAT"]
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(c) - 4) + c + struct.pack(">I", zlib.crc32(c)) for c in chunks
    )


def tar_header(size, kind=tarfile.REGTYPE):
    member = tarfile.TarInfo("x.npy")
    member.size, member.type = size, kind
    return member.tobuf(tarfile.GNU_FORMAT)


@pytest.mark.parametrize(
    ("make", "limit"),
    [
        (lambda: zipped({"x.npy": npy(ZEROS)}, zipfile.ZIP_DEFLATED), "unpacked_bytes"),
        (lambda: zipped({"a.zip": zipped({"x.npy": npy(ZEROS)}, zipfile.ZIP_DEFLATED)}), "unpacked_bytes"),
        (lambda: tarred({"x.npy": npy(ZEROS)}, "gz"), "unpacked_bytes"),
        (lambda: gzip.compress(data_files.idx(ZEROS)), "unpacked_bytes"),
        (lambda: data_files.mat(compressed=True, X=ZEROS), "tensor_bytes"),
        (lambda: gzip.compress(pickle.dumps(ZEROS)), "tensor_bytes"),
        (lambda: pickle.dumps({"x": [ZEROS[:100]] * 40}), "tensor_bytes"),
        (lambda: data_files.picture(ZEROS), "image_pixels"),
    ],
)
def test_a_bomb_is_refused_before_it_is_unpacked(load, tmp_path, make, limit):
    content = make()
    tracemalloc.start()
    try:
        with pytest.raises(LimitError, match=limit):
            load(content, Limits(**{limit: 1_000_000}))
        assert tracemalloc.get_traced_memory()[1] < 6_000_000
    finally:
        tracemalloc.stop()
    assert sum(path.stat().st_size for path in tmp_path.glob("*.stored/**/*")) == 0


@pytest.mark.parametrize(
    ("make", "limit"),
    [
        (lambda: png_header(11_000, 11_000), "image_pixels"),
        (lambda: png_header(10**6, 10**6), "image_pixels"),
        (lambda: gzip.compress(tar_header(2**50)), "unpacked_bytes"),
        (lambda: struct.pack(">2xBB3I", 8, 3, 2**31, 2**10, 2**10), "unpacked_bytes"),
        (lambda: data_files.pt(lambda torch: torch.zeros(1).expand(10**6, 10**6)), "tensor_bytes"),
    ],
)
def test_a_declared_size_is_enough_to_be_refused(load, make, limit):
    with pytest.raises(LimitError, match=limit):
        load(make())


@pytest.mark.parametrize("pack", [zipped, tarred, dict])
def test_too_many_files(load, pack):
    with pytest.raises(LimitError, match="archive_members"):
        load(pack(data_files.class_folders(X, Y)), Limits(archive_members=11))


def test_a_table_stops_at_the_limit(load):
    with pytest.raises(LimitError, match="tensor_bytes"):
        load("a,b\n" + "0.5,1.5\n" * 100, Limits(tensor_bytes=400))


def test_names_in_an_archive_never_become_paths(load, tmp_path):
    files = {"../../escaped/x.npy": npy(X), f"{tmp_path}/escaped/README": b"Hello"}
    for content in (zipped(files), tarred(files, "gz")):
        assert len(load(content)) == len(X)
    assert not [*tmp_path.rglob("escaped"), *tmp_path.parent.glob("escaped")]
    assert {path.name for path in tmp_path.glob("*.stored/*")} == {"info.json", "rows.bin"}


def test_links_in_an_archive_are_never_followed(load, tmp_path):
    (tmp_path / "private.npy").write_bytes(npy(X))
    link, file = tarfile.TarInfo("x.npy"), io.BytesIO()
    link.type, link.linkname = tarfile.SYMTYPE, str(tmp_path / "private.npy")
    with tarfile.open(fileobj=file, mode="w") as archive:
        archive.addfile(link)
    with pytest.raises(InputError, match="is a link"):
        load(file.getvalue())


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (tarred(data_files.class_folders(X, Y))[: 3 * 4096], "no end mark"),
        (tar_header(2**40, tarfile.GNUTYPE_LONGNAME), "a header of"),
        (tar_header(-512) + bytes(1024), "damaged"),
        (zipped({"x.npy": npy(X)}, zipfile.ZIP_BZIP2), "unusual compression"),
        (zipped({"x.npy": npy(X), "./x.npy": npy(X)}), "twice"),
        (gzip.compress(gzip.compress(gzip.compress(gzip.compress(gzip.compress(npy(X)))))), "nested too deeply"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_unsound_archives(load, content, message):
    with pytest.raises(InputError, match=message):
        load(content)
