import json

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import mila
from mila import dtype_policies, layers
from mila.dtype_policies import DTypePolicyMap

X = np.random.default_rng(0).standard_normal((3, 8)).astype("float32")


@mila.saving.register_keras_serializable("tests")
class Twofold(mila.Layer):
    def build(self, shape):
        self.first = layers.Dense(8, dtype=self.dtype_policy, name="first")
        self.second = layers.Dense(8, dtype=self.dtype_policy, name="second")
        self.first.build(shape)

    def call(self, x):
        return self.second(self.first(x))


@pytest.mark.parametrize("name", ["float16", "mixed_bfloat16", "int8_from_float32", "int4/32_from_mixed_float16"])
def test_a_policy_survives_json(name):
    stored = json.dumps(dtype_policies.serialize(dtype_policies.get(name)))
    assert dtype_policies.deserialize(json.loads(stored)).name == name


def test_a_policy_without_a_name_is_the_global_one():
    mila.config.set_dtype_policy("mixed_float16")
    assert dtype_policies.get(None).name == mila.FloatDTypePolicy().name == "mixed_float16"
    assert dtype_policies.QuantizedDTypePolicy("int8").name == "int8_from_mixed_float16"


def test_a_map_reaches_the_layers_within_by_their_paths(tmp_path):
    policies = DTypePolicyMap("float32", {"pair/first": "int8_from_float32", ".*/sec.nd": "mixed_float16"})
    pair = Twofold(dtype=policies, name="pair")
    model = mila.Model(x := mila.Input((8,)), pair(x))
    model.save(tmp_path / "m.keras")
    for each in (model, mila.saving.load_model(tmp_path / "m.keras")):
        layer = each.get_layer("pair")
        assert (layer.compute_dtype, layer.first.kernel.dtype, each(X).dtype) == ("float32", "int8", "float16")
        assert_array_equal(each(X), model(X))


def test_a_map_is_a_mapping_with_a_default():
    policies = DTypePolicyMap()
    policies["a.*"], policies[".*b"] = "float16", "bfloat16"
    assert (policies["ax"].name, policies["x"].name, list(policies)) == ("float16", "float32", ["a.*", ".*b"])
    with pytest.raises(ValueError, match="matches the keys"):
        policies["ab"]
    del policies["a.*"]
    assert policies["ab"].name == "bfloat16" and len(policies) == 1


def test_a_file_cannot_hold_a_pattern_that_takes_hours(tmp_path):
    dense = layers.Dense(1, dtype=DTypePolicyMap(policy_map={"(a+)+b": "float16"}))
    mila.Sequential([mila.Input((1,)), dense]).save(tmp_path / "m.keras")
    with pytest.raises(ValueError, match="could take hours"):
        mila.saving.load_model(tmp_path / "m.keras")
