"""What the code of a user's class does with attributes. That tells theirs from mila's, and settings from results."""

import dis
import inspect
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from types import CodeType
from typing import Any

from mila import registry


@dataclass(frozen=True)
class Mentions:
    own: frozenset[str]
    """The names that it uses, less those that its bases in mila have."""
    read: frozenset[str]
    """Those that it reads once it is constructed."""
    assigned: frozenset[str]
    """Those that it assigns once it is constructed."""
    draws: bool
    """It uses a source of random numbers."""


def of(owner: object) -> Mentions:
    cls: Any = type(owner)
    return _of_class(cls)


@lru_cache(maxsize=256)
def _of_class(cls: type) -> Mentions:
    members = [member for base in cls.__mro__ if not registry.is_own(base) for member in vars(base).values()]
    codes = [code for member in members for code in _codes(member)]
    uses = [(code.co_name, step) for code in codes for step in dis.get_instructions(code) if _names_attribute(step)]
    later = [step for method, step in uses if method != "__init__"]
    milas = {name for base in cls.__mro__ if registry.is_own(base) for name in dir(base)} | {"name", "built"}
    return Mentions(
        own=frozenset(step.argval for _, step in uses) - milas,
        read=frozenset(step.argval for step in later if step.opname != "STORE_ATTR"),
        assigned=frozenset(step.argval for step in later if step.opname == "STORE_ATTR"),
        draws=any(re.search("rand|rng", name, re.IGNORECASE) for code in codes for name in code.co_names),
    )


def _names_attribute(step: dis.Instruction) -> bool:
    """A constant may go to `getattr`."""
    return isinstance(step.argval, str) and step.opname in ("LOAD_ATTR", "LOAD_METHOD", "LOAD_CONST", "STORE_ATTR")


def _codes(member: Any) -> Iterator[CodeType]:
    if isinstance(member, property):
        yield from (code for accessor in (member.fget, member.fset) for code in _codes(accessor))
    elif isinstance(member, CodeType):
        yield member
        yield from (code for constant in member.co_consts for code in _codes(constant))
    elif inspect.isfunction(member):
        yield from _codes(getattr(inspect.unwrap(member), "__code__", None))
