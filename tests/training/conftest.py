import numpy as np
import pytest

import mila
from mila import layers


@pytest.fixture
def classifier():
    def make(optimizer="adam", metrics=("accuracy",), dropout=0.0, **options):
        mila.utils.set_random_seed(0)
        hidden = [layers.Dense(8, "relu"), *([layers.Dropout(dropout)] if dropout else [])]
        model = mila.Sequential([mila.Input((4,)), *hidden, layers.Dense(3, "softmax")])
        model.compile(optimizer, "sparse_categorical_crossentropy", metrics=list(metrics), **options)
        return model

    return make


@pytest.fixture
def data():
    x = np.random.default_rng(0).normal(size=(70, 4)).astype("float32")
    return x, x[:, :3].argmax(axis=1)
