"""`Family`: how `transformers` stores one kind of model."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self, TypeAlias

from mila.applications.preprocessors.files import Json

Settings: TypeAlias = dict[str, Any]
"""By mila's names."""
Names: TypeAlias = Mapping[str, str]
"""From a layer's path of attributes to its name in a checkpoint.

`*` stands for the same index in both. `{q,k,v}` are tensors that lie side by side in one kernel. The layer's class adds
suffixes, unless the name ends in `.weight`. A layer that the model goes without is passed over.
"""


class Config:
    """A checkpoint's config.json, which notes the keys that are asked for, and its generation_config.json."""

    def __init__(self, entries: Json, generation: Json | None = None) -> None:
        self.entries, self.generation = entries, generation or {}
        self.asked: set[str] = set()

    def get(self, key: str, default: Any = None) -> Any:
        self.asked.add(key)
        return self.entries.get(key, default)

    @property
    def architecture(self) -> str | None:
        """The class of `transformers` that wrote it."""
        listed = self.entries.get("architectures")
        return str(listed[0]) if isinstance(listed, list) and listed else None


class Rule(NamedTuple):
    """Settings that take more than a change of name. Reading an empty config gives all of them."""

    read: Callable[[Config], Settings]
    write: Callable[[Settings], Json]


@dataclass(frozen=True)
class Task:
    architecture: str
    """The class of `transformers`."""
    names: Names = field(default_factory=dict)
    """Those of its head, which have no prefix."""
    spare: tuple[str, ...] = ()
    """As the family's, for this task alone."""


@dataclass(frozen=True, kw_only=True)
class Family:
    model: str
    """mila's class."""
    model_type: str
    tasks: Mapping[str, Task]
    """The first is that of a config which names none."""

    fixed: Settings = field(default_factory=dict)
    keys: Mapping[str, tuple[str, Any]] = field(default_factory=dict)
    """For each setting, its key in the config, and what a config without that key means."""
    rules: Mapping[str, Rule] = field(default_factory=dict)
    supported: Mapping[str, tuple[Any, ...]] = field(default_factory=dict)
    """For other keys that would change the model, the values that mila can follow."""
    inert: tuple[str, ...] = ()
    """Patterns of keys that change nothing that mila computes."""

    prefix: str
    """Of all names but the head's. Checkpoints of a model without a head leave it out."""
    names: Names | Callable[[Settings], Names]
    respelled: Mapping[str, str] = field(default_factory=dict)
    """Patterns in tensors' names, and what they stand for."""
    dropped: tuple[str, ...] = ()
    """Patterns of tensors that follow from the config, or that serve only in pretraining."""
    spare: tuple[str, ...] = ()
    """Patterns of tensors that mila has no use for, and that are written back."""
    absent: tuple[str, ...] = ()
    """Patterns of parts of a joined bias that checkpoints go without, since they cannot change the result."""
    is_transposed: bool = True
    """Whether the blocks' kernels are stored as (outputs, inputs)."""
    always_biased: bool = False
    """Whether a model without biases is stored with zeros for them."""
    untied_by_tensors: bool = False
    """Whether only its tensors tell if the head is the token table."""

    def but(self, **changes: Any) -> Self:
        """Tables are updated, where None takes an entry out, and tuples grow."""
        for name, change in changes.items():
            if isinstance(present := getattr(self, name), dict) and isinstance(change, dict):
                changes[name] = {key: value for key, value in (present | change).items() if value is not None}
            elif isinstance(present, tuple):
                changes[name] = present + change
        return replace(self, **changes)

    def read(self, config: Config) -> Settings:
        settings = {name: config.get(*key) for name, key in self.keys.items()}
        for rule in self.rules.values():
            settings |= rule.read(config)
        return settings

    def write(self, settings: Settings) -> Json:
        entries = {key: settings[name] for name, (key, _) in self.keys.items()}
        for rule in self.rules.values():
            entries |= rule.write(settings)
        return entries

    def names_for(self, settings: Settings) -> Names:
        return self.names(settings) if callable(self.names) else self.names
