"""Opens a file of any format and any release of Keras. Formats are told apart by content, never by name."""

import codecs
from collections.abc import Container, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import IO

from mila.saving import configs, legacy, places
from mila.saving.configs import Config
from mila.saving.containers import archive, hdf5, own_group, weight_shards
from mila.saving.containers.hdf5 import Group, Reader, text
from mila.saving.containers.own_group import Manifest
from mila.saving.layouts import by_layer
from mila.saving.places import Place
from mila.saving.scores import Score


@dataclass
class Source:
    path: Path
    reader: Reader
    version: legacy.Version
    manifest: Manifest | None
    assets: Mapping[str, bytes]
    archived_config: Config | None

    @cached_property
    def origin(self) -> legacy.Origin:
        groups = self.layer_groups
        is_theano = self.version < (3,) and groups is not None and by_layer.is_from_theano(self.reader, groups)
        return legacy.Origin(self.version, own_group.read_version(self.reader), is_theano)

    @property
    def score(self) -> Score | None:
        return Score(**self.manifest.score) if self.manifest and self.manifest.score else None

    @property
    def optimizers(self) -> Container[str]:
        """Tells whether an optimizer's state is stored at a path. In the files of Keras, only the groups show that."""
        if self.manifest is not None:
            return self.manifest.optimizers
        return {"optimizer"} if "optimizer_weights" in self.reader.root else self.reader.root

    @property
    def layer_groups(self) -> Group:
        """The weights in the layout of `.h5`, or None if they have that of `.weights.h5`."""
        root = self.reader.root
        if "layer_names" in root.attrs or "layer_names0" in root.attrs:
            return root
        return root["model_weights"] if "model_config" in root.attrs or "keras_version" in root.attrs else None

    def config(self) -> Config:
        """The model's config as it was written, with `compile_config` inside it."""
        config, attributes = self.archived_config, self.reader.root.attrs
        if config is None:
            if "model_config" not in attributes:
                raise ValueError("It has no model's config. If it holds weights, build the model and `load_weights`.")
            config = configs.parse(attributes["model_config"])
            if "training_config" in attributes:
                compiling = configs.parse(attributes["training_config"])
                compiling["optimizer"] = compiling.pop("optimizer_config", compiling.get("optimizer"))
                config["compile_config"] = compiling
        if self.manifest is not None:
            configs.put_own_arguments(config, self.manifest.arguments)
        return config


@contextmanager
def opened(filepath: Place) -> Iterator[Source]:
    """Whatever goes wrong inside the block is a ValueError that names the file."""
    place = places.local(filepath)
    path = Path(places.name_of(place))
    with ExitStack() as stack:
        is_folder = isinstance(place, Path) and place.is_dir()
        stream = None if is_folder else stack.enter_context(places.reading(place))  # A missing file keeps its error.
        stack.enter_context(explaining(before=f"Cannot load '{path}'."))
        yield _archived(path, archive.reading_folder(path), stack) if stream is None else _open(path, stream, stack)


@contextmanager
def explaining(before: str = "", after: str = "") -> Iterator[None]:
    """A damaged file can make any code fail in any way. This makes it a ValueError, with the config at fault."""
    try:
        yield
    except (MemoryError, Warning):
        raise
    except Exception as error:
        cause = str(error) if type(error) is ValueError else f"It is damaged or not supported: {error!r}."
        raise ValueError(" ".join([before, cause, *getattr(error, "__notes__", ())[:1], after]).strip()) from error


def _archived(path: Path, reading: AbstractContextManager[archive.Contents], stack: ExitStack) -> Source:
    contents = stack.enter_context(reading)
    reader = stack.enter_context(hdf5.reading(contents.weights))
    version = legacy.parse_version(contents.keras_version)
    return Source(path, reader, version, own_group.read_manifest(reader), contents.assets, contents.config)


def _open(path: Path, stream: IO[bytes], stack: ExitStack) -> Source:
    signature = stream.read(len(hdf5.SIGNATURE))
    if signature.startswith(archive.SIGNATURE):
        return _archived(path, archive.reading_zip(stream), stack)
    if hdf5.is_hdf5(stream):
        reader = stack.enter_context(hdf5.reading(stream))
    elif signature.removeprefix(codecs.BOM_UTF8).lstrip().startswith(b"{") and path.is_file():
        reader = stack.enter_context(weight_shards.reading(path))
    else:
        problem = f"It starts with {signature!r}, so it is neither HDF5 nor a zip" if signature else "It is empty"
        raise ValueError(f"{problem}. It may be damaged, an incomplete download or a Git LFS pointer.")
    attributes, manifest = reader.root.attrs, own_group.read_manifest(reader)
    unstated = "1" if "layer_names" in attributes or "model_config" in attributes else "3"
    version = legacy.parse_version(text(attributes.get("keras_version", unstated)))
    return Source(path, reader, version, manifest, own_group.read_assets(reader) if manifest else {}, None)
