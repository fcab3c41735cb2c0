"""A vector for each text, as sentence-transformers makes it. Texts are packed into rows, so none is padded."""

import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from mila import checks
from mila.applications.generation.decoding import bucket
from mila.applications.hub.tensors import deserialized
from mila.applications.preprocessors import text
from mila.applications.preprocessors.files import Files, damaged, json_object, parsed
from mila.applications.transformer.style import Style
from mila.compiler.function import Function
from mila.utils.sequences import pack_sequences

Array: TypeAlias = NDArray[Any]
Encode: TypeAlias = Callable[[object, int | None], list[text.Encoding]]
"""From texts, and the length to cut them to."""

_TEXTS_AT_ONCE = 4096
_TOKENS_A_BATCH = 2048
_USUAL_ROW = 256
_POOLINGS: dict[str, Callable[[Array], Array]] = {
    "cls": lambda states: states[0],
    "max": lambda states: states.max(0),
    "mean": lambda states: states.mean(0),
    "mean_sqrt_len": lambda states: states.sum(0) / len(states) ** 0.5,
    "weightedmean": lambda states: np.average(states, 0, np.arange(1, len(states) + 1)),
    "lasttoken": lambda states: states[-1],
}
"""In the order in which several are joined."""
_AROUND_A_MODE = re.compile("^pooling_mode_|_tokens?$")
_ACTIVATIONS: dict[str, Callable[[Array], Array]] = {"Identity": np.asarray, "Tanh": np.tanh}


class Embedder:
    """`states` gives a model's last hidden states for what `pack_sequences` makes."""

    def __init__(self, style: Style, states: Function) -> None:
        self._style, self._states = style, states

    def vectors(self, texts: object, modules: "Modules", encode: Encode) -> Array:
        rows = [modules.prepared(row) for row in text.rows_of(texts)]
        stand_in = modules.finished(modules.pooled(np.ones((1, self._style.width)))[None])
        parts = [stand_in[:0]]  # Even no texts give a matrix of the right width.
        limit = modules.max_length
        if limit and self._style.context_length:
            limit = min(limit, self._style.context_length)
        for start in range(0, len(rows), _TEXTS_AT_ONCE):
            ids = [encoding.ids for encoding in encode(rows[start : start + _TEXTS_AT_ONCE], limit)]
            if not all(ids):
                raise ValueError(f"Text {start + ids.index([])} has no tokens to embed. Drop or replace it.")
            pooled = {number: modules.pooled(states) for number, states in self._states_of(ids)}
            parts.append(modules.finished(np.stack([pooled[number] for number in range(len(ids))])))
        vectors = np.concatenate(parts, dtype="float32")
        return vectors[0] if isinstance(texts, str | bytes) else vectors

    def _states_of(self, ids: Sequence[list[int]]) -> Iterator[tuple[int, Array]]:
        """Each text's number and states. Rows and batches come in a few sizes, so that calls share their programs."""
        longest, total = max(map(len, ids)), sum(map(len, ids))
        length = bucket(max(longest, min(total, _USUAL_ROW)))
        packed = pack_sequences(ids, length)
        in_row: list[list[tuple[int, slice]]] = [[] for _ in packed.tokens]
        for number, (row, steps) in enumerate(packed.places):
            in_row[row].append((number, steps))
        power_of_two = 1 << (len(in_row) - 1).bit_length()
        size = min(max(_TOKENS_A_BATCH // length, 1), power_of_two)
        for start in range(0, len(in_row), size):
            parts = (part[start : start + size] for part in packed)
            states = self._states(*(np.pad(part, [(0, size - len(part)), (0, 0)]) for part in parts)).numpy()
            for row, places in zip(states.astype("float32", copy=False), in_row[start : start + size], strict=False):
                yield from ((number, row[steps]) for number, steps in places)


class Modules:
    """What a sentence-transformers checkpoint does before and after the transformer."""

    def __init__(self, files: Files, prompt: str | None) -> None:
        own = json_object(files, "sentence_bert_config.json")
        shared = json_object(files, "config_sentence_transformers.json")
        self.max_length, self._lowers = own.get("max_seq_length"), own.get("do_lower_case")
        if prompt is None:
            prompt = (shared.get("prompts") or {}).get(shared.get("default_prompt_name"), "")
        self._prompt = prompt
        self._poolings = [_POOLINGS["mean"]]
        self._steps: list[Callable[[Array], Array]] = []
        for kind, folder in _modules(files):
            checks.one_of("embed", "module", kind, ("Transformer", "Pooling", "Dense", "Normalize"))
            if kind == "Pooling":
                self._poolings = self._read_pooling(files, f"{folder}/config.json")
            elif kind == "Dense":
                self._steps.append(_dense(files, folder))
            elif kind == "Normalize":
                self._steps.append(_normalized)

    def _read_pooling(self, files: Files, name: str) -> list[Callable[[Array], Array]]:
        config = json_object(files, name)
        if self._prompt and not config.get("include_prompt", True):
            raise ValueError(f"The checkpoint's {name} has include_prompt=False, which mila does not support.")
        named = config.get("pooling_mode")
        switches = [key for key, is_on in config.items() if key.startswith("pooling_mode_") and is_on]
        spelled = np.atleast_1d(named or switches).tolist()
        modes = [checks.one_of(name, "pooling_mode", _AROUND_A_MODE.sub("", str(mode)), _POOLINGS) for mode in spelled]
        if not modes:
            raise damaged(name, "it is missing, or names no pooling")
        if not named:
            modes.sort(key=list(_POOLINGS).index)
        return [_POOLINGS[mode] for mode in modes]

    def prepared(self, row: list[str]) -> list[str]:
        texts = [(self._prompt + row[0]).strip(), *map(str.strip, row[1:])]
        return [each.lower() for each in texts] if self._lowers else texts

    def pooled(self, states: Array) -> Array:
        return np.concatenate([pool(states) for pool in self._poolings])

    def finished(self, vectors: Array) -> Array:
        for step in self._steps:
            vectors = step(vectors)
        return vectors


def _modules(files: Files) -> list[tuple[str, str]]:
    """The class and the folder of each."""
    listed = parsed(files, "modules.json") if "modules.json" in files else []
    try:
        return [(module["type"].rpartition(".")[2], module["path"]) for module in listed]
    except (TypeError, KeyError, AttributeError):
        raise damaged("modules.json", "each module needs a type and a path") from None


def _normalized(vectors: Array) -> Array:
    return np.asarray(vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12))


def _dense(files: Files, folder: str) -> Callable[[Array], Array]:
    name = f"{folder}/model.safetensors"
    if name not in files:
        raise FileNotFoundError(f"The checkpoint has no {name}. mila reads only safetensors, never pickles.")
    function = str(json_object(files, f"{folder}/config.json").get("activation_function", "Tanh")).rpartition(".")[2]
    activation = _ACTIVATIONS[checks.one_of(folder, "activation_function", function, _ACTIVATIONS)]
    weights = deserialized(files, name)
    if "linear.weight" not in weights:
        raise damaged(name, "it has no tensor 'linear.weight'")
    kernel, bias = weights["linear.weight"].astype("float32").T, np.asarray(weights.get("linear.bias", 0), "float32")
    return lambda vectors: activation(vectors @ kernel + bias)
