"""Checks that hold for every layer. A test file lists `Case`s and runs each of `CHECKS` on each."""

import copy
import json
import pickle
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

import mila
from mila import layers, tree

BATCH = 3


@dataclass
class Case:
    """A layer and its inputs' shapes, without the batch axis. A list of shapes is one argument that is a list."""

    make: Callable[[], layers.Layer]
    shapes: list
    kwargs: dict = field(default_factory=dict)
    ids: int | None = None
    """The inputs are integers below this, rather than floats."""
    id: str = ""

    def __str__(self):
        return self.id or type(self.make()).__name__

    def _each(self, function):
        return [[function(s) for s in shape] if isinstance(shape, list) else function(shape) for shape in self.shapes]

    def arrays(self):
        rng = np.random.default_rng(0)
        if self.ids:
            return self._each(lambda shape: rng.integers(self.ids, size=(BATCH, *shape), dtype="int32"))
        return self._each(lambda shape: rng.standard_normal((BATCH, *shape), "float32"))

    def symbols(self, framework=mila):
        return self._each(lambda shape: framework.Input(shape, dtype="int32" if self.ids else "float32"))

    def run(self, layer):
        return [np.asarray(y) for y in tree.flatten(layer(*self.arrays(), **self.kwargs))]

    def built(self):
        """The layer with weights that hide no mistake: none is zero, one or negative."""
        layer, rng = self.make(), np.random.default_rng(1)
        self.run(layer)
        layer.set_weights([rng.uniform(0.05, 0.5, weight.shape) for weight in layer.weights])
        return layer


def assert_same(actual, expected):
    for a, e in zip(actual, expected, strict=True):
        assert_array_equal(a, e, strict=True)


def config_round_trip(case):
    layer = case.built()
    twin = layers.deserialize(json.loads(json.dumps(layers.serialize(layer))))
    case.run(twin)
    twin.set_weights(layer.get_weights())
    assert json.dumps(twin.get_config()) == json.dumps(layer.get_config())
    assert_same(case.run(twin), case.run(layer))


def symbolic_shapes(case):
    layer = case.make()
    symbols = tree.flatten(layer(*case.symbols(), **case.kwargs))
    expected = [((None, *y.shape[1:]), y.dtype.name) for y in case.run(layer)]
    assert [(symbol.shape, symbol.dtype) for symbol in symbols] == expected


def replayed_like_eager(case):
    layer = case.built()
    replayed = mila.jit(lambda *inputs: layer(*inputs, **case.kwargs))(*case.arrays())
    for actual, expected in zip(tree.flatten(replayed), case.run(layer), strict=True):
        assert_allclose(actual, expected, rtol=1e-4, atol=1e-5)


def pickle_and_deepcopy(case):
    layer = case.built()
    for twin in (pickle.loads(pickle.dumps(layer)), copy.deepcopy(layer)):
        assert not set(twin.weights) & set(layer.weights)
        assert_same(case.run(twin), case.run(layer))


def mixed_precision(case):
    layer = case.built()
    expected = case.run(layer)
    mila.config.set_dtype_policy("mixed_bfloat16")
    mixed = case.built()
    assert {weight.dtype for weight in mixed.weights} <= {"float32"}
    for actual, wide in zip(case.run(mixed), expected, strict=True):
        assert actual.dtype.name == ("bfloat16" if wide.dtype.kind == "f" else wide.dtype.name)
        assert_allclose(actual.astype(wide.dtype), wide, atol=0.05 * np.abs(wide).max())


CHECKS = [config_round_trip, symbolic_shapes, replayed_like_eager, pickle_and_deepcopy, mixed_precision]
