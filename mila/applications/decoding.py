"""The two programs of generation: one reads the prompts, and the other adds a token to each row."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from mila import checks, ops, random
from mila.compiler.function import Function
from mila.graph import Tensor, Variable
from mila.graph.variable import context_for
from mila.layers.language.cache import Cache
from mila.random import seeds

if TYPE_CHECKING:
    from mila.applications.language_model import LanguageModel


@dataclass(frozen=True)
class Sampling:
    temperature: float
    top_k: int | None
    top_p: float | None
    seed: seeds.Seed

    def __post_init__(self) -> None:
        checks.number("generate", "temperature", self.temperature)
        if self.top_k is not None:
            checks.integer("generate", "top_k", self.top_k)
        if self.top_p is not None:
            checks.number("generate", "top_p", self.top_p, "(0, 1]")


class Sampler:
    """Draws ids on the device. The temperature, `top_p` and the seed are variables, and change with no new trace."""

    def __init__(self) -> None:
        self._temperature, self._top_p = (Variable(1.0, dtype="float32", trainable=False) for _ in range(2))
        self._seeds = random.SeedGenerator(0)

    def start(self, sampling: Sampling) -> dict[str, Any]:
        """Takes in the numbers, and returns what a trace depends on: the keywords for calling it."""
        if sampling.temperature == 0 or sampling.top_k == 1:
            return {"top_k": 1, "nucleus": False}
        self._temperature.assign(max(sampling.temperature, np.finfo("float32").tiny))
        self._top_p.assign(sampling.top_p or 1.0)
        self._seeds.state.assign(seeds.host_rng(sampling.seed).integers(2**62))
        return {"top_k": sampling.top_k and int(sampling.top_k), "nucleus": sampling.top_p not in (None, 1)}

    def __call__(self, logits: Tensor, top_k: int | None, nucleus: bool) -> Tensor:
        """(B, vocabulary) -> (B, 1)."""
        if top_k == 1:
            return ops.argmax(logits, -1, keepdims=True)
        logits = ops.cast(logits, "float32")
        logits = (logits - ops.max(logits, -1, keepdims=True)) / self._temperature
        if top_k is None and not nucleus:
            return random.categorical(logits, 1, seed=self._seeds)
        likeliest = ops.argsort(-logits)[:, :top_k]
        logits = ops.take_along_axis(logits, likeliest, -1)
        if nucleus:
            shares = ops.softmax(logits)
            logits = ops.where(ops.cumsum(shares, -1) - shares < self._top_p, logits, -np.inf)
        return ops.take_along_axis(likeliest, random.categorical(logits, 1, seed=self._seeds), -1)


class Decoder:
    """Continues `batch` prompts up to `capacity` positions. All that passes between its steps stays on the device."""

    def __init__(self, model: "LanguageModel", batch: int, capacity: int) -> None:
        self._model, self._capacity = model, capacity
        self._store: dict[Hashable, Variable] = {}
        self._latest, self._positions = (Variable(0, (batch, 1), "int32", trainable=False) for _ in range(2))
        self._sampler = Sampler()
        context = context_for(model.weights)
        self._read_prompts, self._step = Function(self._prompt_pass, context), Function(self._token_pass, context)

    def run(self, prompts: Sequence[Sequence[int]], sampling: Sampling) -> Iterator[NDArray[Any]]:
        """The next id of every row, again and again. The caller must stop before the longest row passes `capacity`."""
        lengths = np.array([[len(prompt)] for prompt in prompts], "int32")
        ids = np.zeros((len(prompts), min(bucket(int(lengths.max())), self._capacity)), "int32")
        ids[np.arange(ids.shape[1]) < lengths] = np.concatenate(prompts)
        choice = self._sampler.start(sampling)
        yield self._read_prompts(ids, lengths, **choice).numpy()[:, 0]
        step = self._step.prepare(**choice)[0].program
        while True:
            yield step.run_to_host([])[0][:, 0]

    def _prompt_pass(self, ids: Tensor, lengths: Tensor, **choice: Any) -> Tensor:
        batch, length = ids.shape
        features = self._features(ids, ops.broadcast_to(ops.arange(length), ids.shape), is_first=True)
        self._positions.assign(lengths)
        return self._choose(features[np.arange(batch), lengths[:, 0] - 1], **choice)

    def _token_pass(self, **choice: Any) -> Tensor:
        features = self._features(self._latest.value, self._positions.value, is_first=False)
        self._positions.assign_add(1)
        return self._choose(features[:, 0], **choice)

    def _features(self, ids: Tensor, positions: Tensor, is_first: bool) -> Any:
        return self._model._features(ids, positions, Cache(self._store, self._capacity, positions, is_first))

    def _choose(self, features: Tensor, **choice: Any) -> Tensor:
        return self._latest.assign(self._sampler(self._model._logits(features), **choice)).value


def bucket(length: int) -> int:
    """Rounds up to 8, 12, 16, 24, 32, 48..., so that many lengths share a program and under a third is padding."""
    power = 1 << max(length - 1, 7).bit_length()
    return power * 3 // 4 if 8 < length <= power * 3 // 4 else power
