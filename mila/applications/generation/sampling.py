"""Choosing the next token from its logits."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mila import checks, ops, random
from mila.graph import Tensor, Variable
from mila.ops import fused
from mila.random import seeds

_WHOLE = 1 << 30
"""Shares are counted in so many parts."""


@dataclass(frozen=True)
class Sampling:
    temperature: float = 1.0
    top_k: int | None = None
    top_p: float | None = None
    seed: seeds.Seed = None
    min_p: float | None = None
    repetition_penalty: float = 1.0

    def __post_init__(self) -> None:
        checks.number("generate", "temperature", self.temperature)
        if self.top_k is not None:
            checks.integer("generate", "top_k", self.top_k)
        if self.top_p is not None:
            checks.number("generate", "top_p", self.top_p, "(0, 1]")
        if self.min_p is not None:
            checks.number("generate", "min_p", self.min_p, "[0, 1]")
        checks.number("generate", "repetition_penalty", self.repetition_penalty, "(0, inf)")


def _number(dtype: str) -> Variable:
    return Variable(1, dtype=dtype, trainable=False)


class Sampler:
    """Draws ids on the device. The numbers and the seed are variables, and change with no new trace."""

    def __init__(self, batch: int, vocabulary_size: int) -> None:
        self._temperature, self._penalty = _number("float32"), _number("float32")
        self._count, self._share, self._reach = _number("int32"), _number("int32"), _number("float32")
        """`top_k`, `top_p` in parts of `_WHOLE`, and `min_p` as a distance from the best score."""
        self._seen = Variable(False, (batch, vocabulary_size), "bool", trainable=False)
        self._seeds = random.SeedGenerator(0)

    def start(self, sampling: Sampling, prompts: Sequence[Sequence[int]]) -> dict[str, bool]:
        """Takes in the numbers, and returns what a trace depends on: the keywords for calling it."""
        penalizes = sampling.repetition_penalty != 1
        if penalizes:
            self._penalty.assign(sampling.repetition_penalty)
            self._seen.assign(np.stack([np.bincount(row, minlength=self._seen.shape[1]) > 0 for row in prompts]))
        if sampling.temperature == 0 or sampling.top_k == 1:
            return {"penalizes": penalizes, "draws": False}
        self._temperature.assign(max(sampling.temperature, np.finfo("float32").tiny))
        self._reach.assign(-math.log(sampling.min_p) if sampling.min_p else math.inf)
        self._count.assign(min(sampling.top_k or 1, self._seen.shape[1]))
        self._share.assign(math.ceil((sampling.top_p or 1) * _WHOLE))
        self._seeds.state.assign(seeds.host_rng(sampling.seed).integers(2**62))
        limits = {"top_k": sampling.top_k is not None, "top_p": sampling.top_p not in (None, 1)}
        return {"penalizes": penalizes, "draws": True, **limits}

    def __call__(self, logits: Tensor, penalizes: bool, draws: bool, **limits: bool) -> Tensor:
        """(B, vocabulary) -> (B, 1)."""
        if penalizes:
            logits = ops.cast(logits, "float32")
            lowered = ops.where(logits < 0, logits * self._penalty, logits / self._penalty)
            logits = ops.where(self._seen, lowered, logits)
        ids = self._drawn(ops.cast(logits, "float32"), **limits) if draws else ops.argmax(logits, -1, keepdims=True)
        if penalizes:
            self._seen.assign(self._seen.value | ops.equal(ops.arange(logits.shape[1]), ids))
        return ids

    def _drawn(self, logits: Tensor, top_k: bool, top_p: bool) -> Tensor:
        """Each limit is a greatest distance from the best logit, so tokens that tie stay or go together."""
        distances = ops.max(logits, -1, keepdims=True) - logits
        scores = -distances / self._temperature
        if top_k:
            scores = ops.where(distances <= fused.cutoff(distances, None, self._count.value), scores, -np.inf)
        if top_p:
            shares = ops.cast(ops.round(ops.softmax(scores) * _WHOLE), "int32")
            scores = ops.where(distances <= fused.cutoff(distances, shares, self._share.value), scores, -np.inf)
        return random.categorical(ops.where(-scores <= self._reach, scores, -np.inf), 1, seed=self._seeds)
