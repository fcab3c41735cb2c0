import os
import signal
import stat
import subprocess
import sys
import threading

import pytest

from tests.saving.samples import SUFFIXES, bits, load, regressor, save

needs_size_limits = pytest.mark.skipif(sys.platform == "win32", reason="Windows has no RLIMIT_FSIZE")
needs_modes = pytest.mark.skipif(sys.platform == "win32", reason="Windows has no POSIX modes and groups")

# Past the limit a write fails, or with the signal's default action, the process dies in the middle of it.
SAVE_PAST_A_SIZE_LIMIT = """
import pathlib, resource, signal, sys
from tests.saving.samples import regressor, save

model = regressor(1, width=8192)
signal.signal(signal.SIGXFSZ, getattr(signal, sys.argv[1]))
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
for path in sys.argv[2:]:
    try:
        save(model, pathlib.Path(path))
    except OSError as error:
        print(error)
"""


def save_past_a_size_limit(action, *paths):
    command = [sys.executable, "-c", SAVE_PAST_A_SIZE_LIMIT, action, *paths]
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | {"MILA_DEVICE": "cpu"})


@needs_size_limits
def test_a_full_disk_is_reported_and_leaves_the_old_file(tmp_path):
    before = {path: path.read_bytes() for path in (save(regressor(), tmp_path / f"m{s}") for s in SUFFIXES)}
    child = save_past_a_size_limit("SIG_IGN", *before)
    assert (child.returncode, child.stderr) == (0, "")
    assert all(f"Cannot save '{path}'" in child.stdout for path in before)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


@needs_size_limits
@pytest.mark.parametrize("suffix", [".keras", ".h5"])
def test_a_kill_leaves_the_old_file(tmp_path, suffix):
    model = regressor()
    path = save(model, tmp_path / f"m{suffix}")
    assert save_past_a_size_limit("SIG_DFL", path).returncode == -signal.SIGXFSZ
    assert bits(load(path)) == bits(model)
    assert bits(load(save(model, path))) == bits(model)


def test_ctrl_c_waits_for_the_save(tmp_path, monkeypatch):
    model = regressor()
    monkeypatch.setattr(os, "fsync", lambda file: signal.raise_signal(signal.SIGINT))
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            save(model, tmp_path / "m.h5")
    finally:
        signal.signal(signal.SIGINT, previous)
    assert bits(load(tmp_path / "m.h5")) == bits(model)


def test_the_bytes_are_flushed_before_the_name_changes(tmp_path, monkeypatch):
    path, flushes = tmp_path / "m.h5", []
    monkeypatch.setattr(os, "fsync", lambda file: flushes.append((stat.S_ISDIR(os.fstat(file).st_mode), path.exists())))
    save(regressor(), path)
    file, folder = (False, False), (True, True)
    assert flushes == ([file] if sys.platform == "win32" else [file, folder])


def test_a_save_outlasts_a_reader_of_the_old_file(tmp_path, monkeypatch):
    path, model = save(regressor(), tmp_path / "m.keras"), regressor(1)
    with path.open("rb") as reader:
        monkeypatch.setattr(os, "fsync", lambda file: threading.Timer(0.3, reader.close).start())
        save(model, path)
    assert bits(load(path)) == bits(model)


@pytest.mark.skipif(sys.platform != "win32", reason="Elsewhere, an open file can be replaced")
def test_a_file_that_stays_open_is_reported_and_kept(tmp_path, monkeypatch):
    monkeypatch.setattr("mila.atomic._SECONDS_OF_PATIENCE", 0.1)
    path = save(regressor(), tmp_path / "m.keras")
    before = path.read_bytes()
    with path.open("rb"), pytest.raises(PermissionError, match=r"has 'm\.keras' open, close it"):
        save(regressor(1), path)
    assert {each: each.read_bytes() for each in tmp_path.iterdir()} == {path: before}


@needs_modes
def test_a_link_and_the_permissions_of_its_target_are_kept(tmp_path):
    target, link, model = save(regressor(), tmp_path / "runs" / "1.h5"), tmp_path / "latest.h5", regressor(1)
    target.chmod(0o640)
    link.symlink_to(target)
    save(model, link)
    assert (link.is_symlink(), stat.S_IMODE(target.stat().st_mode)) == (True, 0o640)
    assert bits(load(target)) == bits(model)


def test_a_write_protected_file_is_not_replaced(tmp_path, monkeypatch):
    path = save(regressor(), tmp_path / "m.keras")
    path.chmod(0o444)
    if sys.platform != "win32" and os.geteuid() == 0:  # Who may write any file.
        monkeypatch.setattr(os, "access", lambda place, _: bool(place.stat().st_mode & stat.S_IWUSR))
    before = path.read_bytes()
    with pytest.raises(PermissionError, match="write-protected"):
        save(regressor(1), path)
    assert path.read_bytes() == before


@needs_modes
@pytest.mark.parametrize("is_member", [True, False])
def test_the_group_is_kept_or_no_other_gains_its_rights(tmp_path, monkeypatch, is_member):
    def refuse(*_):
        raise PermissionError

    path = save(regressor(), tmp_path / "m.keras")
    group = next((g for g in ([1234] if os.geteuid() == 0 else os.getgroups()) if g != path.stat().st_gid), None)
    if group is None:
        pytest.skip("needs a second group")
    os.chown(path, -1, group)
    path.chmod(0o664)
    if not is_member:
        monkeypatch.setattr(os, "chown", refuse)
    status = save(regressor(1), path).stat()
    assert (status.st_gid == group, stat.S_IMODE(status.st_mode)) == (is_member, 0o664 if is_member else 0o644)
