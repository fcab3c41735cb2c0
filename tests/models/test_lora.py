import copy
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import mila
from mila import layers
from tests.models.adapted import (
    X,
    Y,
    assert_same_weights,
    functional,
    made,
    predicted,
    subclassed,
    switches,
    trained,
    tuned,
)

pytestmark = pytest.mark.usefixtures("device", "without_tf32")
both_kinds = pytest.mark.parametrize("make", [functional, subclassed])
PROJECTIONS = ["query", "key", "value", "attention_output"]


def adapted_names(model):
    return [layer.name for layer in model._flatten_layers() if getattr(layer, "lora_enabled", False)]


def changed_by_training(model):
    before = model.get_weights()
    pairs = zip(trained(model, 2).weights, before, strict=True)
    return {weight for weight, old in pairs if not np.array_equal(weight.numpy(), old)}


def factors(model):
    return {weight for weight in model.weights if weight.name.startswith("lora_")}


@pytest.mark.parametrize(
    ("targets", "names"),
    [
        (None, [*PROJECTIONS, "up", "head"]),
        ("query", ["query"]),
        (["attention/value", "net/block/up"], ["value", "up"]),
        (["attention"], PROJECTIONS),
        (["[qk]*", "table", "conv"], ["table", "conv", "query", "key"]),
        (["bl*/*"], ["up"]),
        (lambda model: [model.get_layer("block"), model.layers[-1]], ["up", "head"]),
    ],
)
def test_targets(targets, names):
    model = functional()
    model.enable_lora(2, targets(model) if callable(targets) else targets)
    assert adapted_names(model) == names
    assert set(model.trainable_weights) == factors(model)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((2, ["query", "q_proj"]), r"matches 'q_proj'.*'query', 'key'"),
        ((2, ["uery"]), "matches 'uery'"),
        ((2, ["block/query"]), "matches 'block/query'"),
        ((2, ["norm"]), "matches 'norm'"),
        ((2, [layers.Dense(1)]), "no layer to adapt"),
        ((2, []), "no `targets`"),
        ((2, 16), "names or layers"),
        ((0,), "`rank`"),
        ((2,), "incompatible"),
    ],
)
def test_a_refusal_changes_nothing(arguments, message):
    model = functional()
    model.get_layer("head").kernel_constraint = "non_neg"
    before = switches(model)
    with pytest.raises(ValueError, match=message):
        model.enable_lora(*arguments)
    assert switches(model) == before


def test_layers_that_are_not_built_or_share_a_kernel_are_refused():
    with pytest.raises(ValueError, match="isn't yet built"):
        mila.Sequential([layers.Dense(2)]).enable_lora(2)
    model = mila.Sequential([mila.Input((2,)), layers.Dense(2), layers.Dense(2)])
    model.layers[1].kernel = model.layers[0].kernel
    with pytest.raises(ValueError, match="shares its `kernel`"):
        model.enable_lora(2)


@pytest.mark.parametrize("history", ["new", "fitted", "frozen", "eager"])
@both_kinds
def test_only_adapters_and_the_head_train_and_have_slots(make, history):
    model = made(make)
    model.compile(mila.optimizers.Adam(0.03), "mse", run_eagerly=history == "eager")
    if history == "fitted":
        trained(model)
    model.trainable = history != "frozen"
    before = predicted(model)
    model.enable_lora(2)
    assert_allclose(predicted(model), before, atol=1e-6)
    wanted = factors(model) | {weight for head in model._trained_whole() for weight in head.weights}
    assert changed_by_training(model) == set(model.trainable_weights) == wanted
    assert sum(slot.size for slot in model.optimizer.variables[2:]) == 2 * sum(weight.size for weight in wanted)
    assert not np.allclose(predicted(model), before, atol=1e-3)


def test_a_head_gets_an_adapter_only_by_its_own_name():
    model = subclassed()
    model.enable_lora(2, "net")
    assert "head" not in adapted_names(model)
    model.enable_lora(2, "head")
    assert set(model.trainable_weights) == factors(model) | {model.head.bias}


def test_a_step_computes_nothing_of_a_frozen_weights_size():
    model = mila.Sequential([mila.Input((4,), dtype="int32"), layers.Embedding(211, 101), layers.Dense(103)])
    model.add(layers.EinsumDense("abc,cde->abde", (4, 3, 37)))
    model.compile("adam", "mse")

    def largest_result():
        compiled, _ = model._train_program(X[:2], np.zeros((2, 4, 3, 37), "float32"))
        computed = (node for node in compiled.program.graph.nodes if node.op.name != "leading")  # That is a view.
        return max(x.size for node in computed for x in node.results)

    assert largest_result() >= 101 * 103
    model.enable_lora(2, "*")
    assert largest_result() <= 2 * 4 * 3 * 37


@both_kinds
def test_merging_restores_what_trained_and_training_goes_on(make):
    model = made(make)
    model.get_layer("table").trainable = model.get_layer("head").bias.trainable = False
    before = switches(model)
    model.enable_lora(2, ["table", "up"])
    outputs = predicted(trained(model, 2))
    model.merge_lora()
    assert_allclose(predicted(model), outputs, atol=1e-5)
    assert switches(model) == before and not any("lora" in slot.name for slot in model.optimizer.variables)
    assert model.get_layer("attention").value_dense.kernel in changed_by_training(model)
    with pytest.raises(ValueError, match="no adapters"):
        model.merge_lora()


@pytest.mark.parametrize("policy", ["mixed_bfloat16", "bfloat16", "mixed_float16"])
def test_adapters_take_steps_too_small_for_16_bits(policy):
    mila.config.set_dtype_policy(policy)
    model = trained(made(functional))
    model.enable_lora(2, "head")
    trained(model, 8)
    a = model.layers[-1].lora_kernel_a
    model.optimizer.learning_rate, before = 1e-6, a.numpy()
    assert changed_by_training(model) == factors(model)
    assert 0 < abs(a.numpy() - before).max() < 3e-5
    outputs = predicted(model)
    model.merge_lora()
    assert_allclose(predicted(model), outputs, atol=0.05)


@both_kinds
def test_a_clone_has_the_same_adapters_and_frozen_weights(make):
    model = tuned(make)
    clone = mila.models.clone_model(model)
    clone.set_weights(model.get_weights())
    assert switches(clone) == switches(model)
    assert_array_equal(predicted(clone), predicted(model))
    clone.merge_lora()
    assert switches(clone) == switches(make())


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
@both_kinds
def test_a_copy_trains_on_alike(make, duplicate):
    model = tuned(make)
    other = duplicate(model)
    assert_same_weights(trained(other), trained(model))
    other.merge_lora()
    assert switches(other) == switches(make())


def test_early_stopping_restores_the_best_adapters():
    model, seen = tuned(functional), []
    note = mila.callbacks.LambdaCallback(on_epoch_end=lambda *_: seen.append(predicted(model)))
    worst = mila.callbacks.EarlyStopping("loss", mode="max", patience=2, restore_best_weights=True)
    model.fit(X, Y, epochs=6, verbose=0, callbacks=[note, worst])
    assert worst.best_epoch < len(seen) - 1
    assert_array_equal(predicted(model), seen[worst.best_epoch])
