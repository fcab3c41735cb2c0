"""Unpacking a tar or zip archive into a folder that holds no other archive's files."""

import hashlib
import json
import os
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path, PurePath

from mila import atomic


def digest(file: Path, algorithm: str = "sha256") -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, algorithm).hexdigest()


def unpacked(archive: Path, folder: Path, afresh: bool) -> Path:
    """`folder`, or another if that one is taken, with every member of the archive. `afresh` writes them all again.

    A hidden file lists what was unpacked, so that a new version of the archive removes that and nothing else.
    """
    record = folder.with_name(f".{folder.name}.members")
    earlier = json.loads(record.read_bytes()) if record.exists() and folder.exists() else None
    version = digest(archive)
    members = earlier["members"] if earlier and earlier["version"] == version else _members(archive)
    is_ours = earlier["archive"] == archive.name if earlier else _contents(folder) <= set(members)
    if not is_ours:
        return unpacked(archive, folder.with_name(f"{folder.name}_{version[:16]}"), afresh)
    current = {"archive": archive.name, "version": version, "members": members}
    replaces = afresh or earlier not in (None, current)
    written = earlier["members"] if earlier else members
    if replaces or not all(os.path.lexists(folder / name) for name in members):
        _unpack(archive, folder, outdated=written if replaces else [])
    if current != earlier:
        with suppress(OSError), atomic.replacing(record) as stream:
            stream.write(json.dumps(current).encode())
    return folder


def _contents(folder: Path) -> set[str]:
    return {path.relative_to(folder).as_posix() for path in folder.rglob("*")}


@contextmanager
def _opened(archive: Path) -> Iterator[tarfile.TarFile | zipfile.ZipFile]:
    if_damaged = "If it is damaged, pass `force_download=True`."
    try:
        is_tar = tarfile.is_tarfile(archive)
        if not is_tar and not zipfile.is_zipfile(archive):
            raise ValueError(f"Cannot extract {archive}, which is no tar or zip. Leave out `extract`. {if_damaged}")
        if is_tar and not hasattr(tarfile, "data_filter"):
            raise RuntimeError(f"Cannot extract {archive} safely before Python 3.11.4. Upgrade, or unpack it yourself.")
        with tarfile.open(archive) if is_tar else zipfile.ZipFile(archive) as opened:
            yield opened
    except (tarfile.TarError, zipfile.BadZipFile, EOFError, zlib.error) as error:
        raise ValueError(f"Cannot extract {archive}: {error}. {if_damaged}") from error


def _members(archive: Path) -> list[str]:
    """The paths of its files and folders, each after its parents."""
    with _opened(archive) as opened:
        names = opened.getnames() if isinstance(opened, tarfile.TarFile) else opened.namelist()
    paths = [PurePath(name.lstrip("/")) for name in names]  # On Windows, a name may have a drive or backslashes.
    if outside := [path for path in paths if path.anchor or ".." in path.parts]:
        raise ValueError(f"Cannot extract {archive}, whose member {outside[0]} could land outside its folder.")
    return sorted({part.as_posix() for path in paths for part in (path, *path.parents)} - {"."})


def _unpack(archive: Path, folder: Path, outdated: list[str]) -> None:
    """Removes what is outdated and adds what is missing, once the whole archive has been read."""
    with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".") as scratch, _opened(archive) as opened:
        if isinstance(opened, tarfile.TarFile):
            opened.extractall(scratch, filter="data")
        else:
            opened.extractall(scratch)
        for path in filter(os.path.lexists, (folder / name for name in reversed(outdated))):
            if path.is_symlink() or not path.is_dir():
                path.unlink()
            elif not any(path.iterdir()):
                path.rmdir()
        folder.mkdir(exist_ok=True)
        for name in sorted(_contents(Path(scratch))):  # Windows renames members with such characters as `:` and `?`.
            if not os.path.lexists(folder / name):
                Path(scratch, name).replace(folder / name)
