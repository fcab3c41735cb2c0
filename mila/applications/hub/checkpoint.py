"""A checkpoint's folder, here or on the Hub."""

import os
import re
from collections.abc import Collection
from pathlib import Path

from mila import atomic
from mila.applications.hub import tensors
from mila.applications.hub.tensors import Stored
from mila.applications.preprocessors import text
from mila.applications.preprocessors.files import PROCESSOR_FILES, Files, json_object, parsed
from mila.extras import require
from mila.saving.places import PathLike

CONFIG, GENERATION = "config.json", "generation_config.json"
WEIGHTS, _INDEX = "model.safetensors", "model.safetensors.index.json"
SPARE = "spare.safetensors"
"""Among a model's files, the tensors that it has no use for but `transformers` expects back."""
_OF_SENTENCES = ("modules.json", "sentence_bert_config.json", "config_sentence_transformers.json")
_OF_MODULES = (f"?_Pooling/{CONFIG}", f"?_Dense/{CONFIG}", f"?_Dense/{WEIGHTS}")
SMALL_FILES = frozenset({CONFIG, GENERATION, *text.FILES, *PROCESSOR_FILES, *_OF_SENTENCES, *_OF_MODULES})
"""Patterns for all that a model keeps beside its weights."""
_READ_TOGETHER = ((*text.FILES, *_OF_SENTENCES), PROCESSOR_FILES)
_HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")


def read_files(folder: Path, patterns: Collection[str] = SMALL_FILES) -> dict[str, bytes]:
    paths = sorted(path for pattern in patterns for path in folder.glob(pattern))
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


def write_files(folder: Path, files: Files) -> None:
    """Each is replaced in one step."""
    for name, content in files.items():
        with atomic.replacing(folder / name) as stream:
            stream.write(content)


def set_aside_others(folder: Path, files: Files) -> None:
    """Renames what is left of an earlier tokenizer or processor, which would be read with these files or for them."""
    for group in _READ_TOGETHER:
        if not files.keys().isdisjoint(group):
            for name in group:
                if name not in files and (folder / name).exists():
                    (folder / name).replace(folder / f"{name}.old")


class Checkpoint:
    """A model on the Hub has its weights fetched only once its config has been accepted."""

    def __init__(self, name_or_folder: PathLike, revision: str | None) -> None:
        self.name, self._revision = os.fspath(name_or_folder), revision
        self._folder = Path(self.name).expanduser()
        self._is_remote = not self._folder.is_dir()
        is_hub_name = isinstance(name_or_folder, str) and _HUB_NAME.fullmatch(name_or_folder)
        if self._is_remote and (self._folder.exists() or not is_hub_name):
            raise FileNotFoundError(f"'{self.name}' is not a folder. Give the folder that holds {CONFIG}.")
        if revision is not None and not self._is_remote:
            raise ValueError(f"'{self.name}' is a folder here, which has no {revision=}. Leave that out, or move it.")
        self._fetch(_INDEX, *SMALL_FILES)
        self.files = read_files(self._folder)
        if CONFIG not in self.files:
            raise FileNotFoundError(f"'{self.name}' has no {CONFIG}, so it is no Hugging Face checkpoint.")
        for name in self.files:
            if name.endswith(".json"):
                parsed(self.files, name)  # A damaged file is named now, and not after hours of training.

    def _fetch(self, *files: str) -> None:
        if self._is_remote:
            download = require("huggingface_hub", "text").snapshot_download
            try:
                self._folder = Path(download(self.name, revision=self._revision, allow_patterns=list(files)))
            except OSError as error:
                raise OSError(f"'{self.name}' is not a folder, and the Hub did not give it: {error}") from error

    def weight_files(self) -> list[Path]:
        names = [WEIGHTS]
        if (self._folder / _INDEX).exists() and not (self._folder / WEIGHTS).exists():
            shards = json_object(read_files(self._folder, [_INDEX]), _INDEX).get("weight_map")
            names = sorted(set(map(str, shards.values()))) if isinstance(shards, dict) else []
            if not names or any(Path(name).name != name for name in names):
                raise ValueError(f"The {_INDEX} of '{self.name}' must name files of its own folder in `weight_map`.")
        self._fetch(*names)
        for name in names:
            if not (self._folder / name).is_file():
                raise FileNotFoundError(f"'{self.name}' has no {name}. mila reads only safetensors, never pickles.")
        return [self._folder / name for name in names]


def tensors_in(paths: list[Path]) -> dict[str, Stored]:
    return {name: stored for path in paths for name, stored in tensors.index(path).items()}
