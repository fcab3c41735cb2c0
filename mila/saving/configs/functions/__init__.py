"""Stores a function that has no name to be found by, as the ops that it calls. A file holds data, never code."""

from mila import registry
from mila.registry.configs import describe_nameless_with
from mila.saving.configs.functions.stored import StoredFunction, UnstoredInitializer
from mila.saving.configs.functions.tracing import describe

registry.register_builtins("saving", {"StoredFunction": StoredFunction, "UnstoredInitializer": UnstoredInitializer})
describe_nameless_with(describe)
