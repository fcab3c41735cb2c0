"""Hugging Face checkpoints: a `config.json`, and weights in one safetensors file or in shards."""

import json
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from mila import atomic, dtypes, registry
from mila.applications import tokenizing
from mila.extras import require
from mila.graph import Variable
from mila.registry import Config
from mila.saving import limits
from mila.saving.writing import PathLike

_CONFIG, _GENERATION = "config.json", "generation_config.json"
_WEIGHTS, _INDEX = "model.safetensors", "model.safetensors.index.json"
_HEAD = "lm_head.weight"
_HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")

Tensors: TypeAlias = dict[str, Callable[[], NDArray[Any]]]


class Stored(NamedTuple):
    """A tensor of a checkpoint. It is the next `columns` of a weight's last axis, or all of them."""

    name: str
    weight: Variable | tuple[int, ...]
    """A shape in its place means zeros: a bias that the model goes without."""
    transposed: bool = False
    columns: int | None = None


@dataclass(frozen=True)
class Format:
    """How `transformers` stores one architecture."""

    model_type: str
    architecture: str
    prefix: str
    """Of all names but the head's. Checkpoints of a model without a head leave it out."""
    keys: Mapping[str, tuple[str, Any]]
    """For each of the constructor's arguments, its key in the config, and what a config without that key means."""
    supported: Mapping[str, tuple[Any, ...]]
    """For other keys that change the model, the values that mila can follow. The first is the default."""
    layout: Callable[[Any], Iterable[Stored]]
    """All tensors but the head."""
    derived: str
    """A pattern for the names of tensors that some checkpoints hold although they follow from the config."""
    read_rest: Callable[[Config], Config]
    """The arguments that take more than a change of name."""
    write_rest: Callable[[Any], Config]


class Checkpoint:
    """A folder, or a model on the Hub, whose weights are fetched only once its config has been accepted."""

    def __init__(self, name_or_folder: PathLike, revision: str | None) -> None:
        self.name, self._revision = os.fspath(name_or_folder), revision
        self.folder = Path(self.name).expanduser()
        self._is_remote = not self.folder.is_dir()
        is_hub_name = isinstance(name_or_folder, str) and _HUB_NAME.fullmatch(name_or_folder)
        if self._is_remote and (self.folder.exists() or not is_hub_name):
            raise FileNotFoundError(f"'{self.name}' is not a folder. Give the folder that holds {_CONFIG}.")
        if revision is not None and not self._is_remote:
            raise ValueError(f"'{self.name}' is a folder here, which has no {revision=}. Leave that out, or move it.")
        self._fetch(_CONFIG, _GENERATION, _INDEX, tokenizing.TOKENIZER, *tokenizing.SETTINGS)

    def _fetch(self, *files: str) -> None:
        if self._is_remote:
            download = require("huggingface_hub", "text").snapshot_download
            try:
                self.folder = Path(download(self.name, revision=self._revision, allow_patterns=list(files)))
            except OSError as error:
                raise OSError(f"'{self.name}' is not a folder, and the Hub did not give it: {error}") from error

    def _json(self, name: str) -> Config:
        try:
            content = json.loads((self.folder / name).read_bytes())
        except FileNotFoundError:
            raise FileNotFoundError(f"'{self.name}' has no {name}, so it is no Hugging Face checkpoint.") from None
        except (ValueError, RecursionError) as error:
            raise ValueError(f"The {name} of '{self.name}' is damaged: {error}.") from None
        if not isinstance(content, dict):
            raise ValueError(f"The {name} of '{self.name}' is damaged: it should be a JSON object.")
        return content

    def arguments(self, format: Format) -> Config:
        """The constructor's arguments."""
        config = self._json(_CONFIG)
        supported = {"model_type": (format.model_type,), "quantization_config": (None,), **format.supported}
        for key, values in supported.items():
            if config.get(key, values[0]) not in values:
                raise ValueError(
                    f"'{self.name}' asks for {key}={config[key]!r}, but this class supports only "
                    f"{' or '.join(map(repr, values))}."
                )
        tokens = config | (self._json(_GENERATION) if (self.folder / _GENERATION).exists() else {})
        ends = tokens.get("eos_token_id")
        return {
            **{argument: config.get(key, default) for argument, (key, default) in format.keys.items()},
            "initializer_range": config.get("initializer_range", 0.02),
            "start_token": tokens.get("bos_token_id"),
            "stop_tokens": ends if isinstance(ends, list) else [] if ends is None else [ends],
            **format.read_rest(config),
        }

    def _weight_files(self) -> list[Path]:
        names = [_WEIGHTS]
        if (self.folder / _INDEX).exists() and not (self.folder / _WEIGHTS).exists():
            shards = self._json(_INDEX).get("weight_map")
            names = sorted(set(map(str, shards.values()))) if isinstance(shards, dict) else []
            if not names or any(Path(name).name != name for name in names):
                raise ValueError(f"The {_INDEX} of '{self.name}' must name files of its own folder in `weight_map`.")
        self._fetch(*names)
        for name in names:
            if not (self.folder / name).is_file():
                raise FileNotFoundError(f"'{self.name}' has no {name}. mila reads only safetensors, never pickles.")
        return [self.folder / name for name in names]

    @contextmanager
    def opened(self) -> Iterator[Tensors]:
        """A reader for each tensor. Meanwhile a config cannot make far more weights than the files hold."""
        safetensors, paths = require("safetensors", "text"), self._weight_files()
        tensors: Tensors = {}
        with ExitStack() as stack:
            for path in paths:
                try:
                    file = stack.enter_context(safetensors.safe_open(path, "numpy"))
                except safetensors.SafetensorError as error:
                    raise ValueError(f"'{path}' is damaged or cut short: {error}. Fetch it again.") from None
                tensors |= {name: partial(file.get_tensor, name) for name in file.keys()}  # noqa: SIM118
            with registry.reading_file(limits.variable_allowance(sum(path.stat().st_size for path in paths))):
                yield tensors


