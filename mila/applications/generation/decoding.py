"""The two programs of generation: one reads a chunk of the prompts, and the other adds a token to each row.

Neither depends on a prompt's length, so a new length waits for no compiler.
"""

from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import takewhile
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from mila import dtypes, ops
from mila.applications.generation.sampling import Sampler, Sampling
from mila.applications.transformer.style import Style
from mila.compiler import outdated
from mila.compiler.function import Compiled, Function
from mila.graph import Tensor, Variable
from mila.graph.changes import Watch
from mila.graph.variable import context_for
from mila.layers import Layer
from mila.layers.language.cache import Cache

Source: TypeAlias = Mapping[str, NDArray[Any]]
"""The inputs of the model's encoder, if it has one."""
Rows: TypeAlias = Sequence[Sequence[int]]

_KEPT = 3
_LEAST_CAPACITY = 64
_MOST_SHARERS = 4
"""So many rows of a batch share one product's rows. More would leave attention too few queries for each key."""
_ROOMY_BYTES = 1 << 30


class Decoder(NamedTuple):
    """What decoding needs of a model."""

    model: Layer
    style: Style
    features: Callable[[Tensor, Cache, Mapping[str, Tensor]], Tensor]
    """The last block's output for ids that follow those in the cache. Only the first pass gets the source."""
    logits: Callable[[Tensor], Tensor]


class _Reader(NamedTuple):
    """The program that read the last prompts, and a watch on its weights."""

    compiled: Compiled
    weights: Watch


