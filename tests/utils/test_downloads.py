import hashlib
import io
import re
import shutil
import sys
import tarfile
from pathlib import Path

import pytest

import mila
from mila.utils import get_file
from tests.utils.server import serving

BODY = b"some data\n" * 500
SHA256 = hashlib.sha256(BODY).hexdigest()


@pytest.fixture
def server(monkeypatch, tmp_path):
    with serving(monkeypatch, tmp_path) as server:
        server.files["a.txt"] = BODY
        yield server


@pytest.mark.parametrize("checksum", [None, SHA256, SHA256.upper(), hashlib.md5(BODY).hexdigest()])
def test_downloads_once(server, tmp_path, checksum):
    paths = {get_file(origin=server.url + "a.txt", file_hash=checksum) for _ in range(2)}
    assert paths == {str(tmp_path / "datasets/a.txt")}
    assert Path(*paths).read_bytes() == BODY
    assert server.requests == ["a.txt"]


def test_replaces_a_damaged_copy(server):
    path = Path(get_file("b.txt", server.url + "a.txt"))
    path.write_bytes(BODY[:7])
    get_file("b.txt", server.url + "a.txt", file_hash=SHA256)
    assert path.read_bytes() == BODY


def test_refuses_a_wrong_checksum(server, tmp_path):
    with pytest.raises(ValueError, match="does not match"):
        get_file(origin=server.url + "a.txt", file_hash="0" * 64)
    assert not list((tmp_path / "datasets").iterdir())


def test_a_broken_transfer_keeps_the_old_file(server):
    path = Path(get_file(origin=server.url + "a.txt"))
    server.hangs_up = True
    with pytest.raises(OSError, match="Cannot download"):
        get_file(origin=server.url + "a.txt", force_download=True)
    assert list(path.parent.iterdir()) == [path]
    assert path.read_bytes() == BODY


def test_says_which_file_to_put_where(server, tmp_path, monkeypatch):
    url, path = server.url + "gone.txt", tmp_path / "datasets/gone.txt"
    with pytest.raises(OSError, match=f"{re.escape(url)}.*save it as {re.escape(str(path))}"):
        get_file(origin=url, file_hash=SHA256)
    path.write_bytes(BODY)
    monkeypatch.setitem(sys.modules, "pooch", None)
    assert get_file(origin=url, file_hash=SHA256) == str(path)
    with pytest.raises(ImportError, match=r"\[datasets\]"):
        get_file(origin=server.url + "a.txt")


@pytest.mark.parametrize("kind", ["zip", "gztar"])
@pytest.mark.parametrize(("fname", "folder"), [("pack.x", "pack_extracted"), ("pack", "pack"), (None, "served.bin")])
def test_extracts_where_keras_does(server, tmp_path, kind, fname, folder):
    (tmp_path / "source").mkdir()
    (tmp_path / "source/é.txt").write_bytes(BODY)
    server.files["served.bin"] = Path(shutil.make_archive(tmp_path / "made", kind, tmp_path / "source")).read_bytes()
    for again in (False, True):
        path = Path(get_file(fname, server.url + "served.bin", extract=True, force_download=again))
        assert path == tmp_path / "datasets" / folder
        assert (path / "é.txt").read_bytes() == BODY


def test_an_archive_stays_in_its_folder(server, tmp_path):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        archive.addfile(tarfile.TarInfo("../../outside"))
    server.files["pack.tar"] = packed.getvalue()
    with pytest.raises(tarfile.FilterError):
        get_file("pack.tar", server.url + "pack.tar", untar=True)
    assert [path.name for path in (tmp_path / "datasets").iterdir()] == ["pack.tar"]


def test_copies_a_local_file(tmp_path):
    (source := tmp_path / "my data.txt").write_bytes(BODY)
    assert Path(get_file("copy.txt", source.as_uri(), cache_dir=tmp_path)).read_bytes() == BODY


@pytest.mark.parametrize(
    ("options", "message"), [({"fname": "../a"}, "plain file name"), ({"extract": True}, "no tar")]
)
def test_refusals(server, options, message):
    with pytest.raises(ValueError, match=message):
        get_file(origin=server.url + "a.txt", **options)


@pytest.mark.parametrize("extract", [False, True])
def test_one_name_is_not_both_a_file_and_a_folder(extract, tmp_path):
    (tmp_path / "data").mkdir()
    origin = Path(shutil.make_archive(tmp_path / "data", "zip", tmp_path / "data")).as_uri()
    mila.utils.get_file(origin=origin, cache_dir=tmp_path, extract=extract)
    with pytest.raises(FileExistsError, match="another `fname`"):
        mila.utils.get_file(origin=origin, cache_dir=tmp_path, extract=not extract)
