import re

import numpy as np
import pytest

import mila
from mila import layers
from mila.compiler import profile, report


def compiled_model():
    mila.utils.set_random_seed(0)
    stack = [layers.Embedding(9, 8), layers.Dropout(0.5), layers.Dense(16, activation="gelu"), layers.Dense(9)]
    model = mila.Sequential([mila.Input((5,), dtype="int32"), *stack])
    model.compile("adamw", mila.losses.SparseCategoricalCrossentropy(from_logits=True))
    return model


IDS = np.random.default_rng(0).integers(0, 9, (64, 5))


def test_explain_names_what_was_fused(device, capsys):
    compiled_model().explain(IDS, IDS)
    printed = capsys.readouterr().out
    for expected in ("matmul_bias_gelu", "linear +bias", "region[", "softmax_cross_entropy_and_gradient", "adamw"):
        assert expected in printed
    kinds = printed.split("\n\n")[1].splitlines()[1:]
    shares = [float(re.findall(r"([\d.]+)%", line)[0]) for line in kinds]
    assert sum(shares) == pytest.approx(100, abs=1)
    assert "working memory" in printed


def test_explain_gives_a_region_its_functions_and_its_share_of_the_bandwidth(device):
    x = np.ones((1000, 250), "float32")
    compiled, _ = mila.jit(lambda x: mila.ops.sum(mila.ops.tanh(x) * x * x, axis=1)).prepare(x)
    (node,) = compiled.program.operations
    seconds = (x.nbytes + 4000) / 5e9
    line = report.report(compiled.program, [profile.Timing(node, seconds)], bandwidth=20e9).splitlines()[1]
    assert line.startswith("region[sum tanh multiply×2]")
    assert line.split()[-3:] == ["5", "GB/s", "25%"]


def test_explain_changes_nothing(device):
    def train(explain):
        model = compiled_model()
        model.train_on_batch(IDS, IDS)
        if explain:
            model.explain(IDS, IDS, print_fn=len)
        model.train_on_batch(IDS, IDS)
        return [variable.numpy() for variable in (*model.variables, *model.optimizer.variables)]

    np.testing.assert_equal(train(explain=True), train(explain=False))
