import hashlib
import io
import random
import re
import shutil
import sys
import tarfile
import zipfile
from pathlib import Path, PureWindowsPath

import pytest

import mila
from mila.utils import archives, get_file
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
    assert sorted(file.name for file in path.parent.iterdir()) == [".a.txt.origins", "a.txt"]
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
    with pytest.raises(ValueError, match="outside its folder"):
        get_file("pack.tar", server.url + "pack.tar", untar=True)
    assert sorted(path.name for path in tmp_path.rglob("*")) == [".pack.tar.origins", "datasets", "pack.tar"]


@pytest.mark.parametrize("name", ["C:/outside", "..\\outside"])
def test_so_does_one_with_the_paths_of_windows(server, monkeypatch, name):
    monkeypatch.setattr(archives, "PurePath", PureWindowsPath)
    server.files["pack.zip"] = zipped(name)
    with pytest.raises(ValueError, match="outside its folder"):
        get_file(origin=server.url + "pack.zip", extract=True)


@pytest.mark.parametrize("kind", ["zip", "tar", "gztar"])
def test_a_truncated_archive_is_named(server, tmp_path, kind):
    (tmp_path / "source").mkdir()
    (tmp_path / "source/noise").write_bytes(random.Random(0).randbytes(50_000))
    server.files["pack"] = Path(shutil.make_archive(tmp_path / "made", kind, tmp_path / "source")).read_bytes()[:25_000]
    with pytest.raises(ValueError, match=r"pack_archive.*force_download"):
        get_file(origin=server.url + "pack", extract=True)


def test_a_python_that_cannot_unpack_a_tar_safely_says_so(tmp_path, monkeypatch):
    (tmp_path / "data").mkdir()
    origin = Path(shutil.make_archive(tmp_path / "data", "tar", tmp_path / "data")).as_uri()
    monkeypatch.delattr(tarfile, "data_filter")
    with pytest.raises(RuntimeError, match=r"Python 3\.11\.4"):
        get_file(origin=origin, cache_dir=tmp_path, extract=True)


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


def zipped(*names):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for name in names:
            archive.writestr(name, name)
    return packed.getvalue()


def contents(folder):
    return sorted(path.relative_to(folder).as_posix() for path in Path(folder).rglob("*"))


@pytest.mark.parametrize("names", [("v1/d.csv", "v2/d.csv"), ("d.csv?id=1", "d.csv?id=2")])
@pytest.mark.parametrize("hashed", [False, True])
def test_each_origin_keeps_its_own_file(server, names, hashed):
    server.files |= {name: name.encode() for name in names}
    hashes = {name: hashlib.sha256(name.encode()).hexdigest() for name in names if hashed}
    paths = [Path(get_file(origin=server.url + name, file_hash=hashes.get(name))) for name in names * 2]
    assert [(path.name, path.read_text()) for path in paths] == [("d.csv", name) for name in names * 2]
    assert server.requests == list(names)


def test_links_to_the_same_bytes_share_one_copy(server):
    server.files |= {"a.txt?token=1": BODY, "a.txt?token=2": BODY}
    assert len({get_file(origin=f"{server.url}a.txt?token={n}") for n in (1, 2, 1, 2)}) == 1
    assert len(server.requests) == 2


def test_a_cache_that_keras_filled_needs_no_server(server, tmp_path):
    (folder := tmp_path / "datasets/pack_extracted").mkdir(parents=True)
    (folder / "one").write_text("one")
    (folder.parent / "pack.zip").write_bytes(zipped("one", "skipped...txt"))
    assert get_file("pack.zip", server.url + "gone.zip", extract=True) == str(folder)
    assert (contents(folder), server.requests) == (["one", "skipped...txt"], [])
    assert Path(get_file("pack.zip", server.url + "a.txt")).read_bytes() == BODY


def test_a_new_version_replaces_the_members_and_nothing_else(server):
    server.files["a.zip"] = zipped("cats/old", "both")
    folder = Path(get_file("a.zip", server.url + "a.zip", extract=True))
    (folder / "my notes").touch()
    (folder / "both").write_text("stale")
    server.files["a.zip"] = zipped("dogs/new", "both")
    get_file("a.zip", server.url + "a.zip", force_download=True)
    assert get_file("a.zip", server.url + "a.zip", extract=True) == str(folder)
    assert contents(folder) == ["both", "dogs", "dogs/new", "my notes"]
    assert (folder / "both").read_text() == "both"


def test_archives_share_no_folder(server, tmp_path):
    (mine := tmp_path / "datasets/mine").mkdir(parents=True)
    (mine / "notes").touch()
    names = ["data.v1.zip", "data.v2.zip", "mine"]
    server.files |= {name: zipped(name) for name in names}
    folders = [get_file(name, server.url + name, extract=True) for name in names * 2]
    assert [contents(folder) for folder in folders] == [[name] for name in names * 2]
    assert (folders[:3], contents(mine)) == (folders[3:], ["notes"])


def test_a_removed_member_comes_back(server):
    server.files["a.zip"] = zipped("kept", "unsup/0")
    for _ in range(2):
        shutil.rmtree(Path(get_file(origin=server.url + "a.zip", extract=True), "unsup"))
    assert server.requests == ["a.zip"]


@pytest.mark.parametrize("fault", [None, "missing", "hangs up", "hash", "slash", "name"])
def test_passwords_and_tokens_show_nowhere(server, tmp_path, capfd, caplog, fault):
    caplog.set_level("INFO")
    server.files["a.txt?token=SECRET"], server.hangs_up = BODY, fault == "hangs up"
    url = server.url.replace("//", "//me:SECRET/@" if fault == "slash" else "//me:SECRET@")
    url += {"missing": "gone", "name": ""}.get(fault, "a.txt") + "?token=SECRET"
    if fault is None:
        told = get_file(origin=url)
    else:
        with pytest.raises((OSError, ValueError)) as caught:
            get_file(origin=url, file_hash="0" * 64 if fault == "hash" else None)
        assert (caught.value.__cause__, caught.value.__context__) == (None, None)
        told = repr(caught.value)
    stored = [f"{path} {path.read_bytes()}" for path in tmp_path.rglob("*") if path.is_file()]
    assert "SECRET" not in str([told, stored, capfd.readouterr(), caplog.text])
