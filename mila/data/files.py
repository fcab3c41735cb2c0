"""Finding files, without those that systems leave among them."""

import glob
import os
import unicodedata
from collections.abc import Iterable
from pathlib import Path

_LEFT_BY_SYSTEMS = ("__macosx", "icon\r", "thumbs.db", "desktop.ini", "$recycle.bin", "system volume information")


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name.lower() in _LEFT_BY_SYSTEMS


def composed(name: str) -> str:
    """macOS spells accents in file names differently from keyboards."""
    return unicodedata.normalize("NFC", name)


def _fail(error: OSError) -> None:
    raise error


def files_in(folder: Path, extensions: tuple[str, ...], follow_links: bool) -> list[str]:
    found = []
    for parent, subfolders, names in os.walk(folder, onerror=_fail, followlinks=follow_links):
        subfolders[:] = [name for name in subfolders if not is_hidden(name)]
        found += [(parent, name) for name in names if name.lower().endswith(extensions) and not is_hidden(name)]
    return [os.path.join(*parts) for parts in sorted(found, key=lambda parts: tuple(map(composed, parts)))]


def matching(patterns: Iterable[str | os.PathLike[str]]) -> list[str]:
    """Sorted. A hidden file or folder counts only if the pattern spells it out."""
    found = []
    for pattern in (os.path.expanduser(pattern) for pattern in patterns):
        spelled = set(Path(pattern).parts)
        paths = (path for path in glob.iglob(pattern) if not any(map(is_hidden, set(Path(path).parts) - spelled)))
        found += sorted(paths, key=composed)
    return found
