"""`save_best_only` and the files of earlier runs, and metrics that do not come."""

import pytest

import mila
from mila import callbacks
from mila.saving.reading import read_score


def scores_in(folder):
    return {path.name: getattr(read_score(path), "value", None) for path in folder.iterdir()}


@pytest.fixture(params=["best.keras", "best.h5", "best.weights.h5"])
def name(request):
    return request.param


@pytest.fixture
def run(name, data, script, tmp_path):
    """Trains the model, or a new one, through these scores."""

    def run(values, model=None, first=0):
        if model is None:
            model = mila.Sequential([mila.Input((1,)), mila.layers.Dense(1)])
            model.compile("sgd", "mse")
        saver = callbacks.ModelCheckpoint(tmp_path / name, save_best_only=True, save_weights_only="weights" in name)
        hooks = [script([None] * first + values), saver]
        model.fit(*data, initial_epoch=first, epochs=first + len(values), callbacks=hooks, verbose=0)
        return model

    return run


@pytest.mark.parametrize("how", ["initial_epoch", "same model", "loaded"])
@pytest.mark.parametrize("later, best", [([5, 4], 2), ([5, 1, 3], 1)])
def test_a_continued_run_replaces_only_a_worse_file(how, later, best, run, name, model, tmp_path):
    earlier = run([3, 2])
    model.load_weights(tmp_path / name)
    run(later, {"same model": earlier, "loaded": model}.get(how), first=2 * (how == "initial_epoch"))
    assert scores_in(tmp_path) == {name: best}


def test_another_run_takes_the_name_and_keeps_a_better_file(run, name, tmp_path, capsys):
    aside = name.replace("best", "best.earlier-1")
    run([2]), run([5, 4])
    assert scores_in(tmp_path) == {name: 4, aside: 2}
    assert aside in capsys.readouterr().out
    run([5, 3])
    assert scores_in(tmp_path) == {name: 3, aside: 2}


def test_a_continued_run_keeps_a_file_without_a_score(run, name, model, tmp_path):
    (model.save_weights if "weights" in name else model.save)(tmp_path / name)
    run([5], first=3)
    assert scores_in(tmp_path) == {name: 5, name.replace("best", "best.earlier-1"): None}


@pytest.mark.parametrize("monitor", ["val_loss", "val_acc", "los"])
@pytest.mark.parametrize("kind", ["ModelCheckpoint", "EarlyStopping", "ReduceLROnPlateau"])
def test_a_missing_metric_stops_the_first_epoch(kind, monitor, fit, tmp_path):
    arguments = {"filepath": tmp_path / "m.keras", "save_best_only": True} if kind == "ModelCheckpoint" else {}
    begun = []
    counter = callbacks.LambdaCallback(on_epoch_end=lambda epoch, logs: begun.append(epoch))
    with pytest.raises(ValueError, match=f"{kind} monitors '{monitor}'"):
        fit(counter, getattr(callbacks, kind)(monitor=monitor, **arguments), epochs=3)
    assert (begun, scores_in(tmp_path)) == ([0], {})


@pytest.mark.parametrize("every, saved", [(2, 1), (9, None)])
def test_a_callback_may_add_the_metric_now_and_then(every, saved, fit, tmp_path):
    def add(epoch, logs):
        logs.update({"bleu": epoch} if (epoch + 1) % every == 0 else {})

    saver = callbacks.ModelCheckpoint(tmp_path / "m.keras", "bleu", mode="max", save_best_only=True)
    if saved is None:
        with pytest.raises(ValueError, match="'bleu'"):
            fit(callbacks.LambdaCallback(on_epoch_end=add), saver, epochs=3)
    else:
        fit(callbacks.LambdaCallback(on_epoch_end=add), saver, epochs=3)
    assert scores_in(tmp_path) == {"m.keras": saved}


def test_early_stopping_says_that_its_metric_never_came(fit, script):
    with pytest.raises(ValueError, match="'bleu'"):
        fit(script([1, 2], "rouge"), callbacks.EarlyStopping("bleu", mode="max"), epochs=2)


def test_epochs_without_validation_are_passed_over(fit, data, tmp_path):
    saver = callbacks.ModelCheckpoint(tmp_path / "{epoch}.keras", save_best_only=True)
    fit(saver, validation_data=data, validation_freq=2, epochs=3)
    assert list(scores_in(tmp_path)) == ["2.keras"]
    with pytest.raises(ValueError, match="validation_freq"):
        fit(saver, validation_data=data, validation_freq=5, epochs=3)
