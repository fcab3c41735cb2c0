import multiprocessing
import random
import subprocess
import sys
import threading

import numpy as np
import pytest

import mila
from mila import layers

START_METHODS = sorted({"fork", "forkserver", "spawn"}.intersection(multiprocessing.get_all_start_methods()))
"""Importing joblib adds two of its own to Python's list."""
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


NOTEBOOK = """if True:
    import multiprocessing, sys, numpy as np, mila
    from mila.data.loader import open_source
    mila.config.set_image_data_format("channels_first")
    NOISE = np.random.default_rng(0)
    class Unreadable(Exception): ...
    class Images(mila.utils.PyDataset):
        def __getitem__(self, index):
            if index == 2:
                raise Unreadable
            with COUNT.get_lock():
                COUNT.value += 1
            return mila.utils.img_to_array(np.full((2, 3), index + NOISE.random() + np.random.random()))[None]
    for method in sys.argv[1:]:
        multiprocessing.set_start_method(method, force=True)
        images, COUNT = [], multiprocessing.Value("i")
        try:
            for batches in open_source(Images(1, True), batch_size=None, steps=3).read(0, 0, 3):
                images.append(mila.tree.flatten(batches.data)[0])
        except Unreadable:
            print(np.concatenate(images).shape, COUNT.value, [image.max() for image in images])
"""


def test_every_kind_of_worker_has_the_classes_settings_and_seeds_of_a_notebook():
    command = [sys.executable, "-c", NOTEBOOK, *START_METHODS]
    lines = subprocess.run(command, stdout=subprocess.PIPE, text=True).stdout.splitlines()
    assert lines == [lines[0]] * len(START_METHODS) and lines[0].startswith("(2, 1, 2, 3) 2 ")


def test_a_script_without_a_main_guard_fails_and_does_not_hang(tmp_path):
    (tmp_path / "script.py").write_text("""if True:
        import multiprocessing, numpy as np, mila
        from mila.data.loader import open_source
        multiprocessing.set_start_method("spawn", force=True)
        MORE_THAN_A_PIPE_HOLDS = np.zeros((1 << 18, 1))
        class Rows(mila.utils.PyDataset):
            def __getitem__(self, index):
                return MORE_THAN_A_PIPE_HOLDS[:1]
        list(open_source(Rows(1, True), batch_size=None, steps=1).read(0, 0, 1))
    """)
    ended = subprocess.run([sys.executable, tmp_path / "script.py"], capture_output=True, text=True, timeout=300)
    assert ended.returncode == 1 and "if __name__ == '__main__':" in ended.stderr


def test_a_job_of_joblibs_can_have_workers():
    code = """if True:
        import joblib, numpy as np, mila
        from mila.data.loader import open_source
        class Rows(mila.utils.PyDataset):
            def __getitem__(self, index):
                return np.ones((1, 1))
        def count():
            return len(list(open_source(Rows(1, True), batch_size=None, steps=2).read(0, 0, 2)))
        print(joblib.Parallel(2)([joblib.delayed(count)()]))
    """
    assert subprocess.run([sys.executable, "-c", code], stdout=subprocess.PIPE, text=True).stdout == "[2]\n"


def test_a_dataset_that_cannot_be_sent_says_why(monkeypatch):
    monkeypatch.setattr(multiprocessing, "get_start_method", lambda: "spawn")
    dataset = Drawn(DRAWS["numpy"])
    dataset.lock = threading.Lock()
    with pytest.raises(TypeError, match=r"not start by `fork`.*_thread.lock.*use_multiprocessing=False"):
        drawn(dataset)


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
@pytest.mark.parametrize(("method", "way"), [("fork", "SIGTERM"), *((method, "SIGKILL") for method in START_METHODS)])
def test_workers_end_with_the_trainer(assert_leaves_no_worker, method, way):
    code = f"""if True:
        import multiprocessing, os, time, mila
        from mila.data.loader import open_source
        multiprocessing.set_start_method("{method}")
        class Stuck(mila.utils.PyDataset):
            def __getitem__(self, index):
                os.write(1, b"x")
                time.sleep(600)
        list(open_source(Stuck(2, True), batch_size=None, steps=4).read(0, 0, 4))
    """
    assert_leaves_no_worker(code, b"xx", way)
