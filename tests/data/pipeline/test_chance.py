import functools
import itertools
import random
import time

import numpy as np
import pytest

import mila
from mila import layers
from mila.data import Dataset


def rows(dataset):
    return np.concatenate(list(dataset)).ravel().tolist()


@pytest.mark.parametrize("change", [lambda data: data, lambda data: data.map(abs).shuffle(4).batch(1)])
def test_take_and_skip_split_a_shuffled_dataset(change):
    mila.utils.set_random_seed(0)
    whole = change(mila.utils.timeseries_dataset_from_array(np.arange(40), None, 1, batch_size=4, shuffle=True))
    head = whole.take(3)
    assert set(rows(head)) != set(rows(head))
    tail = whole.skip(3)
    assert sorted(rows(head) + rows(tail)) == sorted(rows(tail) + rows(head)) == list(range(40))
    assert rows(whole) != rows(whole)
    again = head.shuffle(3)
    assert len({tuple(rows(again)) for _ in range(9)}) > 1 and set(rows(again)) == set(rows(head))


def test_shards_and_parts_of_other_stages_share_nothing_either():
    whole = Dataset.range(40).shuffle(40)
    assert sorted(rows(whole.shard(2, 0).batch(9)) + rows(whole.shard(2, 1).batch(9))) == list(range(40))
    head, tail = whole.map(abs).take(10).cache(), whole.batch(5).skip(2)
    assert sorted(rows(head.batch(9)) + rows(tail)) == list(range(40))
    first, second = whole.repeat(2).skip(0).batch(40)
    assert first.tolist() != second.tolist()


@pytest.mark.parametrize(
    "whole",
    [
        Dataset.range(4).flat_map(lambda x: Dataset.range(10 * x, 10 * x + 10).shuffle(10)),
        Dataset.range(80).filter(lambda _: mila.random.uniform(()) < 0.5),
    ],
)
def test_parts_share_nothing_where_a_function_decides_the_order(whole):
    head, tail = whole.take(15), whole.skip(15)
    assert not any(set(head) & set(tail) for _ in range(5))


def test_each_pass_has_a_new_order_that_its_seed_repeats():
    def orders(seed, **options):
        dataset = Dataset.range(30).shuffle(30, seed, **options)
        return [tuple(batch) for _ in range(2) for batch in dataset.batch(30).repeat(2)]

    assert len(set(orders(1))) == 4 and orders(1) == orders(1) != orders(2) and orders(None) != orders(None)
    assert len(set(orders(None, reshuffle_each_iteration=False))) == 1


def test_a_shuffle_is_uniform_and_reaches_as_far_as_its_buffer():
    orders = np.array(list(Dataset.range(6).shuffle(3, 0).batch(6).repeat(3000)))
    assert (np.sort(orders) == np.arange(6)).all() and (orders.max(axis=0) == [2, 3, 4, 5, 5, 5]).all()
    np.testing.assert_allclose(np.bincount(orders[:, 0]), 1000, atol=100)
    whole = np.array(list(Dataset.range(3).shuffle(9, 0).batch(3).repeat(3000)))
    np.testing.assert_allclose(np.unique(whole, axis=0, return_counts=True)[1], [500] * 6, atol=80)


def test_what_is_zipped_stays_in_pairs(tmp_path):
    def agree(left, right):
        return all(a == b for _ in range(2) for a, b in Dataset.zip(left, right))

    shuffled, seeded = Dataset.range(30).shuffle(30), Dataset.range(30).shuffle(9, seed=1)
    next(iter(seeded))
    assert agree(shuffled.map(abs), shuffled) and agree(seeded, Dataset.range(30).shuffle(9, seed=1))
    assert not agree(shuffled, shuffled) and not agree(shuffled, Dataset.range(30).shuffle(30))
    for name in itertools.product(map(str, range(30)), (".jpg", ".png")):
        (tmp_path / "".join(name)).touch()
    images, masks = (
        Dataset.list_files(tmp_path / pattern).map(lambda path: path[:-4]) for pattern in ("*.jpg", "*.png")
    )
    assert agree(images, masks)


ONE = np.ones((1, 1), "float32")


class HostNoise(mila.Layer):
    def call(self, x):
        return x + np.random.normal()


NOISES = {
    "own layer": lambda: functools.partial(HostNoise(), ONE),
    "op": lambda: lambda: mila.random.normal(()),
    "layer": lambda: functools.partial(layers.GaussianNoise(1.0), ONE, training=True),
    "seeded layer": lambda: functools.partial(layers.GaussianNoise(1.0, seed=3), ONE, training=True),
    "new layer": lambda: lambda: layers.GaussianNoise(1.0)(ONE, training=True),
    "jit": lambda: mila.jit(lambda: mila.random.normal(())),
    "numpy": lambda: lambda: np.random.normal(),
    "python": lambda: lambda: random.random(),
    "generator": lambda: np.random.default_rng(0).normal,
}


@pytest.mark.parametrize("noise", NOISES)
def test_noise_is_new_for_each_element_and_pass_and_repeats_whatever_the_workers(noise, device):
    def drawn(workers):
        mila.utils.set_random_seed(0)
        draw = NOISES[noise]()

        def slow_at_first(number):
            time.sleep(0.002 * (number < 2))
            return [float(np.ravel(draw())[0]) for _ in range(2)]

        dataset = Dataset.range(12).map(slow_at_first, workers).batch(4).prefetch(workers or 0)
        return rows(dataset) + rows(dataset)

    first = drawn(None)
    assert len(set(first)) == 48 and drawn(1) == drawn(5) == first


def test_augmentation_is_the_same_before_and_after_it_has_become_a_habit(device):
    images = np.random.default_rng(0).uniform(0, 255, (24, 8, 8, 3)).astype("float32")

    def augmented(workers):
        augment = layers.Pipeline([layers.RandAugment(seed=1), layers.RandomFlip(seed=2)])
        return list(Dataset.from_tensor_slices(images).map(augment, workers))

    np.testing.assert_array_equal(augmented(None), augmented(8))


def test_layers_with_one_seed_draw_alike_and_one_layer_does_not_repeat_itself():
    def noisy(layer):
        return Dataset.from_tensors(ONE).repeat(5).map(lambda x: layer(x, training=True), 2)

    first, second = layers.GaussianNoise(1.0, seed=3), layers.GaussianNoise(1.0, seed=3)
    assert all(a == b for a, b in Dataset.zip(noisy(first), noisy(second)))
    assert all(a != b for a, b in Dataset.zip(noisy(first), noisy(first)))
