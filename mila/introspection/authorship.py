"""Whose code a module holds. Installed libraries keep caches and counters that are none of a model's business."""

import sys
import sysconfig
from functools import cache

_LIBRARIES = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))


@cache
def is_plumbing(module: str | None) -> bool:
    """Whether the module of this name is mila's or Python's own."""
    package = (module or "").partition(".")[0]
    return package == "mila" or package in sys.stdlib_module_names


@cache
def is_users(module: str | None) -> bool:
    """Whether it is neither of those, nor an installed package."""
    file = getattr(sys.modules.get(module or ""), "__file__", None) or ""
    return not (is_plumbing(module) or file.startswith(_LIBRARIES) or "-packages" in file)
