"""Random pipelines, built alike in `mila.data` and `tf.data`."""

import random

import numpy as np
import pytest

import mila
from mila import tree

AUTOTUNE = mila.data.AUTOTUNE


def source(rng):
    """A function of the `Dataset` class and its `TensorSpec`. Each source and step gives int64 scalars."""
    start, count, step = rng.randint(-3, 3), rng.randint(0, 14), rng.choice([1, 1, 2, -1])
    values = np.array([rng.randint(0, 9) for _ in range(count)], "int64")
    return rng.choice(
        [
            lambda D, _: D.range(start, start + step * count, step),
            lambda D, _: D.from_tensor_slices(values),
            lambda D, _: D.from_tensor_slices({"a": values, "b": (values, values + 1)}).map(
                lambda x: x["a"] * x["b"][1]
            ),
            lambda D, _: D.from_tensors(values).unbatch(),
            lambda D, Spec: D.from_generator(lambda x: iter(x), args=[values], output_signature=Spec((), "int64")),
        ]
    )


def step(rng):
    a, b, c, n = rng.randint(1, 4), rng.randint(1, 4), rng.randint(1, 3), rng.randint(-1, 9)
    drops, calls, other, shift = rng.random() < 0.5, rng.choice([None, 1, AUTOTUNE]), source(rng), rng.choice([None, b])
    index = rng.randrange(a)
    return rng.choice(
        [
            lambda d, *_: d.map(lambda x: x * a - b, calls),
            lambda d, *_: d.filter(lambda x: x % (a + 1) > 0),
            lambda d, D, _: d.flat_map(lambda x: D.range(x % 4)),
            lambda d, D, _: d.interleave(lambda x: D.range(x, x + x % 5), a, b, calls),
            lambda d, *_: d.batch(a).map(lambda x: x[::-1]).unbatch(),
            lambda d, *_: d.batch(a, drops).unbatch(),
            lambda d, *_: (
                d.batch(a).padded_batch(b, padding_values=np.int64(n), drop_remainder=drops).unbatch().unbatch()
            ),
            lambda d, *_: d.window(a, shift, c, drops).flat_map(lambda window: window),
            lambda d, *_: d.enumerate().window(a, shift, c, drops).flat_map(lambda i, x: x.concatenate(i)),
            lambda d, *_: d.repeat(c - 1),
            lambda d, *_: d.take(9).concatenate(d.take(1)).repeat(3),
            lambda d, *_: d.take(n),
            lambda d, *_: d.skip(n),
            lambda d, *_: d.shard(a, index),
            lambda d, *api: d.concatenate(other(*api)),
            lambda d, D, Spec: D.zip(d, other(D, Spec)).map(lambda x, y: x - y),
            lambda d, D, _: D.zip({"x": d, "i": D.range(a).repeat()}).map(lambda both: both["x"] + both["i"]),
            lambda d, *_: d.enumerate(n).map(lambda i, x: i * x),
            lambda d, *_: d.shuffle(1),
            lambda d, *_: d.cache(),
            lambda d, *_: d.prefetch(AUTOTUNE if drops else a),
        ]
    )


def ending(rng):
    a, b, drops = rng.randint(1, 4), rng.randint(1, 3), rng.random() < 0.5
    return rng.choice(
        [
            lambda d: d,
            lambda d: d.batch(a, drops).batch(1),
            lambda d: d.enumerate().batch(a, drops),
            lambda d: d.batch(a).padded_batch(b, [5], drop_remainder=drops),
            lambda d: d.window(a, b, 2, drops),
        ]
    )


def described(element):
    def of_leaf(leaf):
        if hasattr(leaf, "cardinality"):
            return list(map(described, leaf))
        return np.asarray(leaf).dtype.name, np.asarray(leaf).tolist()

    return tree.map_structure(of_leaf, element)


@pytest.mark.parametrize("seed", range(250))
def test_a_random_pipeline_gives_what_tf_data_gives(seed):
    import tensorflow as tf

    rng = random.Random(seed)
    first, steps, last = source(rng), [step(rng) for _ in range(rng.randint(1, 5))], ending(rng)

    def build(*api):
        dataset = first(*api)
        for each in steps:
            dataset = each(dataset, *api)
        return last(dataset)

    ours, theirs = build(mila.data.Dataset, mila.data.TensorSpec), build(tf.data.Dataset, tf.TensorSpec)
    expected = list(map(described, theirs))
    assert list(map(described, ours)) == list(map(described, ours)) == expected
    if (count := int(theirs.cardinality())) >= 0:
        assert ours.cardinality() == count
    assert ours.cardinality() in (len(expected), mila.data.UNKNOWN_CARDINALITY)


@pytest.mark.parametrize(
    "build",
    [
        lambda D: D.from_tensor_slices(([1, 2], [[0.5], [1.5]], {"text": ["a", "b"], "flag": [True, False]})).batch(2),
        lambda D: D.from_tensors(np.zeros((4, 2), "uint8")).unbatch().batch(3, True).map(lambda x: x[:, 0]).enumerate(),
        lambda D: D.range(9).batch(4).map(lambda x: (x, x[:, None] * 2)).padded_batch(2, ([6], [None, 1])),
        lambda D: D.range(9, output_type="int32").repeat().window(3).flat_map(lambda x: x.batch(3, True)),
    ],
)
def test_element_specs(build):
    import tensorflow as tf

    specs = tree.map_structure(lambda x: mila.data.TensorSpec(x.shape, x.dtype), build(tf.data.Dataset).element_spec)
    assert build(mila.data.Dataset).element_spec == specs


def test_files_and_a_signature_of_tensorflows(tmp_path):
    import tensorflow as tf

    for name in ("b10.txt", "b2.txt", "A.txt", "c.csv"):
        (tmp_path / name).touch()
    theirs = tf.data.Dataset.list_files(str(tmp_path / "*.txt"), shuffle=False).as_numpy_iterator()
    assert list(mila.data.Dataset.list_files(tmp_path / "*.txt", shuffle=False)) == list(map(bytes.decode, theirs))
    signature = tf.TensorSpec([None], tf.float32), tf.TensorSpec(None, tf.string)
    ((numbers, text),) = mila.data.Dataset.from_generator(lambda: [([1], "a")], output_signature=signature)
    assert (numbers.dtype, numbers.tolist(), text) == ("float32", [1], "a")
