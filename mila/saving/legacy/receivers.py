"""Where a model that was built in code would compute something else with old weights than their own model did."""

import itertools

from mila.layers import Flatten, Layer
from mila.layers.convolution.pooling import Pooling
from mila.layers.tracking import layers_from
from mila.ops.structured.geometry import THEANO_PADDING
from mila.registry import marks
from mila.saving.legacy import Origin
from mila.saving.legacy.weights import Convolving
from mila.saving.state.restoration import Restoration


def check(model: Layer, origin: Origin, restoration: Restoration) -> None:
    layers = layers_from(model)
    if origin.keras_version < (2, 1, 6):
        after = list(itertools.dropwhile(lambda layer: not _moves_channels(layer), layers))
        if any(weight in restoration.values for layer in after for weight in layer.weights):
            raise ValueError(
                f"Flatten '{after[0].name}' moves the channels last, but the weights behind it were trained without "
                'that. Give it `data_format="channels_last"`, which keeps the order.'
            )
    if origin.is_theano:
        marked = {part for layer in layers if THEANO_PADDING in marks.of(layer) for part in layers_from(layer)}
        if shifted := [layer.name for layer in layers if layer not in marked and _pads_otherwise(layer)]:
            restoration.warn(
                f'The weights are from Theano, whose `padding="same"` put more before the image than {shifted[:8]} '
                "do. For the same results, pad with a `ZeroPadding` layer, or open a whole model with `load_model`."
            )


def _moves_channels(layer: Layer) -> bool:
    return isinstance(layer, Flatten) and layer.data_format == "channels_first"


def _pads_otherwise(layer: Layer) -> bool:
    if not isinstance(layer, Convolving | Pooling) or layer.padding != "same":
        return False
    if isinstance(layer, Pooling):
        return max(layer.strides) > 1 or not set(layer.pool_size) <= {1, 3}
    return max(layer.kernel_size) > 1 and (max(layer.strides) > 1 or any(taps % 2 == 0 for taps in layer.kernel_size))
