"""Trains a small convnet on Fashion-MNIST, to more than 90% test accuracy.

It reads the four files of the data set from a folder, by default that of Debian's `dataset-fashion-mnist`.
"""

import argparse
import gzip
import sys
from pathlib import Path

import numpy as np

import mila as keras
from mila import layers

BATCH_SIZE = 128


def read(folder, part):
    """The images and labels of `"train"` or `"t10k"`."""

    def values(name, header):
        return np.frombuffer(gzip.decompress((folder / name).read_bytes()), "uint8", offset=header)

    images = values(f"{part}-images-idx3-ubyte.gz", 16)
    return images.reshape(-1, 28, 28, 1), values(f"{part}-labels-idx1-ubyte.gz", 8)


def convnet():
    model = keras.Sequential([keras.Input((28, 28, 1)), layers.Rescaling(1 / 255)])
    for filters in (32, 64):
        model.add(layers.Conv2D(filters, 3, padding="same", activation="relu"))
        model.add(layers.MaxPooling2D())
    model.add(layers.Flatten())
    model.add(layers.Dense(128, activation="relu"))
    model.add(layers.Dropout(0.25))
    model.add(layers.Dense(10, activation="softmax"))
    return model


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, default=Path("/usr/share/datasets/fashion-mnist"))
    parser.add_argument("--epochs", type=int, default=4)
    arguments = parser.parse_args()
    try:
        (x, y), test = read(arguments.folder, "train"), read(arguments.folder, "t10k")
    except (OSError, EOFError) as error:
        sys.exit(f"Cannot read '{arguments.folder}': {error}. Install `dataset-fashion-mnist`, or name its folder.")

    keras.utils.set_random_seed(0)
    model = convnet()
    rate = keras.optimizers.schedules.CosineDecay(3e-3, arguments.epochs * len(x) / BATCH_SIZE)
    model.compile(keras.optimizers.Adam(rate), "sparse_categorical_crossentropy", metrics=["accuracy"])
    model.fit(x, y, batch_size=BATCH_SIZE, epochs=arguments.epochs)
    _, accuracy = model.evaluate(*test, batch_size=BATCH_SIZE, verbose=0)
    print(f"Test accuracy on {keras.get_device()}: {accuracy:.2%}")


if __name__ == "__main__":
    main()
