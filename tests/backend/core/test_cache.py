import sys

import pytest

from mila.backend import Spec, get_context
from mila.backend.core.cache import cached
from mila.backend.cpu.codegen.kernel import kernel


def test_an_entry_is_made_once_and_again_if_damaged(tmp_path, monkeypatch):
    monkeypatch.setenv("MILA_CACHE_DIR", str(tmp_path))
    assert [cached("kernel", key, lambda code=code: code) for key, code in ((1, b"a"), (1, b"b"), (2, b"c"))] == [
        b"a",
        b"a",
        b"c",
    ]
    for path in tmp_path.iterdir():
        path.write_bytes(path.read_bytes()[:-1])
    assert cached("kernel", 1, lambda: b"d") == b"d"


def test_kernels_compile_without_a_writable_folder(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("MILA_CACHE_DIR", str(tmp_path / "file" / "cache"))
    assert cached("kernel", 1, lambda: b"a") == b"a"


@pytest.mark.skipif(sys.platform == "win32", reason="Modes do not tell who may write")
@pytest.mark.parametrize("spoil", ["entry", "folder", "swap"])
def test_what_others_could_have_written_is_not_loaded(tmp_path, monkeypatch, spoil):
    monkeypatch.setenv("MILA_CACHE_DIR", str(tmp_path))
    cached("first", 1, lambda: b"a"), cached("second", 2, lambda: b"b")
    first, second = sorted(tmp_path.iterdir())
    if spoil == "swap":
        second.replace(first)
    else:
        (first if spoil == "entry" else tmp_path).chmod(0o775)
    assert [cached("first", 1, lambda code=code: code) for code in (b"c", b"d")] == [b"c", b"c"]


SCALE = 1.0


def test_a_kernels_closure_and_globals_are_part_of_its_key(monkeypatch):
    def filled(offset):
        @kernel
        def fill(out, first, last):
            out[0] = SCALE + offset

        context = get_context("cpu")
        out = context.allocate(Spec((1,), "float32"))
        context.for_ranges(1, fill, out, nanoseconds=1)
        return context.read(out).item()

    assert [filled(1.0), filled(2.0)] == [2, 3]
    monkeypatch.setitem(globals(), "SCALE", 5.0)
    assert filled(2.0) == 7
