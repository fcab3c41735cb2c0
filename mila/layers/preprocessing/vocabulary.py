"""The base of the layers that number tokens."""

import json
from collections import Counter
from collections.abc import Iterable, Mapping, MutableMapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from mila import checks, config, ops
from mila.graph import Tensor
from mila.layers.layer import Layer
from mila.layers.preprocessing import AS_IN_KERAS
from mila.layers.preprocessing.encoding import LONGEST_VECTOR, encode, output_mode_of
from mila.layers.preprocessing.vocabulary_files import read_text, tokens_in
from mila.registry import marks
from mila.registry.configurable import remembers_arguments

Vocabulary: TypeAlias = Iterable[str | bytes | int] | str | PathLike[str]
"""Tokens, or the path of a file of them."""


@dataclass(frozen=True, eq=False)
class _Table:
    """Replaced whole and compared by identity, so that a trace can depend on it."""

    tokens: list[Any]
    ids: dict[Any, int]
    idf_weights: list[float] | None
    left_out: int = 0
    """So many special tokens were not among those given, and are not in a config either."""

    @cached_property
    def integers(self) -> Tensor:
        """The tokens of an `IntegerLookup`."""
        return Tensor.of(np.array(self.tokens or [0], "int64"))

    @cached_property
    def ascending(self) -> tuple[Tensor, Tensor]:
        """Its tokens and its mask in ascending order, and their ids."""
        keys, ids = np.array(sorted(self.ids.items()) or [(0, 0)], "int64").T
        return Tensor.of(keys), Tensor.of(ids.astype("int32"))

    @cached_property
    def largest(self) -> int:
        return int(max(map(abs, self.ids), default=0))

    @cached_property
    def has_other_capitals(self) -> bool:
        """Whether a string token has a capital letter beyond ASCII."""
        return any(not letter.isascii() and letter != letter.lower() for letter in set("".join(self.tokens)))


class _Tally:
    """How often each token has come, and in how many of the documents."""

    def __init__(self) -> None:
        self.counts: Counter[Any] = Counter()
        self.appearances: Counter[Any] = Counter()
        self.documents = 0


