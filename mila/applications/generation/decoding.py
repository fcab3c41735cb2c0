"""The two programs of generation: one reads the prompts, and the other adds a token to each row."""

from collections import OrderedDict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from mila import ops
from mila.applications.generation.sampling import Sampler, Sampling
from mila.compiler.function import Function
from mila.graph import Tensor, Variable
from mila.graph.variable import context_for
from mila.layers.language.cache import Cache

if TYPE_CHECKING:
    from mila.applications.models.decoder import PretrainedDecoder

Source: TypeAlias = Mapping[str, NDArray[Any]]
"""The inputs of the model's encoder, if it has one."""

_KEPT = 3
_LEAST_CAPACITY = 64


class Decoding:
    """Continues `batch` prompts up to `capacity` positions. All that passes between its steps stays on the device."""

    def __init__(self, model: "PretrainedDecoder", batch: int, capacity: int) -> None:
        self._model, self._capacity = model, capacity
        self._store: dict[Hashable, Variable] = {}
        self._latest, self._positions = (Variable(0, (batch, 1), "int32", trainable=False) for _ in range(2))
        self._sampler = Sampler()
        context = context_for(model.weights)
        self._read_prompts, self._step = Function(self._prompt_pass, context), Function(self._token_pass, context)

    def run(self, prompts: Sequence[Sequence[int]], source: Source, sampling: Sampling) -> Iterator[NDArray[Any]]:
        """The next id of every row, again and again. The caller must stop before the longest row passes `capacity`."""
        choice = self._sampler.start(sampling)
        yield self._read_prompts(*self._padded(prompts), dict(source), **choice).numpy()[:, 0]
        step = self._step.prepare(**choice)[0].program
        while True:
            yield step.run_to_host([])[0][:, 0]

    def logits_after(self, prompts: Sequence[Sequence[int]], source: Source) -> NDArray[Any]:
        """For a caller that chooses tokens by rules of its own, and passes them to `logits_with`."""
        logits: NDArray[Any] = self._read_prompts(*self._padded(prompts), dict(source)).numpy()
        return logits

    def logits_with(self, ids: Sequence[int]) -> NDArray[Any]:
        logits: NDArray[Any] = self._step(np.array(ids, "int32")[:, None]).numpy()
        return logits

    def _padded(self, prompts: Sequence[Sequence[int]]) -> tuple[NDArray[Any], NDArray[Any]]:
        lengths = np.array([[len(prompt)] for prompt in prompts], "int32")
        ids = np.zeros((len(prompts), min(bucket(int(lengths.max())), self._capacity)), "int32")
        ids[np.arange(ids.shape[1]) < lengths] = np.concatenate(prompts)
        return ids, lengths

    def _prompt_pass(self, ids: Tensor, lengths: Tensor, source: dict[str, Tensor], **choice: Any) -> Tensor:
        batch, length = ids.shape
        cache = Cache(self._store, self._capacity, ops.broadcast_to(ops.arange(length), ids.shape), is_first=True)
        features = self._model._features(ids, self._model._sight_of(cache, source))
        self._positions.assign(lengths)
        return self._choose(features[np.arange(batch), lengths[:, 0] - 1], **choice)

    def _token_pass(self, ids: Tensor | None = None, **choice: Any) -> Tensor:
        cache = Cache(self._store, self._capacity, self._positions.value, is_first=False)
        features = self._model._features(self._latest.value if ids is None else ids, self._model._sight_of(cache, {}))
        self._positions.assign_add(1)
        return self._choose(features[:, 0], **choice)

    def _choose(self, features: Tensor, **choice: Any) -> Tensor:
        logits = self._model._logits(features)
        return self._latest.assign(self._sampler(logits, **choice)).value if choice else ops.cast(logits, "float32")


class Decodings:
    """Those of a model's latest sizes of request. A copy of the model starts without any."""

    def __init__(self) -> None:
        self._idle: OrderedDict[Hashable, Decoding] = OrderedDict()

    @contextmanager
    def lent(self, model: "PretrainedDecoder", batch: int, length: int, source: Source) -> Iterator[Decoding]:
        """It is out of the table while it works, so that other streams and threads get their own."""
        capacity = max(bucket(length), _LEAST_CAPACITY)
        capacity = min(capacity, model.style.context_length or capacity)
        size = batch, capacity, *(array.shape for array in source.values())
        decoding = self._idle.pop(size, None) or Decoding(model, batch, capacity)
        try:
            yield decoding
        finally:
            self._idle[size] = decoding
            if len(self._idle) > _KEPT:
                self._idle.popitem(last=False)

    def __reduce__(self) -> tuple[Any, ...]:
        return Decodings, ()


def bucket(length: int) -> int:
    """Rounds up to 8, 12, 16, 24, 32, 48..., so that many lengths share a program and under a third is padding."""
    power = 1 << max(length - 1, 7).bit_length()
    return power * 3 // 4 if 8 < length <= power * 3 // 4 else power
