"""`get_file`: downloads, kept in Keras's cache so that the two share them."""

import hashlib
import os
import shutil
import tarfile
import tempfile
import zipfile
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit
from urllib.request import url2pathname

from mila import checks
from mila.extras import require


def get_file(
    fname: Any = None,
    origin: str | None = None,
    untar: bool = False,
    md5_hash: str | None = None,
    file_hash: str | None = None,
    cache_subdir: Any = "datasets",
    hash_algorithm: str = "auto",
    extract: bool = False,
    archive_format: str | None = "auto",
    cache_dir: Any = None,
    force_download: bool = False,
) -> str:
    """The path of a file from `origin`, downloaded unless the cache has it with the right hash.

    With `extract`, the path of the folder that it is unpacked in. The cache is `$KERAS_HOME` or `~/.keras`.
    """
    if origin is None:
        raise ValueError("get_file needs the file's URL as `origin`.")
    name = os.fspath(fname or Path(urlsplit(origin).path).name)
    if name in ("", ".", "..") or Path(name).name != name:
        raise ValueError(f"get_file needs a plain file name as `fname`, but got {name!r}. Put folders in `cache_dir`.")
    checks.one_of("get_file", "hash_algorithm", hash_algorithm, ("auto", "md5", "sha256"))
    checks.one_of("get_file", "archive_format", archive_format, ("auto", "tar", "zip", None))
    checksum = file_hash or md5_hash
    algorithm = hash_algorithm if hash_algorithm != "auto" else "sha256" if len(checksum or "") == 64 else "md5"
    folder = Path(cache_dir or os.environ.get("KERAS_HOME", "~/.keras"), cache_subdir).expanduser()

    file = unpacked = folder / name
    extracts = (extract or untar) and archive_format is not None
    if extracts and fname and "." in name:
        unpacked = folder / f"{name.partition('.')[0]}_extracted"
    elif extracts:
        file = folder / f"{name}_archive"
    if unpacked.is_file() if extracts else unpacked.is_dir():
        raise FileExistsError(f"{unpacked} was fetched with{'out' * extracts} `extract`. Pass another `fname`.")
    is_new = force_download or not file.exists() or not _matches(file, algorithm, checksum)
    if is_new:
        _download(origin, file, checksum and f"{algorithm}:{checksum}")
    if unpacked != file and (is_new or not unpacked.exists()):
        _unpack(file, unpacked)
    return str(unpacked)


def _matches(file: Path, algorithm: str, checksum: str | None) -> bool:
    with file.open("rb") as stream:
        return checksum is None or hashlib.file_digest(stream, algorithm).hexdigest() == checksum.lower()


def _copy(url: str, target: str, *_: Any) -> None:
    shutil.copyfile(url2pathname(urlsplit(url).path), target)


def _download(origin: str, file: Path, known_hash: str | None) -> None:
    """Whatever goes wrong, `file` stays as it was."""
    pooch = require("pooch", "datasets")
    file.parent.mkdir(parents=True, exist_ok=True)
    downloader = _copy if origin.startswith("file:") else None
    with tempfile.TemporaryDirectory(dir=file.parent, prefix=".") as scratch:
        try:
            os.replace(pooch.retrieve(origin, known_hash, file.name, scratch, None, downloader, progressbar=True), file)
        except OSError as error:
            raise OSError(
                f"Cannot download {origin} ({error}). Get that file some other way, and save it as {file}."
            ) from error


def _unpack(archive: Path, folder: Path) -> None:
    """A new folder appears only once it is complete. No member can land outside it."""
    if not tarfile.is_tarfile(archive) and not zipfile.is_zipfile(archive):
        raise ValueError(f"Cannot extract {archive}, which is no tar or zip archive. Leave out `extract`.")
    with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".") as scratch:
        target = folder if folder.exists() else Path(scratch, "contents")
        target.mkdir(exist_ok=True)
        if tarfile.is_tarfile(archive):
            with tarfile.open(archive) as members:
                members.extractall(target, filter="data")
        else:
            shutil.unpack_archive(archive, target, "zip")
        target.replace(folder)
