import struct

import numpy as np
import pytest
from numpy.testing import assert_allclose

import mila

RNG = np.random.default_rng(0)
X = RNG.normal(size=(45, 5)).astype("float32")
LABELS, WEIGHTS = X[:, :3].argmax(axis=1), RNG.uniform(size=45).astype("float32")
IDS = RNG.integers(1, 6, (45, 4)) * (np.arange(4) < np.array([1, 3, 2, 2, 2, 4, 1, 1] * 6)[:45, None])


def classifier(k):
    hidden = k.layers.Dense(6, "tanh", kernel_regularizer=k.regularizers.L2(0.01))
    model = k.Sequential([k.Input((5,)), hidden, k.layers.BatchNormalization(), k.layers.Dense(3, "softmax")])
    model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"], weighted_metrics=["acc"])
    return model


def class_weights_and_split(k):
    return classifier(k), (X, LABELS), {"class_weight": {0: 2.0, 2: 0.5}, "validation_split": 0.25}


def sample_weights_and_short_epochs(k):
    options = {"sample_weight": WEIGHTS, "validation_data": (X, LABELS, WEIGHTS), "validation_freq": 2}
    return classifier(k), (X, LABELS), {**options, "steps_per_epoch": 3}


def callbacks(k):
    hooks = [
        k.callbacks.LearningRateScheduler(lambda epoch, rate: rate * 3),
        k.callbacks.ReduceLROnPlateau("loss", 0.5, patience=1, min_delta=9, cooldown=2),
        k.callbacks.EarlyStopping("loss", min_delta=9, patience=4, restore_best_weights=True),
    ]
    return classifier(k), (X, LABELS), {"callbacks": hooks, "epochs": 8}


def two_heads(k, nest):
    x = k.Input((5,))
    model = k.Model(x, nest(k.layers.Dense(1, name="size")(x), k.layers.Dense(3, "softmax", name="kind")(x)))
    losses, metrics = nest("mse", "sparse_categorical_crossentropy"), nest(["mae", "mse"], ["accuracy"])
    model.compile("rmsprop", losses, nest(0.25, 2.0), metrics)
    return model, (X, nest(X[:, :1], LABELS)), {}


def listed_outputs(k):
    return two_heads(k, lambda size, kind: [size, kind])


def named_outputs(k):
    return two_heads(k, lambda size, kind: {"size": size, "kind": kind})


def masked_tokens(k):
    """No metric, since Keras on JAX loses the mask of its metrics while it trains.

    All batches have as many real tokens a row, since Keras weighs batches by their rows.
    """
    layers = [k.Input((4,), dtype="int32"), k.layers.Embedding(6, 4, mask_zero=True), k.layers.Dense(6, "softmax")]
    model = k.Sequential(layers)
    model.compile(k.optimizers.SGD(0.5), "sparse_categorical_crossentropy")
    return model, (IDS, IDS), {}


@pytest.mark.parametrize(
    "program",
    [class_weights_and_split, sample_weights_and_short_epochs, callbacks, listed_outputs, named_outputs, masked_tokens],
)
def test_histories_equal_those_of_keras(program, keras):
    keras.utils.set_random_seed(0)
    runs, results = [program(k) for k in (keras, mila)], []
    runs[1][0].set_weights(runs[0][0].get_weights())
    for model, data, options in runs:
        history = model.fit(*data, **{"batch_size": 8, "epochs": 4, "shuffle": False, "verbose": 0, **options}).history
        scores = [model.evaluate(*data, verbose=0), model.train_on_batch(*data), model.test_on_batch(*data)]
        results.append((history, scores, model.get_weights()))
    assert list(results[1][0]) == list(results[0][0])
    for ours, theirs in zip(*map(mila.tree.flatten, reversed(results)), strict=True):
        assert_allclose(ours, theirs, rtol=1e-4, atol=1e-5)


VOCABULARY, LENGTH, WIDTH, HEADS, DEPTH = 23, 12, 16, 2, 2


