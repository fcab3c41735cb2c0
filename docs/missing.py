"""Compares mila's API with that of the installed Keras, and writes what it lacks into keras.md."""

import inspect
import re
from collections import defaultdict
from pathlib import Path

import mila

PAGE = Path(__file__).with_name("keras.md")
TABLES = re.compile(r"(?<=<!-- Written by docs/missing.py -->\n\n).*(?=\n<!-- End -->)", re.DOTALL)


def examples(library):
    """An object of each class whose members are compared. A subclass follows its base."""
    bases = library.Layer, library.Model, library.Sequential, library.Loss, library.Metric, library.callbacks.Callback
    return [library.Variable(0.0), *(base() for base in bases), library.Optimizer(0.1)]


def public(owner):
    return [name for name in dir(owner) if not name.startswith("_")]


def walk(theirs, ours, path=""):
    """The module, the name, Keras's object and mila's, for each public name. A module that mila lacks is one name."""
    modules = []
    for name in public(theirs):
        member, twin = getattr(theirs, name), getattr(ours, name, None)
        if not inspect.ismodule(member):
            yield path, name, member, twin
        elif member.__name__ == f"{theirs.__name__}.{name}" and name != "src":
            modules.append((name, member, twin))
    for name, member, twin in modules:
        yield from walk(member, twin, f"{path}.{name}".lstrip(".")) if twin else [(path, f"{name}.*", member, None)]


def constructors(cls):
    """Its own, and those that it hands its keywords on to."""
    for constructor in filter(inspect.isfunction, (vars(base).get("__init__") for base in cls.__mro__)):
        yield constructor
        if not inspect.getfullargspec(constructor).varkw:
            return


def parameters(function):
    return inspect.signature(function).parameters.values()


def lacking_arguments(member, twin):
    """Where mila takes `*args`, they go on to something that the signature does not show."""
    function = member.__init__ if inspect.isclass(member) else member
    if not inspect.isroutine(function) or not callable(twin):
        return []
    taken = [p for each in (constructors(twin) if inspect.isclass(twin) else [twin]) for p in parameters(each)]
    if any(p.kind is p.VAR_POSITIONAL for p in taken):
        return []
    known = {"self", "state", *(p.name for p in taken)}  # Only on JAX do a model's steps take a state.
    return [
        p.name for p in parameters(function) if p.name not in known and p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)
    ]


def tables(keras):
    names, members, arguments, seen = defaultdict(list), defaultdict(list), {}, set()
    for path, name, member, twin in walk(keras, mila):
        if id(member) not in seen and twin is None:
            names[path or "keras"].append(name)
        elif id(member) not in seen:
            arguments[name] = lacking_arguments(member, twin)
        seen.add(id(member))
    for example, twin in zip(examples(keras), examples(mila), strict=True):
        for name in public(type(example)):
            base = next(cls for cls in reversed(type(example).__mro__) if hasattr(cls, name))
            if (base, name) not in seen and name not in dir(twin):
                members[type(example).__name__].append(name)
            elif (base, name) not in seen and inspect.isfunction(method := getattr(type(example), name)):
                arguments[f"{type(example).__name__}.{name}"] = lacking_arguments(method, getattr(twin, name))
            seen.add((base, name))
    parts = ("Module", "Names", names), ("Class", "Members", members), ("Of", "Arguments", arguments)
    return "\n".join(table(*part) for part in parts)


def table(left, right, rows):
    cells = {key: ", ".join(f"`{name}`" for name in names) for key, names in sorted(rows.items()) if names}
    return f"| {left} | {right} |\n|---|---|\n" + "".join(f"| `{key}` | {cell} |\n" for key, cell in cells.items())


def page(keras):
    return TABLES.sub(lambda _: tables(keras), PAGE.read_text(encoding="utf-8"))


if __name__ == "__main__":
    import keras

    PAGE.write_text(page(keras), encoding="utf-8")
