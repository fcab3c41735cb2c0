"""What every model from a checkpoint has: a family, its settings, and the checkpoint's small files."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar, Generic, Self, TypeVar

from mila import checks, registry
from mila.applications.hub import checkpoint, configs, layout, loading, tasks, tensors, weights
from mila.applications.hub.families import FAMILIES
from mila.applications.hub.family import Config, Settings
from mila.applications.preprocessors.files import Files, json_object
from mila.layers import Embedding, Layer
from mila.layers.quantization.quantizing import Care
from mila.layers.symbolic import Shape
from mila.layers.tracking import layers_from
from mila.models import Model
from mila.saving.places import PathLike, local_path

S = TypeVar("S")


class Pretrained(Model, Generic[S]):
    """It is built when it is made. The settings that its family's configs have are keywords, and then attributes."""

    family: str
    head: Layer | None
    _kind_of_style: ClassVar[type[Any]]
    _task_if_headless: ClassVar[str] = "features"
    """For `from_pretrained` of this class."""

    def __init__(
        self, *, family: str | None = None, task: str | None = None, labels: Sequence[str] | None = None, **kwargs: Any
    ) -> None:
        family = checks.one_of(self, "family", family or getattr(self, "family", ""), FAMILIES)
        row = FAMILIES[family]
        names = row.read(Config({})).keys()
        given = {name: kwargs.pop(name) for name in names if name in kwargs}
        super().__init__(**kwargs)
        self.family, self.task = family, checks.one_of(self, "task", task or next(iter(row.tasks)), row.tasks)
        if (self.task in tasks.LABELLED) != bool(labels):
            raise ValueError(f"{self._owner} needs `labels` exactly if it classifies, but has {task=} and {labels=}.")
        self.labels = None if labels is None else tuple(labels)
        self.style: S = self._kind_of_style(**row.fixed | given).checked(self)
        for name in names:
            setattr(self, name, getattr(self.style, name))
        self._files: dict[str, bytes] = {}
        self.build(self._input_shape())

    def _input_shape(self) -> Shape:
        """That of its main input."""
        return None, None

    def _settings(self) -> Settings:
        return {name: getattr(self, name) for name in FAMILIES[self.family].read(Config({}))}

    def get_config(self) -> dict[str, Any]:
        """The constructor's arguments, in a form that JSON can hold."""
        config = super().get_config()
        return config if "_constructed_with" in vars(self) else config | registry.serialize(self._settings())

    def _trained_whole(self) -> list[Layer]:
        return [] if self.head is None or self.task == "generation" else [self.head]

    def _cares(self) -> dict[Layer, Care]:
        """A head must be able to train, and tables other than the tokens' are too small to matter."""
        tables = (x for x in layers_from(self) if isinstance(x, Embedding) and x.name != "token_embedding")
        heads = [] if self.head is None else layers_from(self.head)
        return dict.fromkeys([*tables, *heads], Care(least_bits=16))

    @classmethod
    def from_pretrained(cls, name_or_folder: PathLike, **keywords: Any) -> Self:
        """As `applications.from_pretrained`, for a checkpoint of this class."""
        model: Self = loading.load(cls, name_or_folder, **keywords)
        return model

    def save_pretrained(self, folder: PathLike) -> None:
        """Writes a folder that `from_pretrained` and `transformers` both load. Adapters are stored merged.

        Files of an earlier tokenizer or processor in the folder, which would change this one, get the suffix ".old".
        """
        path, family, settings = local_path(folder), FAMILIES[self.family], self._settings()
        prefix = "" if self.task == "features" else family.prefix
        promised = weights.promised(self, layout.places(self, family, self.task, settings), family, prefix)
        files = dict(self._current_files())
        if checkpoint.SPARE in files:
            for name, array in tensors.deserialized(files, checkpoint.SPARE).items():
                promised[prefix + name] = tensors.Promised(array.shape, array.dtype.name, array.copy)
            del files[checkpoint.SPARE]
        config = configs.written(json_object(files, checkpoint.CONFIG), family, self.task, settings, self.labels)
        files[checkpoint.CONFIG] = configs.encoded(config | {"dtype": self.variable_dtype})
        if self.task == "generation":
            tokens = family.rules["tokens"].write(settings)
            files[checkpoint.GENERATION] = configs.encoded(json_object(files, checkpoint.GENERATION) | tokens)
        tensors.write(path / checkpoint.WEIGHTS, promised)
        checkpoint.write_files(path, files)
        checkpoint.set_aside_others(path, files)

    def save_assets(self, dir_path: PathLike) -> None:
        """Writes the checkpoint's small files, such as its tokenizer."""
        checkpoint.write_files(Path(dir_path), self._current_files())

    def load_assets(self, dir_path: PathLike) -> None:
        """Takes the small files from a folder, if it has any."""
        if files := checkpoint.read_files(Path(dir_path), [*checkpoint.SMALL_FILES, checkpoint.SPARE]):
            self._take_files(files)

    def _take_files(self, files: Files) -> None:
        self._files = dict(files)

    def _current_files(self) -> Files:
        return self._files
