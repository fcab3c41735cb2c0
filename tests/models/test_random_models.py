import numpy as np
import pytest

import mila
from mila.compiler import passes
from tests.models.zoo import random_graph

X = np.random.default_rng(0).normal(size=(24, 4)).astype("float32")


@pytest.mark.parametrize("seed", range(12))
def test_fused_training_equals_unfused(seed, device):
    def trained():
        mila.utils.set_random_seed(seed)
        model = mila.Sequential([random_graph(np.random.default_rng(seed)), mila.layers.Dense(4, "softmax")])
        model.compile(mila.optimizers.SGD(0.1, global_clipnorm=1.0), "sparse_categorical_crossentropy")
        history = model.fit(X, X.argmax(axis=1), batch_size=12, verbose=0).history
        return [history["loss"], *model.get_weights()]

    fused = trained()
    with passes.without(*passes.SWITCHES):
        unfused = trained()
    for found, expected in zip(fused, unfused, strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-5)