def small_gpt():
    layers, ids = mila.layers, mila.Input((LENGTH,), dtype="int32")
    x = layers.TokenAndPositionEmbedding(VOCABULARY, LENGTH, WIDTH)(ids)
    for _ in range(DEPTH):
        normed = layers.LayerNormalization(epsilon=1e-5)(x)
        x = x + layers.MultiHeadAttention(HEADS, WIDTH // HEADS)(normed, normed, use_causal_mask=True)
        x = x + layers.Dense(WIDTH)(layers.Dense(4 * WIDTH, "gelu")(layers.LayerNormalization(epsilon=1e-5)(x)))
    return mila.Model(ids, layers.Dense(VOCABULARY)(layers.LayerNormalization(epsilon=1e-5)(x)))


def small_gpt_in_torch(functional, weights, ids):
    take = iter(weights).__next__

    def norm(x):
        return functional.layer_norm(x, (WIDTH,), take(), take())

    def dense(x):
        return x @ take().reshape(x.shape[-1], -1) + take().reshape(-1)

    x = take()[ids] + take()
    for _ in range(DEPTH):
        normed = norm(x)
        heads = [dense(normed).unflatten(-1, (HEADS, -1)).transpose(1, 2) for _ in range(3)]
        x = x + dense(functional.scaled_dot_product_attention(*heads, is_causal=True).transpose(1, 2).flatten(2))
        x = x + dense(functional.gelu(dense(norm(x))))
    return dense(norm(x))


def test_twenty_adamw_steps_of_a_gpt_follow_pytorch():
    import torch

    mila.utils.set_random_seed(0)
    tokens = np.random.default_rng(0).integers(1, 3, (20 * 8, LENGTH + 1)).cumsum(axis=1) % VOCABULARY
    model = small_gpt()
    weights = [torch.tensor(weight, requires_grad=True) for weight in model.get_weights()]
    optimizer, expected = torch.optim.AdamW(weights, 3e-3, eps=1e-7, weight_decay=0.1), []
    for batch in torch.from_numpy(tokens).split(8):
        logits = small_gpt_in_torch(torch.nn.functional, weights, batch[:, :-1])
        loss = torch.nn.functional.cross_entropy(logits.flatten(0, 1), batch[:, 1:].flatten())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        expected.append(loss.item())

    model.compile(mila.optimizers.AdamW(3e-3, 0.1), mila.losses.SparseCategoricalCrossentropy(from_logits=True))
    history = model.fit(tokens[:, :-1], tokens[:, 1:], 8, epochs=20, steps_per_epoch=1, shuffle=False, verbose=0)
    assert_allclose(history.history["loss"], expected, rtol=0, atol=1e-4)
    assert expected[-1] < expected[0] - 0.3


def events_in(folder):
    """The values in a folder of TensorBoard's files, by tag and step."""
    from tensorboardX.proto.event_pb2 import Event

    found = {}
    for path in folder.iterdir():
        content = path.read_bytes()
        while content:
            (length,) = struct.unpack_from("<Q", content)
            event, content = Event.FromString(content[12 : 12 + length]), content[16 + length :]
            for value in event.summary.value:
                found.setdefault(value.tag, {})[event.step] = value.simple_value
    return found


def test_tensorboard_gets_the_logs(tmp_path):
    board = mila.callbacks.TensorBoard(tmp_path, histogram_freq=2, update_freq=4, write_steps_per_second=True)
    model = classifier(mila)
    history = model.fit(X, LABELS, 8, epochs=3, validation_data=(X, LABELS), callbacks=[board], verbose=0).history
    train, validation = events_in(tmp_path / "train"), events_in(tmp_path / "validation")
    assert train["epoch_loss"] == dict(enumerate(history["loss"]))
    assert validation["epoch_accuracy"] == dict(enumerate(history["val_accuracy"]))
    assert list(train["batch_loss"]) == [4, 8, 12, 16] == list(train["batch_steps_per_second"])
    assert list(train[f"{model.weights[0].path}/histogram"]) == [0, 2]
    assert list(validation["evaluation_loss_vs_iterations"]) == [6, 12, 18]
    assert {"epoch_learning_rate", "epoch_steps_per_second", "model/text_summary"} < set(train)


def test_tensorboard_passes_over_a_summary_of_ones_own_and_logs_that_are_no_numbers(tmp_path):
    class Own(mila.Sequential):
        def summary(self):
            raise AssertionError

    model, note = Own([mila.layers.Dense(1)]), lambda _, logs: logs.update(note=None, words=["a"])
    model.compile("sgd", "mse")
    hooks = [mila.callbacks.LambdaCallback(on_epoch_end=note), mila.callbacks.TensorBoard(tmp_path)]
    model.fit(X, LABELS, callbacks=hooks, verbose=0)
    assert set(events_in(tmp_path / "train")) == {"epoch_loss", "epoch_learning_rate"}


def test_history_plots_each_metric_with_its_validation():
    from matplotlib import pyplot

    pyplot.switch_backend("agg")
    history = classifier(mila).fit(X, LABELS, epochs=4, validation_data=(X, LABELS), validation_freq=2, verbose=0)
    assert [panel.get_title() for panel in history.plot().axes] == ["acc", "accuracy", "loss"]
    training, validation = history.plot("loss").axes[0].lines
    assert list(training.get_ydata()) == history.history["loss"] and list(validation.get_xdata()) == [2, 4]
    pyplot.close("all")


def test_data_of_other_libraries_trains_like_arrays():
    import torch
    from scipy import sparse

    def history(*data, **options):
        mila.utils.set_random_seed(0)
        return classifier(mila).fit(*data, epochs=2, verbose=0, **options).history

    tensors = torch.from_numpy(X), torch.from_numpy(LABELS)
    loader = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(*tensors), batch_size=32)
    assert history(loader) == history(X, LABELS, shuffle=False)
    assert history(*tensors) == history(sparse.coo_matrix(X), LABELS) == history(X, LABELS)
