import random
import subprocess
import sys

import numpy as np
import pytest

import mila
from mila import layers

SHARED = np.random.default_rng(0)
ONES = np.ones((1, 1), "float32")
DRAWS = {
    "numpy": lambda self: np.random.random(),
    "random": lambda self: random.random(),
    "mila": lambda self: mila.random.normal(()),
    "initializer": lambda self: mila.initializers.RandomNormal()((1,)),
    "layer": lambda self: self.noise(ONES, training=True),
    "generator": lambda self: self.rng.random(),
    "legacy": lambda self: self.nested["steps"][0].random(),
    "python": lambda self: self.nested["steps"][1].random(),
    "seed generator": lambda self: mila.random.normal((), seed=self.counter),
    "global": lambda self: SHARED.random(),
}


@pytest.fixture(autouse=True)
def on_the_cpu(monkeypatch):
    """A forked worker cannot use a GPU."""
    monkeypatch.setenv("MILA_DEVICE", "cpu")


class Drawn(mila.utils.PyDataset):
    def __init__(self, draw, workers=2):
        super().__init__(workers=workers, use_multiprocessing=True)
        self.draw, self.rng, self.counter = draw, np.random.default_rng(0), mila.random.SeedGenerator(0)
        self.noise, self.twin = layers.GaussianNoise(1.0, seed=7), layers.GaussianNoise(1.0, seed=7)
        self.nested = {"steps": [np.random.RandomState(0), random.Random(0)]}

    def __len__(self):
        return 4

    def __getitem__(self, index):
        return np.reshape(np.asarray(self.draw(self), "float32"), (1, 1))


def drawn(dataset):
    mila.utils.set_random_seed(0)
    model = mila.Sequential([mila.Input((1,)), layers.Identity()])
    return [value for _ in range(2) for value in model.predict(dataset, verbose=0).ravel().tolist()]


@pytest.mark.parametrize("draw", DRAWS)
def test_each_batch_draws_its_own_numbers_whichever_worker_loads_it(draw):
    values = drawn(Drawn(DRAWS[draw]))
    assert len(set(values)) == 8 and drawn(Drawn(DRAWS[draw], workers=1)) == values


@pytest.mark.parametrize("draw", ["mila", "initializer", "layer", "seed generator"])
def test_milas_own_numbers_are_the_same_in_threads_and_without_workers(draw):
    datasets = [Drawn(DRAWS[draw], workers) for workers in (0, 3, 2)]
    datasets[1].use_multiprocessing = False
    assert drawn(datasets[0]) == drawn(datasets[1]) == drawn(datasets[2])


def test_a_new_process_takes_a_class_that_no_module_holds():
    code = """if True:
        import multiprocessing, numpy as np, mila
        multiprocessing.set_start_method("spawn")
        class Local(mila.utils.PyDataset):
            def __getitem__(self, index):
                return np.full((1, 1), index, "float32")
        print(mila.Sequential([mila.layers.Identity()]).predict(Local(1, True), steps=3, verbose=0).sum())
    """
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "3.0\n"


def test_layers_with_one_seed_stay_in_step():
    assert not any(drawn(Drawn(lambda self: self.noise(ONES, training=True) - self.twin(ONES, training=True))))


@pytest.mark.parametrize("options", [{}, {"workers": 2}, {"workers": 2, "use_multiprocessing": True}])
def test_stop_iteration_is_no_end_of_a_dataset(options):
    class Short(mila.utils.PyDataset):
        def __len__(self):
            return 4

        def __getitem__(self, index):
            return next(iter([ONES][: 2 - index]))

    with pytest.raises(RuntimeError, match="StopIteration for batch 2"):
        drawn(Short(**options))
    with pytest.raises(RuntimeError, match="StopIteration for batch 2"):
        list(Short(**options))


def test_stop_iteration_is_no_end_of_a_map():
    factors = iter([1.0])
    windows = mila.utils.timeseries_dataset_from_array(np.arange(4), None, 1, batch_size=1)
    with pytest.raises(RuntimeError, match="StopIteration"):
        drawn(windows.map(lambda x: x * next(factors)))


@pytest.mark.skipif(sys.platform != "linux", reason="The workers must inherit the pipe")
@pytest.mark.parametrize("way", ["SIGTERM", "SIGKILL"])
def test_workers_end_with_the_trainer(assert_leaves_no_worker, way):
    code = """if True:
        import os, time, mila
        from mila.data.loader import open_source
        class Stuck(mila.utils.PyDataset):
            def __getitem__(self, index):
                os.write(1, b"x")
                time.sleep(600)
        list(open_source(Stuck(2, True), batch_size=None, steps=4).read(0, 0, 4))
    """
    assert_leaves_no_worker(code, b"xx", way)
