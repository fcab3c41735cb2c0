"""`get_file`: downloads, kept in Keras's cache so that the two share them."""

import filecmp
import hashlib
import os
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path
from urllib.parse import SplitResult, urlsplit
from urllib.request import url2pathname

from mila import atomic, checks
from mila.extras import require
from mila.utils import archives


def get_file(
    fname: str | os.PathLike[str] | None = None,
    origin: str | None = None,
    untar: bool = False,
    md5_hash: str | None = None,
    file_hash: str | None = None,
    cache_subdir: str | os.PathLike[str] = "datasets",
    hash_algorithm: str = "auto",
    extract: bool = False,
    archive_format: str | None = "auto",
    cache_dir: str | os.PathLike[str] | None = None,
    force_download: bool = False,
) -> str:
    """The path of a file from `origin`, downloaded unless the cache has it with the right hash.

    With `extract`, the path of the folder that it is unpacked in. The cache is `$KERAS_HOME` or `~/.keras`.
    Where another origin or archive has taken the name, the path is another, so use the one that is returned.
    """
    if origin is None:
        raise ValueError("get_file needs the file's URL as `origin`.")
    checks.one_of("get_file", "hash_algorithm", hash_algorithm, ("auto", "md5", "sha256"))
    checks.one_of("get_file", "archive_format", archive_format, ("auto", "tar", "zip", None))
    source = _Origin(origin, file_hash or md5_hash, hash_algorithm)
    name = os.fspath(fname or source.name)
    if name in ("", ".", "..") or Path(name).name != name:
        raise ValueError(f"get_file needs a plain file name as `fname`, but got {name!r}. Put folders in `cache_dir`.")
    cache = Path(cache_dir or os.environ.get("KERAS_HOME", "~/.keras"), cache_subdir).expanduser()

    extracts = (extract or untar) and archive_format is not None
    file = result = name
    if extracts and fname and "." in name:
        result = f"{name.partition('.')[0]}_extracted"
    elif extracts:
        file = f"{name}_archive"
    is_other_kind = (cache / result).is_file() if extracts else (cache / result).is_dir()
    if is_other_kind:
        how = "without" if extracts else "with"
        raise FileExistsError(f"{cache / result} was fetched {how} `extract`. Pass another `fname`.")
    path, is_new = _cached(source, cache / file, force_download)
    return str(archives.unpacked(path, path.with_name(result), is_new) if extracts else path)


class _Origin:
    """A URL and the hash of its file. A URL can hold a password or a token, so it is never shown or stored whole."""

    def __init__(self, url: str, checksum: str | None, algorithm: str) -> None:
        self._url, self._parts = url, _parsed(url)
        self.checksum = checksum
        by_length = "sha256" if len(checksum or "") == 64 else "md5"
        self._algorithm = by_length if algorithm == "auto" else algorithm
        self.name = Path(self._parts.path).name
        host = self._parts.netloc.rpartition("@")[2]
        self._shown = f"{self._parts.scheme}://{host}{self._parts.path}"
        self.key = hashlib.sha256(f"{self._parts.username} {self._shown} {self._parts.query}".encode()).hexdigest()[:16]

    def matches(self, file: Path) -> bool:
        return not self.checksum or archives.digest(file, self._algorithm) == self.checksum.lower()

    def download(self, target: Path, place: Path) -> None:
        """Errors name `place` as where the file belongs. The library's own errors quote the URL, and are dropped."""
        if self._parts.scheme == "file":
            shutil.copyfile(url2pathname(self._parts.path), target)
        elif failure := self._transfer(target):
            raise OSError(
                f"Cannot download {self._shown} ({failure}). Get that file some other way, and save it as {place}."
            )
        if not self.matches(target):
            raise ValueError(f"The {self._algorithm} hash of {self._shown} does not match {self.checksum}.")

    def _transfer(self, target: Path) -> str | None:
        downloaders = require("pooch", "datasets").downloaders
        try:
            downloaders.choose_downloader(self._url, progressbar=True)(self._url, str(target), None)
        except Exception as error:
            return _reason(error)
        return None


def _parsed(url: str) -> SplitResult:
    with suppress(ValueError):
        parts = urlsplit(url)
        if parts.port != 0 and (parts.netloc or parts.scheme in ("file", "doi")):
            return parts
    raise ValueError(
        "get_file needs a URL such as https://host/file as `origin`. In a password, percent-encode `/`, `?` and `#`."
    )


def _reason(error: BaseException) -> str:
    if (response := getattr(error, "response", None)) is not None:
        return f"HTTP {response.status_code} {response.reason}"
    cause: BaseException | None = error
    while cause is not None and not isinstance(getattr(cause, "errno", None), int):
        cause = cause.__context__
    return getattr(cause, "strerror", None) or type(error).__name__


def _cached(origin: _Origin, file: Path, force: bool) -> tuple[Path, bool]:
    """Where the origin's file is, and whether it was just written. Whatever goes wrong, the cache stays as it was.

    A hidden file lists the origins that gave each file. One without it, as Keras leaves it, goes to the first that
    asks. Other origins get folders of their own, unless they give the same bytes, as mirrors and signed links do.
    """
    aside = file.parent / origin.key / file.name
    file = aside if aside.exists() else file
    keys = _record(file).read_text("ascii").split() if file.exists() and _record(file).exists() else []
    is_foreign = bool(keys) and origin.key not in keys
    is_new = force or not file.exists() or not origin.matches(file) or (is_foreign and not origin.checksum)
    if is_new:
        file.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=file.parent, prefix=".") as scratch:
            fresh = Path(scratch, file.name)
            own_place = aside if is_foreign else file
            origin.download(fresh, own_place)
            if keys and not filecmp.cmp(fresh, file, shallow=False):
                file, keys = own_place, []
            file.parent.mkdir(exist_ok=True)
            fresh.replace(file)
    if origin.key not in keys:
        with suppress(OSError), atomic.replacing(_record(file)) as stream:  # A cache may be read-only.
            stream.write("\n".join([*keys, origin.key]).encode())
    return file, is_new


def _record(file: Path) -> Path:
    return file.with_name(f".{file.name}.origins")
