import threading
from unittest import mock

import numpy as np
import pytest

import mila
from mila.data import arrays
from mila.data.loader import Loader, open_source
from mila.data.table import Table
from mila.utils import PyDataset

ROWS = np.arange(10)


class Rows(PyDataset):
    def __init__(self, **options):
        super().__init__(**options)
        self.events = []

    def __len__(self):
        return 4

    def __getitem__(self, index):
        return ROWS[3 * index : 3 * index + 3]

    def on_epoch_begin(self):
        self.events.append("begin")

    def on_epoch_end(self):
        self.events.append("end")


class Unsized:
    def __iter__(self):
        return iter(Rows())


class Noise(Rows):
    def __getitem__(self, index):
        return np.random.rand(1)


def loader_of(x, steps=None, shuffle=False):
    return Loader(open_source(x, batch_size=3, steps=steps, shuffle=shuffle), steps, wraps=True)


def epoch(loader):
    batches = [batches.data.tolist() for batches in loader.epoch(lambda ready: ready)]
    loader.end_epoch()
    return batches


REPEATABLE = {
    "array": lambda: ROWS,
    "dataset": Rows,
    "threads": lambda: Rows(workers=3, max_queue_size=2),
    "processes": lambda: Rows(workers=2, use_multiprocessing=True),
    "list": lambda: [(batch,) for batch in Rows()],
    "unsized": Unsized,
}
BATCHES = [[0, 1, 2], [3, 4, 5], [6, 7, 8], [9]]


@pytest.mark.parametrize("kind", REPEATABLE)
def test_an_epoch_is_a_pass(kind):
    loader, threads = loader_of(REPEATABLE[kind]()), threading.active_count()
    assert epoch(loader) == epoch(loader) == BATCHES
    assert loader.steps == 4 and threading.active_count() == threads


@pytest.mark.parametrize("kind", REPEATABLE)
@pytest.mark.parametrize("steps", [2, 3])
def test_short_epochs_go_on_where_the_last_stopped(kind, steps):
    loader = loader_of(REPEATABLE[kind](), steps)
    assert [batch for _ in range(4) for batch in epoch(loader)] == BATCHES * steps


@pytest.mark.parametrize("kind, shuffle", [("array", True), ("array", "batch"), ("dataset", True), ("threads", True)])
def test_shuffling_is_a_new_seeded_permutation(kind, shuffle):
    def orders(seed):
        mila.utils.set_random_seed(seed)
        loader = loader_of(REPEATABLE[kind](), shuffle=shuffle)
        return [tuple(np.concatenate(epoch(loader))) for _ in range(5)]

    first = orders(1)
    assert all(sorted(order) == list(ROWS) for order in first) and len(set(first)) > 1
    assert orders(1) == first != orders(2)


def test_dataset_hooks_frame_each_epoch():
    dataset = Rows()
    loader = loader_of(dataset, steps=3)
    epoch(loader), epoch(loader)
    assert dataset.events == ["begin", "end"] * 2


def test_worker_processes_draw_different_and_repeatable_numbers():
    def draws():
        mila.utils.set_random_seed(0)
        loader = loader_of(Noise(workers=2, use_multiprocessing=True))
        return np.ravel(epoch(loader) + epoch(loader)).tolist()

    first = draws()
    assert len(set(first)) == 8 and draws() == first


def test_a_workers_error_reaches_the_caller():
    class Broken(Rows):
        def __getitem__(self, index):
            raise OSError(f"image {index} is missing")

    with pytest.raises(OSError, match="image 0"):
        epoch(loader_of(Broken(workers=2)))


def test_too_many_steps_are_refused_for_training_and_a_limit_elsewhere():
    with pytest.raises(ValueError, match=r"10 steps.*after 4 batches"):
        loader_of(ROWS, steps=10)
    assert epoch(Loader(open_source(ROWS, batch_size=3, steps=10), 10)) == BATCHES
    assert len(epoch(Loader(open_source(ROWS, batch_size=None, steps=6), 6, wraps=True))) == 6


def test_a_generator_is_read_no_further_than_needed():
    generator = iter(Rows())
    assert epoch(loader_of(generator, steps=2)) == BATCHES[:2]
    assert next(generator).tolist() == BATCHES[2]


def test_what_does_not_fit_is_streamed(monkeypatch):
    context = mila.backend.get_context("cpu")

    def is_fed(x):
        return next(open_source(x, batch_size=3, steps=None, context=context).read(0, 0, None)).feed is not None

    monkeypatch.setattr(arrays, "LARGEST_COPY", 16)
    assert is_fed(ROWS.astype("int32")) and not is_fed(ROWS)
    monkeypatch.setattr(context, "free_bytes", lambda: 100)
    assert not is_fed(ROWS.astype("int32"))


def test_large_batches_are_prefetched_in_order():
    x = np.arange(7.0)[:, None] * np.ones(10_000)
    assert [[row[0] for row in batch] for batch in epoch(loader_of(x))] == [[0, 1, 2], [3, 4, 5], [6]]


def test_a_cyclic_source_goes_round_within_an_epoch():
    source = open_source(ROWS, batch_size=3, steps=None)
    source.is_cyclic = True
    assert epoch(Loader(source, 10, wraps=True)) == (BATCHES * 3)[:10]


@pytest.mark.parametrize("shuffle", [False, True])
def test_a_step_of_arrays_can_be_recalled(shuffle):
    _, held_out = Table(10 * np.arange(20)).split(0.5)
    loader = Loader(arrays.ArraySource(held_out, 3, 3, shuffle, None), 3, wraps=True)
    for _ in range(3):
        for step, expected in enumerate(epoch(loader)):
            batch, rows = loader.recall(step)
            assert batch.tolist() == expected == (10 * rows).tolist()
    epoch(loader := loader_of(Rows()))
    assert loader.recall(0) is None


def test_the_next_pass_is_shuffled_while_the_device_is_busy_and_keeps_its_order():
    def orders(looks_ahead):
        mila.utils.set_random_seed(0)
        loader, found = Loader(open_source(ROWS, batch_size=5, shuffle=True), None), []
        for epoch in range(3):
            with mock.patch.object(np.random, "default_rng", wraps=np.random.default_rng) as shuffling:
                reading = loader.epoch(lambda ready: ready)
                found.append(next(reading).data)
                assert shuffling.called == (epoch == 0 or not looks_ahead)
            for _ in reading:
                if looks_ahead:
                    loader.look_ahead()
            loader.end_epoch()
        return found

    np.testing.assert_equal(orders(looks_ahead=True), orders(looks_ahead=False))
