"""On its way into a layer, a value is kept or refused."""

import json

import numpy as np
import pytest

import mila
from mila import layers, ops
from mila.saving import legacy

IDS = np.array([[2909, 257], [2911, 3]])


def table():
    return layers.Embedding(3000, 1, weights=[np.arange(3000.0)[:, None] % 16])


@pytest.fixture(params=["mixed_bfloat16", "mixed_float16"])
def mixed(request):
    mila.mixed_precision.set_global_policy(request.param)


MOVES = {
    "nothing": lambda x: x,
    "Flatten": lambda x: layers.Flatten()(x),
    "Reshape": lambda x: layers.Permute((2, 1))(layers.Reshape((1, 2))(x)),
    "slices": lambda x: layers.Concatenate()([layers.Lambda(lambda x: x[:, :1])(x), x[:, 1:]]),
    "cast": lambda x: layers.Lambda(lambda x: ops.cast(x, "int32"))(x),
}


@pytest.mark.usefixtures("mixed")
@pytest.mark.parametrize("dtype", ["int64", "float32", "float64"])
@pytest.mark.parametrize("move", MOVES)
def test_ids_are_not_rounded_by_layers_that_move_them(move, dtype):
    ids = mila.Input((2,))
    model = mila.Model(ids, table()(MOVES[move](ids)))
    for found in (model(IDS.astype(dtype)), model.predict(IDS.astype(dtype), verbose=0)):
        np.testing.assert_array_equal(np.asarray(found, "float32").reshape(2, 2), IDS % 16)


@pytest.mark.usefixtures("mixed")
def test_ids_that_were_computed_in_16_bits_are_refused():
    model = mila.Sequential([mila.Input((2,)), layers.Lambda(lambda x: x + 1), table()])
    np.testing.assert_array_equal(np.asarray(model(IDS % 7), "float32")[..., 0], IDS % 7 + 1)
    for run in (model, lambda x: model.predict(x, verbose=0)):
        with pytest.raises(ValueError, match=r"rounds ids from .*int32"):
            run(IDS)


@pytest.mark.usefixtures("mixed")
def test_a_model_of_an_old_file_reads_the_rows_that_it_was_trained_on():
    model = mila.Sequential([mila.Input((2,)), layers.Flatten(), table()])
    config = json.loads(model.to_json())
    legacy.defaults.mark_masks_and_casts(config)
    old = mila.saving.deserialize_keras_object(config)
    old.set_weights(model.get_weights())
    rounded = np.asarray(ops.cast(IDS, model.compute_dtype), "int32")
    np.testing.assert_array_equal(np.asarray(old.predict(IDS, verbose=0), "float32")[..., 0], rounded % 16)


def test_integer_ids_are_not_checked_for_rounding_behind_a_float_input():
    def operations(dtype):
        model = mila.Sequential([mila.Input((2,), dtype=dtype), table()])
        return [node.op.name for node in mila.jit(model).prepare(IDS)[0].program.graph.nodes]

    assert operations("float32") == operations("int32") == ["gather"]


@pytest.mark.parametrize("value", [np.int64(2**32 + 1), np.float32(1.5), np.float64(np.nan)])
@pytest.mark.parametrize("as_tensor", [False, True])
def test_what_an_integer_input_or_an_embedding_cannot_hold_is_refused(value, as_tensor):
    x = np.array([[2, value]], value.dtype)
    x = ops.convert_to_tensor(x, x.dtype) if as_tensor else x
    with pytest.raises(ValueError, match="'ids', which int32 cannot hold"):
        mila.Sequential([mila.Input((2,), dtype="int32", name="ids"), layers.Identity()])(x)
    with pytest.raises(ValueError, match="int32"):
        table()(x)


def test_whole_numbers_of_any_dtype_suit_an_integer_input():
    model = mila.Sequential([mila.Input((2,), dtype="int64"), layers.Identity()])
    assert model(np.array([[2.0, 2.0**40]])).tolist() == [[2, 2**40]]
    assert model(ops.array([[2.0, 3.0]])).tolist() == [[2, 3]]


def test_a_float64_layer_gets_every_digit():
    class Outer(mila.Model):
        def __init__(self):
            super().__init__()
            self.inner = layers.Identity(dtype="float64")

        def call(self, x):
            return self.inner(x)

    x = np.array([[1 + 1e-12]])
    stack = mila.Sequential([mila.Input((1,)), layers.Identity(dtype="float64")])
    for layer in (Outer(), stack, layers.Identity(dtype="float64", autocast=False)):
        assert layer(x).item() == x.item()
    assert (ops.ones((1, 1), "float64") * x).item() == x.item()


def test_a_float_does_not_wrap_around_in_an_integer_tensor():
    with pytest.raises(ValueError, match="out of range for int32"):
        ops.convert_to_tensor(np.array([3e9]), "int32")