class VocabularyLayer(Layer):
    """Ids go to the mask token (in `int` mode), then to the slots for unknown tokens, then to the vocabulary."""

    mask_token: Any
    oov_token: Any
    num_oov_indices = 1
    invert = False
    _fixed_settings = ("mask_token", "oov_token", "num_oov_indices", "output_mode")
    _token_dtype: type | None = None

    def __init__(
        self,
        max_tokens: int | None,
        output_mode: str,
        pad_to_max_tokens: bool,
        vocabulary: Vocabulary | None,
        idf_weights: ArrayLike | None,
        sparse: bool,
        **kwargs: Any,
    ) -> None:
        self._saved_size: int | None = kwargs.pop("vocabulary_size", None)
        kwargs.pop("has_input_vocabulary", None)
        if kwargs.get("dtype") == "string":
            del kwargs["dtype"]
        super().__init__(**kwargs)
        checks.unsupported(self, sparse=sparse)
        self.output_mode = output_mode_of(self, output_mode, "int", "tf_idf")
        if self.invert:
            checks.one_of(self, "output_mode", output_mode, ["int"])
        if max_tokens is not None or pad_to_max_tokens:
            checks.integer(self, "max_tokens", max_tokens, least=max(2, len(self._special_tokens()) + 1))
        self.max_tokens, self.pad_to_max_tokens, self.sparse = max_tokens, pad_to_max_tokens, sparse
        self.autocast = False
        marks.put(self, marks.in_force() & {AS_IN_KERAS})
        self._table = _Table([], {}, None)
        self._tally: _Tally | None = None
        if vocabulary is not None:
            self.set_vocabulary(vocabulary, idf_weights)

    def _tokens_of(self, values: Iterable[Any]) -> list[Any]:
        """The values as plain Python tokens."""
        raise NotImplementedError

    def _special_tokens(self) -> list[Any]:
        masks = [self.mask_token] if self.mask_token is not None and self.output_mode == "int" else []
        return masks + [self.oov_token] * self.num_oov_indices

    @property
    def _first_oov_id(self) -> int:
        return len(self._special_tokens()) - self.num_oov_indices

    @property
    def vocabulary(self) -> list[Any] | None:
        return self.get_vocabulary() if self._table.tokens else None

    @property
    def idf_weights(self) -> list[float] | None:
        return self._table.idf_weights and self._table.idf_weights[: self.vocabulary_size()]

    def get_vocabulary(self, include_special_tokens: bool = True) -> list[Any]:
        """The tokens, in the order of their ids."""
        return (self._special_tokens() if include_special_tokens else []) + self._table.tokens

    def vocabulary_size(self) -> int:
        """How many ids there are, counting those of the mask and of unknown tokens."""
        return len(self._special_tokens()) + len(self._table.tokens)

    def set_vocabulary(self, vocabulary: Vocabulary, idf_weights: ArrayLike | None = None) -> None:
        """Takes the tokens, or the path of a file with one on each line. `tf_idf` needs a weight for each."""
        if isinstance(vocabulary, str | PathLike):
            vocabulary = tokens_in(Path(vocabulary))
        given, special = self._tokens_of(vocabulary), self._special_tokens()
        tokens = given[len(special) :] if given[: len(special)] == special else given
        if problem := self._problem_with(tokens, len(given), idf_weights):
            raise ValueError(f"{self._owner} cannot use this vocabulary: {problem}.")
        left_out = len(special) + len(tokens) - len(given)
        if idf_weights is not None:
            idf_weights = np.asarray(idf_weights, float).tolist()
            idf_weights = [float(np.mean(idf_weights))] * left_out + idf_weights
        ids = {token: index for index, token in enumerate(tokens, len(special))}
        if self.mask_token is not None:
            ids[self.mask_token] = 0 if self.output_mode == "int" else -1
        self._table = _Table(tokens, ids, idf_weights, left_out)

    def _problem_with(self, tokens: list[Any], count: int, idf_weights: ArrayLike | None) -> str | None:
        if not tokens:
            return "it has no tokens"
        if repeated := [token for token, times in Counter(tokens).items() if times > 1]:
            return f"it repeats {repeated[:5]}"
        if self.mask_token in tokens or (self.invert and self.oov_token in tokens):
            return f"the reserved tokens {self._special_tokens()} must come first or be left out"
        if self.max_tokens and len(self._special_tokens()) + len(tokens) > self.max_tokens:
            return f"with {self._special_tokens()}, its {len(tokens)} tokens exceed max_tokens={self.max_tokens}"
        if (idf_weights is None) == (self.output_mode == "tf_idf"):
            return "output_mode='tf_idf' needs `idf_weights`, and no other mode takes them"
        if idf_weights is not None and np.shape(idf_weights) != (count,):
            return f"it has {count} tokens, but `idf_weights` has shape {np.shape(idf_weights)}"
        return None

    def _documents(self, batch: NDArray[Any]) -> Iterable[Sequence[Any]]:
        """The tokens of each."""
        raise NotImplementedError

    def _learn(self, batches: Iterable[NDArray[Any]]) -> None:
        self.reset_state()
        for batch in batches:
            self.update_state(batch)
        self.finalize_state()

    def reset_state(self) -> None:
        """Forgets the tokens that it has counted. The vocabulary stays."""
        self._tally = None

    def update_state(self, data: ArrayLike) -> None:
        """Counts the tokens of one more batch."""
        self._tally = tally = self._tally or _Tally()
        for document in self._documents(np.atleast_1d(np.asarray(data, self._token_dtype))):
            tally.documents += 1
            tally.counts.update(document)
            if self.output_mode == "tf_idf":
                tally.appearances.update(set(document))

    def finalize_state(self) -> None:
        """Keeps the most frequent of the tokens, if any were counted. As in Keras, the greater token wins a tie."""
        tally, self._tally = self._tally, None
        if tally is None:
            return
        counts = tally.counts
        ranked = sorted(counts.keys() - {self.mask_token, self.oov_token}, key=lambda t: (counts[t], t), reverse=True)
        tokens = ranked[: self.max_tokens - len(self._special_tokens())] if self.max_tokens else ranked
        idf = None
        if self.output_mode == "tf_idf":
            idf = [np.log1p(tally.documents / (1 + tally.appearances[token])) for token in tokens]
        self.set_vocabulary(tokens, idf)

    def _require_vocabulary(self) -> None:
        if not self._table.tokens:
            raise ValueError(f"{self._owner} has no vocabulary yet. Call `adapt` or `set_vocabulary` first.")

    @property
    def _known_size(self) -> int | None:
        """`vocabulary_size`, if there is a vocabulary or a file that is being read says how large it will be."""
        return self.vocabulary_size() if self._table.tokens else self._saved_size

    @property
    def _depth(self) -> int:
        """The length of its vectors."""
        if not (self.pad_to_max_tokens or self._saved_size):
            self._require_vocabulary()
        depth = self.max_tokens if self.pad_to_max_tokens else self._known_size
        return checks.integer(self, "max_tokens", depth, most=LONGEST_VECTOR)

    def _encoded(self, ids: Tensor) -> Tensor:
        if self.output_mode == "int":
            return ids
        depth = self._depth
        if self.output_mode != "tf_idf":
            return encode(ids, self.output_mode, depth, "int32")
        idf, floatx = self.idf_weights or [], config.floatx()
        return ops.multiply(encode(ids, "count", depth, floatx), np.pad(idf, (0, depth - len(idf))).astype(floatx))

    def get_config(self) -> dict[str, Any]:
        config = super().get_config()
        if self._table.left_out and not remembers_arguments(self):
            config |= {key: config[key][self._table.left_out :] for key in ("vocabulary", "idf_weights") if config[key]}
        return config | {"vocabulary_size": self.vocabulary_size() if self._table.tokens else None}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        if isinstance(path := config.get("vocabulary"), str):
            raise ValueError(f"A saved {cls.__name__} may not read the file {path!r}. Put its tokens in the config.")
        return super().from_config(config)

    def save_own_variables(self, store: MutableMapping[str, ArrayLike]) -> None:
        if self.idf_weights is not None:
            store["idf_weights"] = np.asarray(self.idf_weights, "float32")

    def load_own_variables(self, store: Mapping[str, ArrayLike]) -> None:
        if "idf_weights" in store:
            self._table = replace(self._table, idf_weights=np.asarray(store["idf_weights"]).tolist())

    def save_assets(self, dir_path: str) -> None:
        """Keras reads the text file, which cannot hold a token with a line break or with half of an emoji."""
        if tokens := self.vocabulary:
            Path(dir_path, "vocabulary.txt").write_text("\n".join(map(str, tokens)), "utf-8", "backslashreplace")
            Path(dir_path, "vocabulary.json").write_text(json.dumps(tokens), "utf-8")

    def load_assets(self, dir_path: str) -> None:
        exact, lines = Path(dir_path, "vocabulary.json"), Path(dir_path, "vocabulary.txt")
        if exact.exists() or lines.exists():
            tokens = json.loads(read_text(exact)) if exact.exists() else read_text(lines).split("\n")
            idf = self._table.idf_weights
            if tokens != self.vocabulary:
                self.set_vocabulary(tokens, idf and idf[: len(tokens)])
