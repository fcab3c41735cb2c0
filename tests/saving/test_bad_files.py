"""Damaged files, and files that ask for more than data may."""

import json
import shutil
import sys
import zipfile

import h5py
import numpy as np
import pytest

import mila
from mila.saving import limits
from tests.saving.samples import SUFFIXES, bits, entry, load, regressor, save, trained, write_h5

every_format = pytest.mark.parametrize("suffix", SUFFIXES)

KERNEL = np.arange(8, dtype="float32").reshape(4, 2)
KERNEL_PATH = "model_weights/dense/kernel"


def write_stack(path, *more, units=2):
    stack = [entry("InputLayer", batch_shape=[None, 4]), entry("Dense", name="dense", units=units, use_bias=False)]
    return write_h5(path, entry("Sequential", layers=[*stack, *more]), {"dense": {"kernel": KERNEL}})


def test_the_file_that_these_tests_alter_loads(tmp_path):
    np.testing.assert_array_equal(load(write_stack(tmp_path / "m.h5")).get_weights(), [KERNEL])


@every_format
@pytest.mark.parametrize(
    "damage, cause",
    [
        (lambda content: content[: len(content) // 2], "truncated"),
        (lambda content: b"", "empty"),
        (lambda content: b"<html>Not Found</html>", "neither HDF5 nor a zip"),
    ],
)
def test_an_unreadable_file_is_named(tmp_path, suffix, damage, cause):
    path = save(regressor(), tmp_path / f"epoch-7{suffix}")
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(ValueError, match=f"epoch-7.*{cause}"):
        load(path)


@every_format
@pytest.mark.parametrize("which", ["weight", "moment", "scalar"])
def test_a_flipped_bit_is_found(tmp_path, suffix, which):
    model = trained(regressor())
    variable = {
        "weight": model.weights[0],
        "moment": model.optimizer.variables[2],
        "scalar": model.optimizer.variables[1],
    }
    path = save(model, tmp_path / f"m{suffix}")
    content = bytearray(path.read_bytes())
    content[content.index(variable[which].numpy().tobytes())] ^= 1
    path.write_bytes(content)
    with pytest.raises(ValueError, match="damaged"):
        load(path)


@pytest.mark.parametrize("suffix", [".h5", ".weights.h5"])
def test_a_newer_format_is_refused(tmp_path, suffix):
    path = save(regressor(), tmp_path / f"m{suffix}")
    with h5py.File(path, "r+") as file:
        file["mila"].attrs["format_version"] = 3
    with pytest.raises(ValueError, match=r"format version 3.*Upgrade mila"):
        load(path)


@pytest.mark.parametrize("text", ["", "[]", "{}", '{"class_name": null, "config": {}}'])
def test_damaged_json_is_explained(text):
    with pytest.raises(ValueError, match="Cannot make a model from this JSON"):
        mila.models.model_from_json(text)


@pytest.mark.parametrize(
    "layer, message",
    [
        (entry("touch") | {"module": "probe"}, "Unknown name 'touch'"),
        (entry("Activation", activation={"module": "probe", "class_name": "function", "config": "touch"}), "'touch'"),
        (entry("Lambda", function=entry("__lambda__", code="4wEA")), "bytecode"),
        (entry("Dense", units=2) | {"module": "probe", "registered_name": "Dense"}, "Unknown name 'Dense'"),
        (entry("Dense", name="huge", units=10**11), "Dense 'huge', far more than the file holds"),
        (entry("RepeatVector", n=10**9), "`n` of 1,000,000,000. The limit"),
        (entry("Dense", units=2, name=json.loads("[" * 200 + "]" * 200)), "nests deeper"),
    ],
)
def test_a_config_is_only_data(tmp_path, monkeypatch, layer, message):
    (tmp_path / "probe.py").write_text("def touch(x): return x")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(ValueError, match=message):
        load(write_stack(tmp_path / "m.h5", layer))
    assert "probe" not in sys.modules


def unstacking_json(length):
    x = mila.Input((5, 2))
    config = json.loads(mila.Model(x, mila.ops.unstack(x, axis=1)[0]).to_json())
    config["config"]["layers"][0]["config"]["batch_shape"][1] = length
    return json.dumps(config)


def test_a_small_config_cannot_ask_for_endless_work(monkeypatch):
    monkeypatch.setattr(limits, "_STEPS", 0)
    mila.models.model_from_json(unstacking_json(5))
    with pytest.raises(ValueError, match=r"more steps than the limit"):
        mila.models.model_from_json(unstacking_json(1000))


def test_a_long_axis_is_refused_before_it_is_taken_apart():
    with pytest.raises(ValueError, match=r"more steps than the limit.*the parts of an axis"):
        mila.models.model_from_json(unstacking_json(10**7))


def test_a_long_recurrence_opens_without_being_unrolled(tmp_path):
    recurrent = mila.layers.Bidirectional(mila.layers.SimpleRNN(2, return_sequences=True))
    model = mila.Sequential([mila.Input((10**6, 2)), mila.layers.Masking(), recurrent])
    assert load(save(model, tmp_path / "m.keras")).output_shape == (None, 10**6, 4)


def link(file, other):
    file[KERNEL_PATH] = h5py.ExternalLink(other, KERNEL_PATH)


def soft_link(file, other):
    file["elsewhere"] = KERNEL
    file[KERNEL_PATH] = h5py.SoftLink("/elsewhere")


def external_storage(file, other):
    file.create_dataset(KERNEL_PATH, (4, 2), "f4", external=[(other, 0, KERNEL.nbytes)])


def virtual(file, other):
    layout = h5py.VirtualLayout((4, 2), "f4")
    layout[:] = h5py.VirtualSource(other, KERNEL_PATH, (4, 2))
    file.create_virtual_dataset(KERNEL_PATH, layout)


def huge_shape(file, other):
    file.create_dataset(KERNEL_PATH, (2**20, 2**20), "f4", chunks=(1, 2**20))


def huge_chunk(file, other):
    file.create_dataset(KERNEL_PATH, (4, 2), "f4", chunks=(2**28, 2), maxshape=(None, 2))


def plug_in(file, other):
    file.create_dataset(KERNEL_PATH, (4, 2), "f4", compression=32015, allow_unknown_filter=True)


@pytest.mark.parametrize(
    "replace, message",
    [
        *[(replace, "must hold its own data") for replace in (link, soft_link, external_storage, virtual)],
        *[(replace, "declares .* bytes") for replace in (huge_shape, huge_chunk)],
        (plug_in, "plug-in"),
    ],
)
def test_arrays_must_be_in_the_file(tmp_path, replace, message):
    path, other = write_stack(tmp_path / "m.h5"), write_stack(tmp_path / "other.h5")
    with h5py.File(path, "r+") as file:
        del file[KERNEL_PATH]
        replace(file, str(other))
    with pytest.raises(ValueError, match=message):
        load(path)


@pytest.mark.parametrize(
    "name, size, message", [("assets/zeros", 2**23, "declares .* bytes"), ("assets/../../x", 1, "outside its folder")]
)
def test_an_archive_cannot_swell_or_escape(tmp_path, monkeypatch, name, size, message):
    monkeypatch.setattr(limits, "_SLACK", 0)
    path = save(regressor(), tmp_path / "m.keras")
    with zipfile.ZipFile(path, "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(name, bytes(size))
    with pytest.raises(ValueError, match=message):
        load(path)


def test_a_file_loads_when_unzipped_zipped_again_or_misnamed(tmp_path):
    model = trained(regressor())
    shutil.unpack_archive(save(model, tmp_path / "m.keras"), tmp_path / "folder", "zip")
    shutil.make_archive(tmp_path / "again", "zip", tmp_path, "folder")
    save(model, tmp_path / "m.h5").rename(tmp_path / "misnamed.keras")
    for name in ("folder", "again.zip", "misnamed.keras"):
        assert bits(load(tmp_path / name)) == bits(model)
