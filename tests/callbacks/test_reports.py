import io
import re
import sys
from contextlib import redirect_stdout
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import mila
from mila import callbacks, layers
from mila.callbacks import progress


def test_csv_holds_the_history(fit, data, tmp_path):
    path = tmp_path / "logs" / "log.csv"
    fit(callbacks.CSVLogger(path, ";"), epochs=5)
    first = fit(callbacks.CSVLogger(path, ";"), epochs=2, validation_data=data, validation_freq=2).history
    second = fit(callbacks.CSVLogger(path, ";", append=True), initial_epoch=2, epochs=3).history
    table = pd.read_csv(path, sep=";")
    assert list(table) == ["epoch", "loss", "mae", "val_loss", "val_mae"] and table["epoch"].tolist() == [0, 1, 2]
    assert table["loss"].tolist() == pytest.approx(first["loss"] + second["loss"])
    assert table["val_loss"].dropna().to_dict() == pytest.approx({1: first["val_loss"][0]})


@pytest.mark.parametrize(
    "saved", [b"epoch,note\n7,a\n", b"\xef\xbb\xbfepoch,note\r\n7,a", b'"epoch","note"\r\n7,a\r\n']
)
def test_csv_appends_under_the_files_own_columns(saved, fit, script, tmp_path):
    (tmp_path / "log.csv").write_bytes(saved)
    fit(script(['=1+1, "é"'], "note"), callbacks.CSVLogger(tmp_path / "log.csv", append=True))
    table = pd.read_csv(tmp_path / "log.csv")
    assert table[["epoch", "note"]].to_dict("list") == {"epoch": [7, 0], "note": ["a", '\'=1+1, "é"']}
    assert list(table) == ["epoch", "note", "loss", "mae"] and table["loss"].isna().tolist() == [True, False]


@pytest.mark.parametrize("first, epochs", [(0, [0, 1, 2, 3, 4]), (2, [0, 1, 2, 3, 4]), (4, [0, 1, 2, 4])])
def test_csv_keeps_the_epochs_before_the_first_and_gains_columns(first, epochs, fit, tmp_path):
    log = callbacks.CSVLogger(tmp_path / "log.csv")
    late = callbacks.LambdaCallback(on_epoch_end=lambda epoch, logs: logs.update({"late": 5} if epoch == 4 else {}))
    before = fit(log, epochs=3).history["loss"][:first]
    after = fit(late, log, initial_epoch=first, epochs=5).history["loss"]
    table = pd.read_csv(tmp_path / "log.csv")
    assert table["epoch"].tolist() == epochs and table["loss"].tolist() == pytest.approx(before + after)
    assert table["late"].dropna().to_dict() == {len(epochs) - 1: 5}


def test_a_log_file_gets_a_plain_line_for_each_epoch(model, fit, data, capsys):
    history = fit(epochs=2, validation_data=data, verbose="auto").history
    model.evaluate(*data), model.predict(data[0]), model.predict(data[0], batch_size=6)
    text = capsys.readouterr().out
    titles = [re.match(r"(.+? - \d+/\d+) - \S+s - \S+s/step", line)[1] for line in text.splitlines()]
    assert titles == ["Epoch 1/2 - 3/3", "Epoch 2/2 - 3/3", "Evaluate - 1/1", "Predict - 2/2"]
    assert f"val_loss: {history['val_loss'][1]:.4f}" in text and not re.search("[\r\b\x1b]", text)


def test_a_long_epoch_reports_on_its_way(fit, capsys, monkeypatch):
    monkeypatch.setattr(progress, "LOG_LINE_SECONDS", 0)
    fit(verbose=1)
    assert re.match(r"Epoch 1/1 - 1/3 .* loss: ", capsys.readouterr().out)


@pytest.mark.parametrize("place", ["terminal", "notebook"])
@pytest.mark.parametrize("verbose", [0, 1, 2])
def test_the_live_bar(place, verbose, fit, capsys, monkeypatch):
    monkeypatch.setattr(progress, "REDRAW_SECONDS", 0)
    if place == "terminal":
        monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    else:
        monkeypatch.setitem(sys.modules, "ipykernel", sys)
    fit(verbose=verbose)
    text = capsys.readouterr().out
    assert bool(re.search(r"\rEpoch 1/1: .*\| 3/3 .*loss: ", text)) == (verbose == 1)
    assert text.count("\n") == (verbose > 0)


def test_a_console_without_box_characters_gets_a_plain_bar(fit, monkeypatch):
    monkeypatch.setattr(progress, "REDRAW_SECONDS", 0)
    monkeypatch.setattr(progress, "_can_redraw", lambda: True)
    with redirect_stdout(io.TextIOWrapper(io.BytesIO(), "cp1252")) as console:
        fit(verbose=1)
    assert b"#| 3/3" in console.buffer.getvalue()


def test_a_name_that_the_output_cannot_encode_is_escaped(fit, script):
    with redirect_stdout(io.TextIOWrapper(io.BytesIO(), "cp1252")) as pipe:
        fit(script([1], "Δé"), verbose=2)
    assert b"\\u0394\xe9: 1" in pipe.buffer.getvalue()


def test_the_output_may_be_absent_or_know_only_how_to_write(fit):
    written = []
    for stream in (None, SimpleNamespace(write=written.append, flush=lambda: None)):
        with redirect_stdout(stream):
            assert fit(verbose=1).epoch == [0]
    assert written[0].startswith("Epoch 1/1 - 3/3")


@pytest.mark.parametrize("value", [None, {"a": 1}, ["yes", "no"], [[1], [2, 3]]], ids=str)
def test_a_log_that_is_no_number_is_shown_as_text(value, fit, script, capsys):
    fit(script([value], "note"), verbose=2)
    assert f"note: {value}" in capsys.readouterr().out


@pytest.mark.parametrize(
    "module, use, extra",
    [("matplotlib", callbacks.History().plot, "plots"), ("tensorboardX", callbacks.TensorBoard, "tensorboard")],
)
def test_a_missing_library_names_its_extra(module, use, extra, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ImportError, match=rf"\[{extra}\]"):
        use()


def test_the_bar_shows_validation_and_makes_way_for_messages(fit, data, capsys, monkeypatch):
    monkeypatch.setattr(progress, "REDRAW_SECONDS", 0)
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    fit(callbacks.LambdaCallback(on_epoch_end=lambda *_: print("Saved")), validation_data=data, verbose=1)
    assert re.search(r"validation: 3step[^\n]*\r +\rSaved\nEpoch 1/1 - 3/3", capsys.readouterr().out)


@pytest.mark.parametrize("saved", [b"epoch;loss\n0;1\n", "epoch,loss\n0,1\n".encode("utf-16"), b"Run 3\nepoch,loss"])
def test_csv_leaves_a_table_that_it_cannot_continue(saved, fit, tmp_path):
    (tmp_path / "log.csv").write_bytes(saved)
    with pytest.raises(ValueError, match="cannot append"):
        fit(callbacks.CSVLogger(tmp_path / "log.csv", append=True))
    assert (tmp_path / "log.csv").read_bytes() == saved


def test_a_progress_logger_of_ones_own_replaces_the_default(capsys):
    model = mila.Sequential([layers.Dense(1)])
    model.compile("sgd", "mse")
    model.fit(np.ones((2, 1)), np.ones(2), callbacks=[mila.callbacks.ProgbarLogger()], verbose=2)
    assert capsys.readouterr().out.count("loss: ") == 1
