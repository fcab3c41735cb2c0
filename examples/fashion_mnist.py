"""Trains a small convnet on Fashion-MNIST, to more than 90% test accuracy.

It reads the four files of the data set from a folder, by default that of Debian's `dataset-fashion-mnist`. Without
either it downloads them, which needs the `datasets` extra.
"""

import argparse
import gzip
import sys
from pathlib import Path

import numpy as np

import mila as keras
from mila import layers

BATCH_SIZE = 128
OF_DEBIAN = Path("/usr/share/datasets/fashion-mnist")


def read(folder, part):
    """The images and labels of `"train"` or `"t10k"`."""

    def values(name, header):
        return np.frombuffer(gzip.decompress((folder / name).read_bytes()), "uint8", offset=header)

    images = values(f"{part}-images-idx3-ubyte.gz", 16)
    return images.reshape(-1, 28, 28), values(f"{part}-labels-idx1-ubyte.gz", 8)


def load(folder):
    """The images and labels for training, and those for the test."""
    splits = [read(folder, "train"), read(folder, "t10k")] if folder else keras.datasets.fashion_mnist.load_data()
    return [(images[..., None], labels) for images, labels in splits]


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
    parser.add_argument("folder", nargs="?", type=Path, default=OF_DEBIAN if OF_DEBIAN.is_dir() else None)
    parser.add_argument("--epochs", type=int, default=4)
    args = parser.parse_args()
    try:
        (x, y), test = load(args.folder)
    except (OSError, EOFError, ImportError) as error:
        sys.exit(f"Cannot get the data: {error}\nInstall `dataset-fashion-mnist`, or name a folder with its files.")

    keras.utils.set_random_seed(0)
    model = convnet()
    rate = keras.optimizers.schedules.CosineDecay(3e-3, args.epochs * len(x) / BATCH_SIZE)
    model.compile(keras.optimizers.Adam(rate), "sparse_categorical_crossentropy", metrics=["accuracy"])
    model.fit(x, y, batch_size=BATCH_SIZE, epochs=args.epochs)
    _, accuracy = model.evaluate(*test, batch_size=BATCH_SIZE, verbose=0)
    print(f"Test accuracy on {keras.get_device()}: {accuracy:.2%}")


if __name__ == "__main__":
    main()
