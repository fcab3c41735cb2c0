"""Sharded jobs under `mpiexec`, against one process."""

import functools
import pickle
import shutil

import numpy as np
import pytest

import mila
from mila import layers
from mila.saving import checkpoints
from tests.peers.test_ranks import assert_close, launch

MODES = ["optimizer", "weights"]
CASES = [
    "adamw",
    "weights_of_rank_0",
    "eager",
    "other_optimizers",
    "accumulation_and_average",
    "overflow_on_one_rank",
    "fault_on_one_rank",
    "custom_step",
    "two_optimizers",
    "loops",
    "language_model",
    "pretrained_with_lora",
    "quantized",
    "files",
    "halves",
    "eight_bits",
    "alone",
]


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    @functools.cache
    def train(ranks, device):
        folder = tmp_path_factory.mktemp("job")
        job = launch(ranks, device, "sharded.py", folder, ",".join(MODES) if ranks else "weights", check=False)
        return job, [pickle.loads(path.read_bytes()) for path in sorted(folder.glob("rank*.pickle"))]

    def checked(ranks, device):
        job, results = train(ranks, device)
        assert (job.returncode, len(results)) == (0, ranks or 1), job.stderr
        return results

    return checked


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("ranks", [2, 3, 4])
def test_sharded_ranks_match_one_process(trained, device, ranks, mode, case):
    (alone,), (first, *others) = trained(0, device), trained(ranks, device)
    assert_close(first[mode, case], alone["weights", case], 1e-5)
    for other in others:
        assert_close(other[mode, case], first[mode, case], 0)


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("device", ["cuda"], indirect=True)
def test_one_rank_with_nccl_matches_one_process(trained, device, mode, case):
    assert_close(trained(1, device)[0][mode, case], trained(0, device)[0]["weights", case], 1e-5)


def run(ranks, device, folder, shard, mishap="none", dropout=0, **variables):
    """Backups come after every third step, and a mishap in the seventh."""
    variables |= {"SHARD": shard} if shard else {}
    return launch(ranks, device, "mishap.py", folder, mishap, dropout, check=False, **variables)


def finished(ranks, device, folder, *arguments, **options):
    job = run(ranks, device, folder, *arguments, **options)
    assert not job.returncode, job.stderr
    assert not (folder / "backup").exists()
    with np.load(folder / "result.npz") as result:
        return dict(result)


def steps_in(backup):
    return checkpoints.progress_in(backup)["training"]["done"]


@pytest.fixture(scope="module")
def jobs(tmp_path_factory):
    """One process's result, and the folder of three ranks of which one died in the middle of the third backup."""

    @functools.cache
    def made(device):
        whole, torn = tmp_path_factory.mktemp("whole"), tmp_path_factory.mktemp("torn")
        assert run(3, device, torn, "weights", "torn", DOUBLE="").returncode
        return finished(0, device, whole, None), torn

    return made


@pytest.fixture
def torn(jobs, device, tmp_path):
    shutil.copytree(jobs(device)[1], tmp_path, dirs_exist_ok=True)
    return tmp_path


@pytest.mark.parametrize(("ranks", "shard"), [(2, "weights"), (4, "optimizer"), (0, None)])
def test_a_torn_backup_of_three_ranks_resumes_from_the_last_whole_one(jobs, torn, device, ranks, shard):
    assert len(list(torn.glob("backup/shards-*"))) == 3
    assert steps_in(torn / "backup/latest.weights.h5") == 6
    assert_close(finished(ranks, device, torn, shard, FROM_STEP="6"), jobs(device)[0], 1e-5)


def test_a_backup_of_whole_weights_resumes_sharded(jobs, device, tmp_path):
    assert run(2, device, tmp_path, None, "kill").returncode
    assert_close(finished(3, device, tmp_path, "weights", FROM_STEP="6"), jobs(device)[0], 1e-5)


def test_a_killed_sharded_job_resumes_exactly(device, tmp_path):
    expected = finished(2, device, tmp_path / "whole", "weights", dropout=0.5)
    assert run(2, device, tmp_path, "weights", "kill", 0.5).returncode
    assert len(list(tmp_path.glob("backup/shards-*"))) == 1
    assert_close(finished(2, device, tmp_path, "weights", dropout=0.5, FROM_STEP="6"), expected, 0)


def part_of(backup):
    return backup.parent / checkpoints._shards_of(backup)["folder"] / "rank-1.bin"


def compiled_model():
    model = mila.Sequential([mila.Input((3,)), layers.Embedding(9, 4), layers.Dropout(0), layers.Flatten()])
    model.add(layers.Dense(1))
    model.compile(mila.optimizers.Adam(gradient_accumulation_steps=4), "mse")
    return model


def test_all_ranks_fall_back_from_a_part_that_one_finds_damaged(jobs, torn, device):
    part = part_of(torn / "backup/latest.weights.h5")
    part.write_bytes(part.read_bytes()[::-1])
    assert_close(finished(2, device, torn, "weights", FROM_STEP="3"), jobs(device)[0], 1e-5)


@pytest.mark.parametrize(("length", "cause"), [(None, "cannot be read"), (0, "truncated"), (-4, "truncated")])
def test_a_bad_part_is_refused(torn, length, cause):
    part = part_of(backup := torn / "backup/latest.weights.h5")
    part.unlink() if length is None else part.write_bytes(part.read_bytes()[:length])
    before = (model := compiled_model()).get_weights()
    with pytest.raises(ValueError, match=f"rank-1.bin' .*{cause}"):
        checkpoints.read(model, backup)
    np.testing.assert_equal(model.get_weights(), before)


def test_a_refused_backup_is_kept(torn, device):
    part_of(torn / "backup/latest.weights.h5").unlink()
    (torn / "backup/previous.weights.h5").unlink()
    files = sorted(torn.rglob("*"))
    assert "rank-1.bin' cannot be read" in run(2, device, torn, "weights").stderr
    assert sorted(torn.rglob("*")) == files


def test_a_bad_id_on_one_rank_ends_the_job_before_the_next_backup(device, tmp_path):
    assert "but got 99" in run(2, device, tmp_path, "weights", "fault").stderr
    assert steps_in(tmp_path / "backup/latest.weights.h5") == 6
