"""A layer's arrays: from the layouts of Keras 1 and of Theano to today's."""

import numpy as np

from mila.saving.hdf5 import Array, Named

_GATE_ORDERS = {"icfo": "ifco", "zrh": "zrh"}


def upgrade_weights(stored: Named, generation: int, backend: str) -> Named:
    """The named arrays of one layer's group, which for a nested model holds those of many layers."""
    if generation == 1:
        stored = _join_gates(stored)
        stored = [(name, array[:, 0] if _is_conv1d_kernel(name, array) else array) for name, array in stored]
    if backend == "theano":
        return [(name, _flip(array) if array.ndim > 2 and "kernel" in name else array) for name, array in stored]
    return stored


def _join_gates(stored: Named) -> Named:
    """Keras 1 kept a kernel, a recurrent kernel and a bias for each gate: `lstm_1_W_i`, `lstm_1_U_i`, `lstm_1_b_i`."""
    joined, start = [], 0
    while start < len(stored):
        letters = "".join(name.removesuffix(":0").rpartition("_")[2][:1] for name, _ in stored[start : start + 12])
        old = next((old for old in _GATE_ORDERS if letters.startswith("".join(gate * 3 for gate in old))), None)
        if old is None:
            joined.append(stored[start])
            start += 1
            continue
        for part in range(start, start + 3):
            gates = [stored[part + 3 * old.index(gate)][1] for gate in _GATE_ORDERS[old]]
            joined.append((stored[part][0], np.concatenate(gates, axis=-1)))
        start += 3 * len(old)
    return joined


def _is_conv1d_kernel(name: str, array: Array) -> bool:
    return "convolution1d" in name and array.ndim == 4 and array.shape[1] == 1


def _flip(kernel: Array) -> Array:
    """Theano convolves where every other backend correlates."""
    return np.flip(kernel, tuple(range(kernel.ndim - 2)))
