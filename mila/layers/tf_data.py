"""Layers inside `tf.data.Dataset.map`, where Keras programs preprocess. mila never imports TensorFlow itself."""

import sys
from typing import Any

import numpy as np

from mila import dtypes, tree
from mila.layers.symbolic import KerasTensor


def is_stand_in(x: Any) -> bool:
    """Whether this is a tensor without a value, from a function that TensorFlow is tracing, or a nest with one."""
    if tree.is_nested(x):
        return "tensorflow" in sys.modules and any(map(is_stand_in, tree.leaves_as_given(x)))
    return type(x).__name__ == "SymbolicTensor" and type(x).__module__.startswith("tensorflow.")


def mapped(layer: Any, x: Any, *args: Any, **kwargs: Any) -> Any:
    """TensorFlow's stand-ins for the layer's outputs. The pipeline calls the layer for each element."""
    tf = sys.modules["tensorflow"]
    describe = tf.autograph.experimental.do_not_convert(layer)
    inputs = [tf.convert_to_tensor(leaf) for leaf in tree.flatten(x)]
    described = [KerasTensor(leaf.shape.as_list(), leaf.dtype.name) for leaf in inputs]
    outputs = describe(tree.pack_sequence_as(x, described), *args, **kwargs)
    symbols = tree.flatten(outputs)

    def run(*values: Any) -> list[Any]:
        results = tree.flatten(layer(tree.pack_sequence_as(x, list(map(np.asarray, values))), *args, **kwargs))
        return [np.asarray(y, dtypes.NUMPY.get(symbol.dtype)) for y, symbol in zip(results, symbols, strict=True)]

    results = tf.numpy_function(run, inputs, [tf.as_dtype(symbol.dtype) for symbol in symbols])
    shaped = [tf.ensure_shape(y, symbol.shape) for y, symbol in zip(tree.flatten(results), symbols, strict=True)]
    return tree.pack_sequence_as(outputs, shaped)
