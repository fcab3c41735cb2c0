"""Choosing the next token from its logits."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from mila import checks, ops, random
from mila.graph import Tensor, Variable
from mila.random import seeds


@dataclass(frozen=True)
class Sampling:
    temperature: float
    top_k: int | None
    top_p: float | None
    seed: seeds.Seed
    min_p: float | None = None
    repetition_penalty: float = 1.0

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
