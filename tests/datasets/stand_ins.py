"""Small made-up files in the formats of the real datasets."""

import gzip
import io
import pickle
import tarfile

import numpy as np

rng = np.random.default_rng(0)
GREY, COLOR = rng.integers(0, 256, (6, 28, 28), "uint8"), rng.integers(0, 256, (6, 32, 32, 3), "uint8")
LABELS = np.arange(6, dtype="uint8")
HOUSES = rng.normal(size=(700, 8)).astype("float32")
REVIEWS = np.fromiter([[1, 2, 9], [4], [30, 1, 1, 5], [2, 2], [7, 8, 9, 10, 11], [3]], object)


def npz(**arrays):
    file = io.BytesIO()
    np.savez(file, **arrays)
    return file.getvalue()


def cifar(folder, batches):
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode="w:gz") as archive:
        for name, rows in batches.items():
            labels = LABELS[rows].tolist()
            batch = {b"data": COLOR[rows].transpose(0, 3, 1, 2).reshape(-1, 3072), b"labels": labels}
            body = pickle.dumps(batch | {b"fine_labels": labels, b"coarse_labels": [label // 5 for label in labels]})
            member = tarfile.TarInfo(f"{folder}/{name}")
            member.size = len(body)
            archive.addfile(member, io.BytesIO(body))
    return file.getvalue()


FILES = {
    "mnist.npz": npz(x_train=GREY[:5], y_train=LABELS[:5], x_test=GREY[5:], y_test=LABELS[5:]),
    "california_housing.npz": npz(x=HOUSES, y=HOUSES[:, 0] * 2),
    "imdb.npz": npz(x_train=REVIEWS[:4], y_train=LABELS[:4], x_test=REVIEWS[4:], y_test=LABELS[4:]),
    "imdb_word_index.json": '{"the": 1, "café": 2}'.encode(),
    "reuters.npz": npz(x=REVIEWS, y=LABELS),
    "reuters_word_index.json": b'{"oil": 1}',
    "cifar-10-python.tar.gz": cifar(
        "cifar-10-batches-py", {"test_batch": [5]} | {f"data_batch_{row + 1}": [row] for row in (3, 2, 0, 4, 1)}
    ),
    "cifar-100-python.tar.gz": cifar("cifar-100-python", {"train": slice(5), "test": [5]}),
}
for part, rows in (("train", slice(5)), ("t10k", [5])):
    FILES[f"{part}-images-idx3-ubyte.gz"] = gzip.compress(bytes(16) + GREY[rows].tobytes())
    FILES[f"{part}-labels-idx1-ubyte.gz"] = gzip.compress(bytes(8) + LABELS[rows].tobytes())
