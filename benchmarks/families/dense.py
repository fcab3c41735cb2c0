"""Models of dense layers, as users write them."""

from typing import Any


def mlp(keras: Any, shape: tuple[int, ...], hidden: tuple[int, ...]) -> Any:
    dense = [keras.layers.Dense(units, activation="relu") for units in hidden]
    return keras.Sequential([keras.Input(shape), *dense, keras.layers.Dense(10)])


def recommender(keras: Any, users: int, items: int, width: int) -> Any:
    layers = keras.layers
    ids = keras.Input((2,), dtype="int32")
    user, item = layers.Embedding(users, width)(ids[:, 0]), layers.Embedding(items, width)(ids[:, 1])
    x = layers.Dense(128, activation="relu")(layers.Concatenate()([user, item, user * item]))
    return keras.Model(ids, layers.Dense(10)(x))
