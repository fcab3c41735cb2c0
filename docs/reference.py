"""Writes reference.md from the signatures and docstrings of everything in mila's `__all__`s."""

import inspect
from collections import defaultdict
from functools import cached_property
from pathlib import Path

import mila

PAGE = Path(__file__).with_suffix(".md")
HEADER = """# API reference

Built from the docstrings by `make reference`. A class lists the documented members that it adds to its public bases.
"""


def modules(module=mila, path="mila"):
    yield path, module
    for name in module.__all__:
        if inspect.ismodule(member := getattr(module, name)):
            yield from modules(member, f"{path}.{name}")


def public_objects(module):
    """Each class or function, with all its names in this module."""
    names = defaultdict(list)
    for name in module.__all__:
        if callable(member := getattr(module, name)):
            names[member].append(name)
    return {member: sorted(found, key=lambda name: name != member.__name__) for member, found in names.items()}


def signature(function):
    """Without annotations, and with `...` for a default that is no plain value."""

    def plain(parameter):
        is_plain = parameter.default is parameter.empty or "<" not in repr(parameter.default)
        return parameter.replace(annotation=parameter.empty, default=parameter.default if is_plain else ...)

    parameters = [plain(p) for p in inspect.signature(function).parameters.values() if p.name not in ("self", "cls")]
    return str(inspect.Signature(parameters)).replace("Ellipsis", "...")


def summary(member):
    return " ".join((member.__doc__ or "").split())


def members(cls, public):
    inherited = {base for parent in cls.__mro__[1:] if parent in public for base in parent.__mro__}
    found = {}
    for base in (base for base in cls.__mro__ if base not in inherited and base.__module__.startswith("mila")):
        for name, member in vars(base).items():
            is_value = isinstance(member, property | cached_property)
            is_method = inspect.isfunction(member) or isinstance(member, classmethod | staticmethod)
            if not name.startswith("_") and (is_value or is_method) and summary(member):
                found.setdefault(
                    name, f"`{name}{'' if is_value else signature(getattr(cls, name))}`: {summary(member)}"
                )
    return [f"  - {line}" for line in found.values()]


def home(member, sections):
    """Of the modules that offer it, the one nearest to where it is defined."""
    offering = [path for path, objects in sections.items() if member in objects]
    return max(offering, key=lambda path: len(path) if member.__module__.startswith(path) else -len(path))


def page():
    sections = {path: public_objects(module) for path, module in modules()}
    homes = {member: home(member, sections) for objects in sections.values() for member in objects}
    lines = [HEADER, " · ".join(f"[{path}](#{path.replace('.', '')})" for path in sections if sections[path])]
    for path, objects in sections.items():
        lines += [f"\n## {path}\n"] * bool(objects)
        for member, (name, *aliases) in objects.items():
            if homes[member] == path:
                constructor = member.__init__ if inspect.isclass(member) else member
                also = f" Also {', '.join(f'`{alias}`' for alias in aliases)}." * bool(aliases)
                lines.append(f"- **`{name}`**`{signature(constructor)}`<br>{summary(member)}{also}")
                lines += members(member, homes) if inspect.isclass(member) else []
            else:
                lines.append(f"- **`{name}`**: see [{homes[member]}](#{homes[member].replace('.', '')}).")
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