def _places(format: Format, model: Any) -> Iterator[tuple[Stored, slice, tuple[int, ...]]]:
    """Each tensor, with its columns of the weight and its shape in the file."""
    head = [] if model.head is None else [Stored(_HEAD, model.head.kernel, transposed=True)]
    taken: dict[Any, int] = {}
    for stored in (*format.layout(model), *head):
        *rows, width = stored.weight if isinstance(stored.weight, tuple) else stored.weight.shape
        start, count = taken.get(stored.weight, 0) if stored.columns else 0, stored.columns or width
        taken[stored.weight] = start + count
        yield stored, slice(start, start + count), (count, *reversed(rows)) if stored.transposed else (*rows, count)


def assign(format: Format, model: Any, tensors: Tensors) -> None:
    """Sets every weight, one at a time, and makes sure that no tensor goes unused."""
    unread = {name.removeprefix(format.prefix): read for name, read in tensors.items()}
    parts: list[NDArray[Any]] = []
    for (name, weight, transposed, _), columns, shape in _places(format, model):
        if name not in unread:
            raise ValueError(f"The checkpoint has no tensor '{name}', which its config calls for.")
        array = unread.pop(name)()
        if array.shape != shape or array.dtype.name not in dtypes.FLOATS:
            raise ValueError(
                f"The config calls for floats of shape {shape} in '{name}', but the checkpoint has {array.dtype} "
                f"of shape {array.shape}."
            )
        if isinstance(weight, tuple):
            if array.any():
                raise ValueError(
                    f"The model has no biases, but the checkpoint's '{name}' is not zero: use `use_bias=True`."
                )
            continue
        parts.append(array.T if transposed else array)
        if columns.stop == weight.shape[-1]:
            weight.assign(np.concatenate(parts, -1) if len(parts) > 1 else parts[0])
            parts.clear()
    if _HEAD in unread:
        table = model.token_embedding.embeddings.numpy()
        if not np.array_equal(unread.pop(_HEAD)().astype(table.dtype), table):
            raise ValueError(
                f"The config ties '{_HEAD}' to the embeddings, but they differ: use `tie_embeddings=False`."
            )
    if extra := [name for name in unread if not re.search(format.derived, name)]:
        raise ValueError(
            f"The checkpoint has {len(extra)} tensors that its config has no use for, such as '{extra[0]}'."
        )


def write(format: Format, model: Any, folder: Path) -> None:
    """Each file is replaced in one step."""
    places = list(_places(format, model))
    written = {id(stored.weight) for stored, _, _ in places}
    if others := [weight.path for weight in model.weights if id(weight) not in written]:
        raise ValueError(
            f"A checkpoint of {format.architecture} has no place for the weights {others[:5]}. "
            "`model.save` and `model.save_weights` keep them."
        )
    arrays = {}
    for (name, weight, transposed, _), columns, shape in places:
        if isinstance(weight, tuple):
            array = np.zeros(shape, dtypes.NUMPY[model.variable_dtype])
        else:
            array = weight.numpy()[..., columns]
        arrays[name if name == _HEAD else format.prefix + name] = np.ascontiguousarray(array.T if transposed else array)
    ends = list(model.stop_tokens)
    tokens = {"bos_token_id": model.start_token, "eos_token_id": ends[0] if len(ends) == 1 else ends or None}
    config = {
        "architectures": [format.architecture],
        "model_type": format.model_type,
        "dtype": model.variable_dtype,
        "initializer_range": model.initializer_range,
        **{key: getattr(model, argument) for argument, (key, _) in format.keys.items()},
        "tie_word_embeddings": model.head is None,
        **format.write_rest(model),
        **tokens,
    }
    files = {
        _WEIGHTS: require("safetensors.numpy", "text").save(arrays, metadata={"format": "pt"}),
        _CONFIG: json.dumps(registry.serialize(config), indent=2).encode(),
        _GENERATION: json.dumps(tokens, indent=2).encode(),
    }
    for name, content in files.items():
        with atomic.replacing(folder / name) as stream:
            stream.write(content)
