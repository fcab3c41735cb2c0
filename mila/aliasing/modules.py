"""Modules under other names."""

import sys
from collections.abc import Mapping
from importlib.machinery import ModuleSpec
from types import ModuleType


def enter(name: str, module: ModuleType) -> None:
    """Lets `import` find a module by this name, and the public modules within it below that."""
    sys.modules[name] = module
    for public in getattr(module, "__all__", ()):
        if isinstance(member := vars(module).get(public), ModuleType):  # A name that is imported on first use waits.
            enter(f"{name}.{public}", member)


def made(name: str, members: Mapping[str, object]) -> ModuleType:
    """A new module that can be imported. Each dict among its members becomes a module within it."""
    module = sys.modules[name] = ModuleType(name)
    module.__spec__, module.__path__ = ModuleSpec(name, None, is_package=True), []
    for key, member in members.items():
        setattr(module, key, made(f"{name}.{key}", member) if isinstance(member, dict) else member)
    return module
