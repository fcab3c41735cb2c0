import numpy as np
import pytest
from numpy.testing import assert_array_equal

import mila
from mila import layers

X = np.random.default_rng(0).standard_normal((8, 3)).astype("float32")


def trained():
    mila.utils.clear_session(free_memory=False)
    model = mila.Sequential([mila.Input((3,)), layers.Dense(3), layers.BatchNormalization()], name="m")
    model.compile("adam", "mse", metrics=["mae"])
    model.fit(X, X, verbose=0)
    return model


def test_a_tree_carries_a_run_to_another_model():
    one, other = trained(), trained()
    state = one.get_state_tree("numpy_array")
    assert_array_equal(state["trainable_variables"]["m"]["dense"]["kernel"], one.weights[0])
    other.set_state_tree(state)
    assert one.train_on_batch(X, X) == other.train_on_batch(X, X)
    mila.tree.map_structure(assert_array_equal, one.get_state_tree(), other.get_state_tree())


@pytest.mark.parametrize(("bad", "message"), [({"gain": 1}, "no variable at"), ({"bias": 1}, "has shape")])
def test_a_tree_that_does_not_fit_changes_nothing(bad, message):
    model = trained()
    with pytest.raises(ValueError, match=message):
        model.set_state_tree({"trainable_variables": {"m": {"dense": {"kernel": np.zeros((3, 3)), **bad}}}})
    assert model.weights[0].numpy().all()
