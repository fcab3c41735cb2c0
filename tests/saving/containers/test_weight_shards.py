import itertools
import json
import os
import shutil
from pathlib import Path

import h5py
import pytest

import mila
from tests.saving.samples import X, bits, regressor, trained

SMALL = 150 / 2**30


def loaded(index, make=regressor):
    (model := make(5)).load_weights(index)
    return bits(model)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def array_sizes(path):
    sizes = []
    with h5py.File(path) as file:
        file.visititems(lambda _, entry: sizes.append(entry.nbytes) if isinstance(entry, h5py.Dataset) else None)
    return sizes


@pytest.fixture
def index(tmp_path):
    trained(regressor(), 1).save_weights(tmp_path / "m.weights.json", max_shard_size=SMALL)
    return tmp_path / "m.weights.json"


def test_shards_are_within_their_size_and_training_goes_on(device, tmp_path):
    model, fresh = trained(regressor()), regressor(1)
    model.save_weights(tmp_path / "m.weights.json", max_shard_size=SMALL)
    shards = sorted(tmp_path.glob("*.h5"))
    assert [path.name for path in shards] == [f"m_{number:05}.weights.h5" for number in range(len(shards))]
    assert len(shards) > 3
    assert all(sum(sizes) <= 150 or len(sizes) == 1 for sizes in map(array_sizes, shards))
    fresh.load_weights(tmp_path / "m.weights.json")
    assert bits(trained(fresh)) == bits(trained(model))


def test_adapters_and_masters_are_in_shards_too(tmp_path):
    def make(seed):
        mila.utils.set_random_seed(seed)
        model = mila.Sequential([mila.Input((4,)), mila.layers.Dense(2, dtype="bfloat16")])
        model.enable_lora(2)
        model.compile("adamw", "mse")
        return model

    (model := trained(make(0))).save_weights(tmp_path / "m.weights.json", max_shard_size=10 / 2**30)
    assert loaded(tmp_path / "m.weights.json", make) == bits(model)


@pytest.mark.parametrize("has_links", [True, False])
def test_a_second_save_leaves_only_its_own_shards(index, monkeypatch, has_links):
    def refuse(*_):
        raise PermissionError

    if not has_links:
        monkeypatch.setattr(os, "link", refuse)
    (model := trained(regressor(2))).save_weights(index, max_shard_size=1)
    assert set(contents(index.parent)) == {"m.weights.json", "m_00000.weights.h5"}
    assert loaded(index) == bits(model)


def test_at_every_moment_of_a_save_the_files_hold_the_old_weights_or_the_new(index, monkeypatch, tmp_path_factory):
    model, old, moments, replace = trained(regressor(2)), loaded(index), [], Path.replace

    def watched(path, target):
        replace(path, target)
        moments.append(shutil.copytree(index.parent, tmp_path_factory.mktemp("moment"), dirs_exist_ok=True))

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", watched)
        model.save_weights(index, max_shard_size=2 * SMALL)
    assert [state for state, _ in itertools.groupby(loaded(m / index.name) for m in moments)] == [old, bits(model)]
    for moment in moments:
        model.save_weights(moment / index.name, max_shard_size=SMALL)


def test_a_failed_save_changes_no_file(index):
    before, model = contents(index.parent), regressor(2)
    model.layers[-1].save_own_variables = lambda store: 1 / 0
    with pytest.raises(ZeroDivisionError):
        model.save_weights(index, max_shard_size=SMALL / 10)
    assert contents(index.parent) == before


def test_no_other_weights_are_replaced_or_deleted(index):
    old, copy = loaded(index), shutil.copy(index, index.with_name("best.weights.json"))
    regressor(2).save_weights(copy, max_shard_size=SMALL)
    assert loaded(index) == old
    regressor().save_weights(index.with_name("run_00001.weights.h5"))
    before = contents(index.parent)
    with pytest.raises(FileExistsError, match="run_00001"):
        regressor(2).save_weights(index.with_name("run.weights.json"), max_shard_size=SMALL)
    with pytest.raises(FileExistsError):
        regressor(2).save_weights(index, overwrite=False, max_shard_size=SMALL)
    assert contents(index.parent) == before


@pytest.mark.parametrize("name", ["../m_00000.weights.h5", "/m.h5", "a/b.h5", "..\\m.h5", "C:m.h5", "..", 3])
def test_a_shard_lies_in_the_folder_of_its_index(index, name):
    (inner := index.parent / "inner" / index.name).parent.mkdir()
    inner.write_text(json.dumps({"weight_map": {"/vars": name}}))
    with pytest.raises(ValueError, match="in the index's own folder"):
        regressor().load_weights(inner)


@pytest.mark.parametrize("fault, message", [("gone", "is missing"), ("cut", "truncated"), ("mixed", "different saves")])
def test_a_bad_shard_is_refused_and_no_weight_changes(index, fault, message):
    shard, model = index.with_name("m_00001.weights.h5"), regressor(3)
    before, earlier = bits(model), shard.read_bytes()
    trained(regressor(2)).save_weights(index, max_shard_size=SMALL)
    shard.unlink()
    if fault != "gone":
        shard.write_bytes(earlier[:999] if fault == "cut" else earlier)
    with pytest.raises(ValueError, match=message):
        model.load_weights(index)
    assert bits(model) == before


def test_the_name_of_one_file_becomes_that_of_an_index_unless_that_file_exists(tmp_path):
    model, path = regressor(), tmp_path / "m.weights.h5"
    with pytest.warns(UserWarning, match=r"m\.weights\.json"):
        model.save_weights(path, max_shard_size=1)
    assert loaded(tmp_path / "m.weights.json") == bits(model)
    model.save_weights(path)
    with pytest.raises(ValueError, match=r"must end in \.weights\.json"):
        model.save_weights(path, max_shard_size=1)


@pytest.mark.parametrize("saved_whole", [True, False])
def test_objects_to_skip_are_neither_saved_nor_loaded(tmp_path, saved_whole):
    def make(seed):
        return mila.Sequential([mila.Input((4,)), regressor(seed), mila.layers.Dense(3)])

    model, fresh, path = make(0), make(1), tmp_path / "m.weights.h5"
    mila.saving.save_weights(model, path, objects_to_skip=None if saved_whole else model.layers[:1])
    assert (96 in array_sizes(path)) == saved_whole
    mila.saving.load_weights(fresh, path, objects_to_skip=fresh.layers[:1])
    assert (fresh.predict(X) == model.layers[1](regressor(1)(X)).numpy()).all()
