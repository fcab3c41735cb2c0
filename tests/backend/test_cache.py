from mila.backend.cache import cached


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
