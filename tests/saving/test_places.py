import gzip
import io
import os
import zipfile

import pytest

import mila
from mila import layers
from tests.saving.samples import X, Y, bits, regressor, trained


class Pipe(io.RawIOBase):
    def __init__(self):
        self.content = bytearray()

    def write(self, data):
        self.content += data
        return len(data)

    def readinto(self, buffer):
        count = min(len(buffer), len(self.content))
        buffer[:count], self.content = self.content[:count], self.content[count:]
        return count


@pytest.mark.parametrize("kind", [io.BytesIO, Pipe])
def test_a_model_and_its_weights_go_through_a_file_object(device, kind):
    model, fresh, whole, weights = trained(regressor()), regressor(1), kind(), kind()
    model.save(whole)
    model.save_weights(weights)
    fresh.load_weights(weights)
    assert bits(mila.saving.load_model(whole)) == bits(fresh) == bits(model)
    assert not whole.closed


@pytest.mark.parametrize("opener, name", [(open, "m.keras"), (open, "m.h5"), (open, "m"), (gzip.open, "m.gz")])
def test_an_open_files_name_chooses_the_format(tmp_path, opener, name):
    model = regressor()
    with opener(tmp_path / name, "wb") as stream:
        model.save(stream)
    with opener(tmp_path / name, "rb") as stream:
        assert zipfile.is_zipfile(stream) == (name != "m.h5")
        assert bits(mila.saving.load_model(stream)) == bits(model)


def test_a_buffer_holds_one_whole_file():
    buffer, model = io.BytesIO(), regressor()
    regressor(width=999).save(buffer)
    before = buffer.getvalue()
    with pytest.raises(ValueError, match=r"seek\(0\)"):
        model.save(buffer)
    buffer.seek(0)
    model.layers[0].save_own_variables = lambda store: 1 / 0
    with pytest.raises(ZeroDivisionError):
        model.save(buffer)
    assert buffer.getvalue() == before
    regressor().save(buffer)
    assert bits(mila.saving.load_model(buffer)) == bits(regressor())


@pytest.mark.parametrize(
    "place, error, message",
    [
        (io.StringIO(), TypeError, "binary mode"),
        (None, TypeError, "a path or a file"),
        ("gs://bucket/m.keras", ValueError, "is remote"),
    ],
)
def test_what_is_no_place_for_a_file_is_refused(tmp_path, monkeypatch, place, error, message):
    monkeypatch.chdir(tmp_path)
    for use in (regressor().save, regressor().save_weights, mila.saving.load_model):
        with pytest.raises(error, match=message):
            use(place)
    assert not os.listdir()


@pytest.mark.parametrize("callback", [mila.callbacks.ModelCheckpoint, mila.callbacks.BackupAndRestore])
def test_callbacks_refuse_a_remote_path_before_training(callback):
    with pytest.raises(ValueError, match="is remote"):
        callback("gs://bucket/m.keras")


def test_a_tilde_is_the_home_folder(tmp_path, monkeypatch):
    home, here = tmp_path / "home", tmp_path / "here"
    here.mkdir()
    monkeypatch.chdir(here)
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(home))
    callbacks = [
        mila.callbacks.ModelCheckpoint("~/run/epoch.keras"),
        mila.callbacks.CSVLogger("~/run/log.csv"),
        mila.callbacks.BackupAndRestore("~/run/backup", delete_checkpoint=False),
    ]
    model = regressor()
    model.fit(X, Y, verbose=0, callbacks=callbacks)
    model.save("~/run/model.keras")
    assert bits(mila.models.load_model("~/run/model.keras")) == bits(model)
    assert sorted(os.listdir(home / "run")) == ["backup", "epoch.keras", "log.csv", "model.keras"]
    assert not os.listdir(here)


def test_a_buffer_without_a_model_is_named():
    with pytest.raises(ValueError, match=r"Cannot load '<BytesIO>'\. It is empty"):
        mila.saving.load_model(io.BytesIO())


def test_a_folder_keeps_other_files_and_forgets_earlier_assets(tmp_path):
    lookup = layers.StringLookup()
    lookup.adapt(["a", "a", "b"])
    (tmp_path / "README.md").write_text("kept")
    mila.Sequential([mila.Input((1,), dtype="string"), lookup]).save(tmp_path, zipped=False)
    assert mila.saving.load_model(tmp_path).layers[0].get_vocabulary()[1:] == ["a", "b"]
    (model := trained(regressor())).save(tmp_path, zipped=False)
    assert bits(mila.saving.load_model(tmp_path)) == bits(model)
    with mila.saving.source.opened(tmp_path) as source:
        assert not source.assets
    assert (tmp_path / "README.md").read_text() == "kept"
    with pytest.raises(ValueError, match="names a file"):
        model.save(tmp_path / "m.keras", zipped=False)
    with pytest.raises(FileExistsError):
        model.save(tmp_path, overwrite=False, zipped=False)
