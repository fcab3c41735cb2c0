import numpy as np

import mila
from mila import utils


def test_progbar_averages_all_but_stateful_values(capsys):
    bar = utils.Progbar(4, stateful_metrics=["rate"])
    bar.add(1, [("loss", 4.0), ("rate", 1.0)])
    bar.update(4, [("loss", 0.0), ("rate", 2.0)])
    last = capsys.readouterr().out.split("\r")[-1]
    assert last.startswith("4/4")
    assert "loss: 1, rate: 2" in last


def test_a_stateful_value_recovers_from_nan(capsys):
    bar = mila.utils.Progbar(2, stateful_metrics=["loss"])
    bar.update(1, [("loss", np.nan)])
    bar.update(2, [("loss", 0.5)])
    assert "loss: 0.5" in capsys.readouterr().out
