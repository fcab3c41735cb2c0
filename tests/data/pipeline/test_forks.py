import os
import signal
import sys
import time

import numpy as np
import pytest
from PIL import Image

import mila
from mila.backend.core import Spec
from mila.data.dataset import indexed
from mila.data.pipeline import forks
from mila.data.pipeline.samples import Samples

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="Elsewhere, threads do the work")


def in_processes(read):
    samples = Samples(lambda index: [read(index), os.getpid()], Spec((2,), "int64"), 300, lambda rows, _: rows, 4)
    return indexed(samples, 300, None).batch(20)


def is_gone(pid):
    return not os.path.exists(f"/proc/{pid}")


def test_processes_serve_one_pass_after_another_and_then_end(monkeypatch):
    dataset = in_processes(int)
    monkeypatch.setattr(forks, "SECONDS_KEPT", 600)
    first = np.concatenate(list(dataset))
    monkeypatch.setattr(forks, "SECONDS_KEPT", 0)
    rows = np.concatenate([first, *dataset])
    children = set(rows[:, 1].tolist()) - {os.getpid()}
    assert rows[:, 0].tolist() == list(range(300)) * 2 and 0 < len(children) <= 4 and os.getpid() not in rows[:, 1]
    for _ in range(600):
        time.sleep(0 if all(map(is_gone, children)) else 0.1)
    assert all(map(is_gone, children))


def test_a_thread_goes_on_when_its_process_is_killed():
    trainer = os.getpid()

    def read(index):
        if index > 100 and os.getpid() != trainer:
            os.kill(os.getpid(), signal.SIGKILL)
        return index

    assert np.concatenate(list(in_processes(read)))[:, 0].tolist() == list(range(300))


def test_photos_come_as_they_do_from_threads_and_a_damaged_one_is_named(tmp_path, monkeypatch):
    def read(workers):
        monkeypatch.setenv("MILA_THREADS", workers)
        return list(mila.utils.image_dataset_from_directory(tmp_path, None, image_size=5, seed=1))

    rng = np.random.default_rng(0)
    for number in range(300):
        Image.fromarray(rng.integers(0, 255, (4 + number % 9, 7, 3), "uint8")).save(tmp_path / f"{number}.png")
    np.testing.assert_equal(read("4"), read("1"))
    (tmp_path / "150.png").write_bytes(b"\x89PNG")
    with pytest.raises(ValueError, match=r"Cannot read the image .*150\.png"):
        read("4")


@pytest.mark.parametrize("way", ["SIGINT", "SIGTERM", "SIGKILL"])
def test_they_end_with_the_trainer(assert_leaves_no_worker, way):
    code = """if True:
        import os, mila
        from mila.data.pipeline.samples import Samples
        samples = Samples(int, mila.backend.Spec((), "int64"), 10**9, lambda rows, _: rows, 4)
        for index, _ in enumerate(mila.data.dataset.indexed(samples, 10**9, None).batch(32)):
            if index == 99:
                os.write(1, b"x")
    """
    assert_leaves_no_worker(code, b"x", way)
