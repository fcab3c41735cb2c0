"""Writes reference.md from the signatures and docstrings of everything in mila's `__all__`s."""

import inspect
import re
import textwrap
from collections import defaultdict
from fnmatch import fnmatch
from functools import cached_property
from pathlib import Path

import mila

PAGE = Path(__file__).with_suffix(".md")
HEADER = """# API reference

Built from the docstrings by `make reference`. A class lists the documented members that it adds to its public bases.
"""
FOR_USERS = {
    "Tensor": "numpy",
    "Variable": "__init__ value assign* numpy",
    "DTypePolicy": "__init__ *_config",
    "Callback": "__init__ on_* plot",
    "Spec": "__init__",
    "Buffer": "",
    "Dataset": "[a-z]*",
    "DeviceContext": "allocate from_numpy upload read synchronize",
}
"""Of these classes and their subclasses, only these members are listed. The others serve mila itself."""
INDENTED_BLOCK = re.compile(r"(?<=\n\n) {4}.*(?:\n+ {4}.*)*")


def modules(module=mila, path="mila"):
    yield path, module
    for name in module.__all__:
        if inspect.ismodule(member := getattr(module, name)):
            yield from modules(member, f"{path}.{name}")


def public_objects(module):
    """Each class or function, with all its names in this module."""
    names = defaultdict(list)
    for name in sorted(module.__all__):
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


def description(member):
    """Its docstring, which is Markdown but for the samples, which are indented. They are fragments, hence `py`."""
    text = inspect.cleandoc(member.__doc__ or "")
    return INDENTED_BLOCK.sub(lambda sample: f"```py\n{textwrap.dedent(sample[0])}\n```", text)


def bullet(text):
    return "- " + textwrap.indent(text, "  ").lstrip()


def is_for_users(cls, name):
    patterns = next((FOR_USERS[base.__name__] for base in cls.__mro__ if base.__name__ in FOR_USERS), "__init__ [!_]*")
    return any(fnmatch(name, pattern) for pattern in patterns.split())


def members(cls, public):
    """A bullet for each. An override is left to its base, except in a model, where it has more to say."""
    parents = [parent for parent in cls.__mro__[1:] if parent in public]
    inherited = {base for parent in parents for base in parent.__mro__}
    overridden = [] if issubclass(cls, mila.Model) else [name for parent in parents for name in dir(parent)]
    covered = {"__init__", *overridden}
    found = {}
    for base in (base for base in cls.__mro__ if base not in inherited and base.__module__.startswith("mila")):
        for name, member in vars(base).items():
            is_value = isinstance(member, property | cached_property)
            is_method = inspect.isfunction(member) or isinstance(member, classmethod | staticmethod)
            if (is_value or is_method) and member.__doc__ and name not in covered and is_for_users(cls, name):
                arguments = "" if is_value else signature(getattr(cls, name))
                found.setdefault(name, bullet(f"`{name}{arguments}`: {description(member)}"))
    return list(found.values())


def entry(member, names, public):
    name, *aliases = names
    title = f"**`{name}`**"
    if not inspect.isclass(member):
        title += f"`{signature(member)}`"
    elif is_for_users(member, "__init__"):
        title += f"`{signature(member.__init__)}`"
    if aliases:
        title += f", also {', '.join(f'`{alias}`' for alias in aliases)}"
    own_members = members(member, public) if inspect.isclass(member) else []
    return bullet("\n".join([f"{title}<br>{description(member)}", *own_members]))


def home(member, sections):
    """Of the modules that offer it, the one nearest to where it is defined."""
    offering = [path for path, objects in sections.items() if member in objects]
    return max(offering, key=lambda path: len(path) if member.__module__.startswith(path) else -len(path))


def link(path):
    return f"[{path}](#{path.replace('.', '')})"


def page():
    sections = {path: objects for path, module in modules() if (objects := public_objects(module))}
    homes = {member: home(member, sections) for objects in sections.values() for member in objects}
    lines = [HEADER, " · ".join(map(link, sections))]
    for path, objects in sections.items():
        lines.append(f"\n## {path}\n")
        for member, names in objects.items():
            if homes[member] == path:
                lines.append(entry(member, names, homes))
            else:
                lines.append(f"- **`{names[0]}`**: see {link(homes[member])}.")
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
