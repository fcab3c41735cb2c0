"""A layer's arrays: from the layouts of Keras 1, of Theano and of cuDNN to today's."""

from collections.abc import Callable, Mapping

import numpy as np

from mila.graph import Variable
from mila.layers import Layer
from mila.layers.convolution.base import BaseConv
from mila.layers.convolution.depthwise import DepthwiseConv, SeparableConv
from mila.layers.convolution.transposed import ConvTranspose
from mila.layers.recurrent.cells import GRUCell, LSTMCell
from mila.layers.recurrent.convolutional import ConvLSTMCell
from mila.layers.tracking import layers_from
from mila.layers.weights import Weights
from mila.saving.containers.hdf5 import Array, Named
from mila.saving.legacy import Origin

Convolving = BaseConv | ConvLSTMCell

_GATE_ORDERS = {"icfo": "ifco", "zrh": "zrh"}


def join_gates(stored: Named) -> Named:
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


def rearranged(layer: Layer, stored: Mapping[Variable, Array], origin: Origin) -> dict[Variable, Array]:
    """Those arrays for the layer, and for the layers within it, that were stored in another layout."""
    found: dict[Variable, Array] = {}
    for part in layers_from(layer):
        own = {weight: stored[weight] for weight in Weights.of(part).own if weight in stored}
        if isinstance(part, Convolving):
            kernels = {weight: _kernel(part, weight, array, origin) for weight, array in own.items() if array.ndim > 2}
            found |= {weight: kernel for weight, kernel in kernels.items() if kernel is not own[weight]}
        elif isinstance(part, LSTMCell | GRUCell):
            found |= _from_cudnn(part, own)
    return found


def _from_cudnn(cell: LSTMCell | GRUCell, own: Mapping[Variable, Array]) -> dict[Variable, Array]:
    """cuDNN has two biases in one vector, and each gate's matrix lies in memory as its transpose."""
    if not own or cell.bias is None:
        return {}
    width = cell.kernel.shape[-1]
    if own[cell.bias].shape != (2 * width,):
        return {}
    matrices = [weight for weight in (cell.kernel, cell.recurrent_kernel) if own[weight].shape == weight.shape]
    gates, biases = width // cell.units, own[cell.bias].reshape(2, width)
    found = {w: _by_gate(lambda gate: gate.reshape(cell.units, -1).T, own[w], gates) for w in matrices}
    return found | {cell.bias: biases if isinstance(cell, GRUCell) else biases.sum(0)}


def _kernel(layer: Convolving, weight: Variable, kernel: Array, origin: Origin) -> Array:
    if origin.keras_version < (2,):
        kernel = next((new for new in _readings(layer, kernel) if new.shape == weight.shape), kernel)
    # Theano convolves where every other backend correlates. Keras made up for that only in depthwise kernels.
    is_flipped = origin.is_theano and not isinstance(layer, DepthwiseConv | SeparableConv)
    return np.flip(kernel, tuple(range(kernel.ndim - 2))) if is_flipped else kernel


def _readings(layer: Convolving, kernel: Array) -> list[Array]:
    """What a kernel of Keras 1 may be today, the likelier first. With `dim_ordering="th"` it was (out, in, *window)."""
    gates = 4 if isinstance(layer, ConvLSTMCell) else 1
    turned = _by_gate(lambda gate: np.moveaxis(gate, (0, 1), (-1, -2)), kernel, gates)
    if layer.rank == 1:  # It had an idle second axis, and before Keras 1.1 the order of "th".
        return [each[:, 0] for each in (kernel, turned) if each.shape[1] == 1]
    readings = [turned, kernel] if layer.data_format == "channels_first" else [kernel]
    return [each.swapaxes(-1, -2) for each in readings] if isinstance(layer, ConvTranspose) else readings


def _by_gate(change: Callable[[Array], Array], array: Array, gates: int) -> Array:
    return np.concatenate([change(gate) for gate in np.split(array, gates, axis=-1)], axis=-1)