class Decoding:
    """Continues `batch` prompts up to `capacity` positions. All that passes between its steps stays on the device."""

    def __init__(self, decoder: Decoder, batch: int, capacity: int) -> None:
        self._decoder, self.capacity = decoder, capacity
        self._store: dict[Hashable, Variable] = {}
        self._latest, self._positions = (Variable(0, (batch, 1), "int32", trainable=False) for _ in range(2))
        self._sampler = Sampler(batch, decoder.style.vocabulary_size or 0)
        context = context_for(decoder.model.weights)
        self._read_chunk, self._step = Function(self._chunk_pass, context), Function(self._token_pass, context)
        self._chunk = min(context.product_rows // min(batch, _MOST_SHARERS), capacity)
        self._held: Rows = []
        """The tokens whose keys and values are in the store, while `_reader` and its weights stay as they were."""
        self._reader: _Reader | None = None
        outdated.note(self)

    def drop_outdated(self) -> bool:
        is_stale = self._reader is not None and not self._reader.compiled.reads.hold()
        if is_stale:
            self._reader = None
        return is_stale

    def run(self, prompts: Rows, source: Source, sampling: Sampling) -> Iterator[NDArray[Any]]:
        """The next id of every row, again and again. The caller must stop before the longest row passes `capacity`."""
        self._start(prompts, source)
        choice = self._sampler.start(sampling, prompts)
        if source:
            yield self._step(None, dict(source), **choice).numpy()[:, 0]
        step, _ = self._step.prepare(None, {}, **choice)
        while True:
            yield step.program.run_to_host([])[0][:, 0]

    def logits_after(self, prompts: Rows, source: Source) -> NDArray[Any]:
        """For a caller that chooses tokens by rules of its own, and passes them to `logits_with`."""
        self._start(prompts, source)
        logits: NDArray[Any] = self._step(None, dict(source)).numpy()
        return logits

    def logits_with(self, ids: Sequence[int]) -> NDArray[Any]:
        logits: NDArray[Any] = self._step(np.array(ids, "int32")[:, None], {}).numpy()
        return logits

    def _start(self, prompts: Rows, source: Source) -> None:
        """The step takes each prompt's last token. Behind an encoder, that is the only one."""
        if not source:
            self._read([list(prompt[:-1]) for prompt in prompts])
        self._latest.assign([prompt[-1:] for prompt in prompts])
        self._positions.assign([[len(prompt) - 1] for prompt in prompts])

    def _read(self, rows: Rows) -> None:
        """Skips what the last prompts began with too.

        Tokens that the step added are read again. It rounds otherwise, and no answer may depend on an earlier call.
        """
        ids, starts = np.zeros((len(rows), self._chunk), "int32"), np.zeros((len(rows), 1), "int32")
        reader, _ = self._read_chunk.prepare(ids, starts)
        if self._reader is None or self._reader.compiled is not reader or self._reader.weights.saw_change:
            weights = reader.program.graph.trace.stored.keys() - self._store.values()
            self._held, self._reader = [[]] * len(rows), _Reader(reader, Watch(weights))
        self._held = list(map(_common_start, self._held, rows))
        starts[:, 0] = [len(known) for known in self._held]
        most_unread = max(len(row) - len(known) for row, known in zip(rows, self._held, strict=True))
        for _ in range(0, most_unread, self._chunk):
            for line, row, (start,) in zip(ids, rows, starts, strict=True):
                part = row[start : start + self._chunk]
                line[: len(part)] = part
            reader.program.run_checked([ids, starts])
            starts += self._chunk
        self._held = rows

    def _chunk_pass(self, ids: Tensor, starts: Tensor) -> None:
        self._decoder.features(ids, Cache(self._store, self.capacity, starts, ids.shape[1]), {})

    def _token_pass(self, ids: Tensor | None, source: dict[str, Tensor], **choice: bool) -> Tensor:
        """Gives the ids that the sampler chooses, or without a `choice` the logits."""
        cache = Cache(self._store, self.capacity, self._positions.value, 1, is_first=bool(source))
        features = self._decoder.features(self._latest.value if ids is None else ids, cache, source)
        self._positions.assign_add(1)
        logits = self._decoder.logits(features[:, 0])
        if not choice:
            return ops.cast(logits, "float32")
        return self._latest.assign(self._sampler(logits, **choice)).value


class Decodings:
    """Those of a model's latest sizes of batch."""

    def __init__(self, decoder: Decoder) -> None:
        self._decoder = decoder
        self._idle: OrderedDict[Hashable, Decoding] = OrderedDict()

    @contextmanager
    def lent(self, batch: int, length: int, source: Source) -> Iterator[Decoding]:
        """It is out of the table while it works, so that other streams and threads get their own."""
        size = batch, *(array.shape for array in source.values())
        decoding = self._idle.pop(size, None)
        if decoding is None or decoding.capacity < length:
            decoding = Decoding(self._decoder, batch, _capacity_for(self._decoder, batch, length))
        try:
            yield decoding
        finally:
            self._idle[size] = decoding
            if len(self._idle) > _KEPT:
                self._idle.popitem(last=False)


def _common_start(a: Sequence[int], b: Sequence[int]) -> list[int]:
    return [token for token, _ in takewhile(lambda pair: pair[0] == pair[1], zip(a, b, strict=False))]


def _capacity_for(decoder: Decoder, batch: int, length: int) -> int:
    """With room for longer requests, which would need new programs. A bias for each slot would make that room slow."""
    style, free = decoder.style, context_for(decoder.model.weights).free_bytes()
    features = (style.num_key_value_heads or style.num_heads) * style.head_width
    slot_bytes = 2 * batch * style.num_layers * features * dtypes.ITEMSIZE[decoder.model.compute_dtype]
    budget = _ROOMY_BYTES if free is None else min(_ROOMY_BYTES, free // 8)
    roomy = 0 if style.positions == "relative" else budget // slot_bytes
    capacity = max(bucket(length), roomy, _LEAST_CAPACITY)
    return min(capacity, style.context_length or capacity)


def bucket(length: int) -> int:
    """Rounds up to 8, 12, 16, 24, 32, 48..., so that many lengths share a program and under a third is padding."""
    if length <= 8:
        return 8
    power = 1 << (length - 1).bit_length()
    between = power * 3 // 4
    return between if length <= between else power
