"""The names of mila's own classes and functions, by family, and the search for a name among those and users'."""

import difflib
from collections.abc import Mapping

from mila.registry.custom import Member, get_registered_object

NAMELESS = "<lambda>"
"""What a config calls a function that has no name to be found by, and that could not be stored."""
LOAD_WEIGHTS = "Build the model in code, and call `load_weights` with this file."

_builtins: dict[tuple[str, str], Member] = {}
_builtin_families: dict[Member, str] = {}


def is_own(function: Member) -> bool:
    """Whether it is part of mila, rather than a user's."""
    return str(getattr(function, "__module__", "mila.")).startswith("mila.")


def register_builtins(family: str, members: Mapping[str, Member]) -> None:
    """Lets files name these classes and functions as members of `keras.<family>`."""
    for name, member in members.items():
        _builtins[family, name] = member
        _builtin_families.setdefault(member, family)


def family_of(member: Member) -> str | None:
    """That of a built-in class or function."""
    return _builtin_families.get(member)


def find_builtin(name: str, family: str | None = None) -> Member | None:
    """The built-in class or function of this name in `family`, or in any family, or None."""
    if family is not None:
        return _builtins.get((family, name))
    return next((member for (_, known), member in _builtins.items() if known == name), None)


def unknown(name: str, family: str | None = None) -> ValueError:
    if name == NAMELESS:
        return ValueError(f"The config holds a `lambda` that could not be stored. {LOAD_WEIGHTS}")
    candidates = [known for kin, known in _builtins if kin == family]
    similar = difflib.get_close_matches(str(name)[:100].lower(), candidates, n=1, cutoff=0.7)
    where = f" among the {family}" if family else ""
    guess = f" Did you mean {similar[0]!r}?" if similar else ""
    return ValueError(
        f"Unknown name {name!r}{where}.{guess} If it is your own, decorate it with "
        "`@mila.saving.register_keras_serializable()` or pass it in `custom_objects`."
    )


def find(name: str, family: str | None = None) -> Member:
    """The class or function of this name: a user's first, then a built-in one of `family`, or of any family."""
    found = get_registered_object(name) or find_builtin(name, family)
    if not found:
        raise unknown(name, family)
    return found
