"""The paths that a function's code reads, such as `config.rates["head"]`.

Whatever this does not recognize ends a path early. That is safe, since all that lies below a path's end counts as read.
"""

import dis
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from functools import lru_cache
from types import CodeType
from typing import Any, NamedTuple

_FILLERS = ("EXTENDED_ARG", "PUSH_NULL", "NOP")
_ATTRIBUTES = ("LOAD_ATTR", "LOAD_METHOD")
_CONSTANTS = ("LOAD_CONST", "LOAD_SMALL_INT")


class Key(NamedTuple):
    """`.name`, or if `is_item`, `[name]`."""

    name: Any
    is_item: bool = False

    def __str__(self) -> str:
        return f"[{self.name!r}]" if self.is_item else f".{self.name}"


class Path(NamedTuple):
    root: str
    keys: tuple[Key, ...] = ()
    is_used: bool = True
    """False if the code only stores something into what the path leads to."""
    is_global: bool = False


@lru_cache(maxsize=1024)
def paths_in(code: CodeType, skipped: frozenset[CodeType] = frozenset()) -> tuple[Path, ...]:
    """Those that start at a global or a variable, also in the lambdas and comprehensions within."""
    if code in skipped:
        return ()
    instructions = _instructions(code)
    found = [
        Path(name, *_continuation(instructions, after), is_global=load.opname == "LOAD_GLOBAL")
        for at, load in enumerate(instructions)
        for name, after in _loaded(load, at)
    ]
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            found += [path for path in paths_in(inner, skipped) if path.is_global or path.root in inner.co_freevars]
    return tuple(dict.fromkeys(found))


def path_at(code: CodeType, offset: int, attribute: str) -> Path:
    """The path that starts with the attribute which the instruction at this offset is reading."""
    instructions = _instructions(code)
    at = bisect_right(instructions, offset, key=lambda instruction: instruction.offset) - 1
    is_spelt_out = instructions[at].opname in _ATTRIBUTES and instructions[at].argval == attribute
    return Path(attribute, *_continuation(instructions, at + 1)) if is_spelt_out else Path(attribute)


@lru_cache(maxsize=1024)
def _instructions(code: CodeType) -> list[dis.Instruction]:
    return [instruction for instruction in dis.get_instructions(code) if instruction.opname not in _FILLERS]


def _loaded(instruction: dis.Instruction, at: int) -> Iterator[tuple[str, int | None]]:
    """The variables that it loads, each with the place where its path goes on. One instruction may load two."""
    if instruction.opname in ("LOAD_GLOBAL", "LOAD_DEREF") or "LOAD_FAST" in instruction.opname:
        *earlier, last = instruction.argval if isinstance(instruction.argval, tuple) else [instruction.argval]
        yield from ((name, None) for name in earlier)
        yield last, at + 1


def _continuation(instructions: Sequence[dis.Instruction], at: int | None) -> tuple[tuple[Key, ...], bool]:
    keys: list[Key] = []
    while at is not None and at + 1 < len(instructions):
        first, second = instructions[at : at + 2]
        if first.opname in _ATTRIBUTES:
            keys.append(Key(first.argval))
            at += 1
        elif first.opname in _CONSTANTS and (second.opname == "BINARY_SUBSCR" or second.argrepr == "[]"):
            keys.append(Key(first.argval, is_item=True))
            at += 2
        else:
            stores_item = first.opname.startswith("LOAD_") and second.opname == "STORE_SUBSCR"
            return tuple(keys), not (stores_item or first.opname == "STORE_ATTR")
    return tuple(keys), True
