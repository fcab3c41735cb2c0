"""A step's logs, packed into one tensor so that the host gets them in one read."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mila import dtypes, ops
from mila.backend.core import Spec
from mila.callbacks.callback import Logs
from mila.graph import Readable


@dataclass(frozen=True)
class Layout:
    """The logs by sorted name, with a `Spec` for each value that is in the packed tensor."""

    entries: Logs

    def unpack(self, packed: NDArray[Any] | None) -> Logs:
        logs, start = dict(self.entries), 0
        for name, spec in self.entries.items():
            if isinstance(spec, Spec):
                assert packed is not None
                values = packed[start : start + spec.size]
                logs[name] = values.item() if spec.size == 1 else values.reshape(spec.shape)
                start += spec.size
        return logs


def flatten(logs: Any) -> Logs:
    """Sorted by name, with the entries of inner dicts lifted out."""
    if not isinstance(logs, dict):
        raise TypeError(
            f"`train_step` and `test_step` must return a dict such as `{{'loss': loss}}`, but one gave {logs!r:.80}."
        )
    flat: Logs = {}
    for name, value in logs.items():
        flat |= flatten(value) if isinstance(value, dict) else {name: value}
    return dict(sorted(flat.items()))


def pack(logs: Any) -> tuple[Any, Layout]:
    """The tensors among the logs as one vector, or None if there are none."""
    logs = flatten(logs)
    tensors = {
        name: ops.convert_to_tensor(value)
        for name, value in logs.items()
        if isinstance(value, Readable | list | tuple | np.ndarray)
    }
    layout = Layout(logs | {name: tensor.spec for name, tensor in tensors.items()})
    dtype = dtypes.promote("float32", *(tensor.dtype for tensor in tensors.values()))
    parts = [ops.reshape(ops.cast(tensor, dtype), (tensor.size,)) for tensor in tensors.values()]
    return (ops.concatenate(parts) if parts else None), layout
