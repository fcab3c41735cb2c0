"""Real jobs under `mpiexec`, against one process. With `cuda`, the ranks take the machine's GPUs in turn."""

import functools
import json
import os
import pickle
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import mila
from mila import layers
from mila.saving import checkpoints

JOBS = Path(__file__).with_name("jobs")
LIKE_ONE_PROCESS = [
    "arrays",
    "weights_of_rank_0",
    "eager",
    "streamed",
    "batches",
    "pipeline",
    "dataset_that_shuffles_itself",
    "one_batch_at_a_time",
    "summed_loss",
    "weighted_mean_loss",
    "masked_loss",
    "accumulation",
    "overflow_on_one_rank",
    "synchronized_statistics",
    "custom_step",
    "language_model",
    "stopped_by_one_rank",
    "early_stopping",
    "reports",
]


def launch(ranks, device, script, *arguments, check=True, **variables):
    """With no ranks, there is no launcher."""
    mpiexec = shutil.which("mpiexec", path=Path(sys.executable).parent) or "mpiexec"
    command = [*[mpiexec, "-n", str(ranks)] * bool(ranks), sys.executable, JOBS / script, *map(str, arguments)]
    variables |= {"MILA_DEVICE": device, "MILA_THREADS": "1", "PYTHONPATH": os.pathsep.join(sys.path)}
    job = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True, timeout=400)
    assert not (check and job.returncode), job.stderr
    return job


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """Gives a job's folder, what it printed, and each rank's results."""

    @functools.cache
    def train(ranks, device):
        folder = tmp_path_factory.mktemp("job")
        job = launch(ranks, device, "training.py", folder, check=False)
        return job, folder, [pickle.loads(path.read_bytes()) for path in sorted(folder.glob("rank*.pickle"))]

    def checked(ranks, device):
        job, folder, results = train(ranks, device)
        assert (job.returncode, len(results)) == (0, ranks or 1), job.stderr
        return folder, job.stdout, results

    return checked


def assert_close(found, expected, tolerance):
    mila.tree.map_structure(lambda a, b: np.testing.assert_allclose(a, b, rtol=0, atol=tolerance), found, expected)


@pytest.mark.parametrize("case", LIKE_ONE_PROCESS)
@pytest.mark.parametrize("ranks", [1, 2, 3])
def test_ranks_match_one_process(trained, device, ranks, case):
    (alone,), (first, *others) = trained(0, device)[2], trained(ranks, device)[2]
    assert_close(first[case], alone[case], 1e-5)
    for other in others:
        assert_close(other[case], first[case], 0)


@pytest.mark.parametrize("ranks", [2, 3])
def test_ranks_draw_their_own_dropout_and_still_agree(trained, device, ranks):
    results = trained(ranks, device)[2]
    assert len({result["dropout"].tobytes() for result in results}) == ranks
    for other in results[1:]:
        assert_close(other["local_statistics"], results[0]["local_statistics"], 0)


def test_only_rank_0_prints_and_saves(trained, device):
    folder, printed, _ = trained(2, device)
    assert printed.count("Epoch 2/2") == printed.count("Epoch 2: saving") == 1
    assert len(printed.splitlines()) == len(trained(0, device)[1].splitlines())
    assert len((folder / "log.csv").read_text().splitlines()) == 3
    assert [path.name for path in folder.glob("by*")] == ["by0.keras"]


def result_of(ranks, device, folder, dropout):
    launch(ranks, device, "mishap.py", folder, "none", dropout)
    with np.load(folder / "result.npz") as result:
        return dict(result)


def assert_ends(device, folder, mishap, dropout=0):
    job = launch(2, device, "mishap.py", folder, mishap, dropout, check=False)
    assert job.returncode
    assert time.time() - float((folder / "time").read_text()) < 10
    return job.stderr


def test_a_killed_job_resumes_exactly(device, tmp_path):
    expected = result_of(2, device, tmp_path / "whole", 0.5)
    assert_ends(device, tmp_path, "kill", 0.5)
    assert (tmp_path / "backup/latest.weights.h5").exists()
    assert_close(result_of(2, device, tmp_path, 0.5), expected, 0)


@pytest.mark.parametrize("as_dataset", ["", "yes"])
def test_a_backup_resumes_on_another_number_of_ranks(as_dataset, device, tmp_path, monkeypatch):
    monkeypatch.setenv("AS_DATASET", as_dataset)
    monkeypatch.setenv("PYTHONWARNINGS", "error:The data comes")
    expected = result_of(0, device, tmp_path / "whole", 0)
    assert "ZeroDivisionError: The cause." in assert_ends(device, tmp_path, "caught")
    assert (tmp_path / "backup/latest.weights.h5").exists()
    assert_close(result_of(3, device, tmp_path, 0), expected, 1e-5)


@pytest.mark.parametrize(
    ("mishap", "cause"),
    [
        ("raise", "KeyError: 'The cause.'"),
        ("exit", "rank 1 is exiting"),
        ("short", "The ranks' data differ"),
    ],
)
def test_a_rank_that_strays_ends_the_job(device, tmp_path, mishap, cause):
    assert cause in assert_ends(device, tmp_path, mishap)


def test_a_fault_ends_the_job_before_the_next_backup(device, tmp_path):
    assert "but got 99" in assert_ends(device, tmp_path, "fault")
    stack = layers.Embedding(9, 4), layers.Dropout(0), layers.Flatten(), layers.Dense(1)
    model = mila.Sequential([mila.Input((3,)), *stack])
    model.compile(mila.optimizers.Adam(gradient_accumulation_steps=4), "mse")
    assert checkpoints.read(model, tmp_path / "backup/latest.weights.h5")["training"]["done"] == 6


def test_a_launcher_of_another_mpi_is_refused(tmp_path):
    job = launch(0, "cpu", "training.py", tmp_path, check=False, SLURM_STEP_NUM_TASKS="4")
    assert "The launcher started 4 processes" in job.stderr


def test_under_open_mpis_launcher_the_extras_mpich_is_not_started(tmp_path):
    """Open MPI's library is either missing, or joins no other process."""
    job = launch(0, "cpu", "training.py", tmp_path, check=False, OMPI_COMM_WORLD_SIZE="4")
    assert "that launcher's MPI library" in job.stderr or "but Open MPI has joined 1" in job.stderr


@pytest.mark.parametrize("device", ["cuda"], indirect=True)
@pytest.mark.parametrize(
    ("shard", "calls"),
    [
        ([], {"allReduce": 6}),
        (["optimizer"], {"allReduce": 3, "reduceScatter": 4, "allGather": 4}),
        (["weights"], {"allReduce": 3, "reduceScatter": 4, "allGather": 4}),
    ],
    ids=["whole", "optimizer", "weights"],
)
def test_nccl_runs_inside_the_captured_step(device, shard, calls):
    """Four gradients and the two sums of the loss, and for shards the four weights and the fault flag.

    They are sent in the first of ten steps, and captured for the rest.
    """
    printed = launch(1, device, "captured.py", *shard).stdout.splitlines()[-1]
    assert json.loads(printed) == {name: [count, count] for name, count in calls.items()}
