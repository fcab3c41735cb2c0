import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import mila
from mila import layers
from mila.utils import bucket_by_length

RNG = np.random.default_rng(0)
LENGTHS = [3, 9, 1, 14, 7, 7, 12, 2, 10, 5, 16]
IDS = [RNG.integers(1, 5, length).tolist() for length in LENGTHS]
TAGS = [RNG.integers(0, 3, length) for length in LENGTHS]


def tagger(*last, mask_zero=False, **options):
    mila.utils.set_random_seed(0)
    embedding = layers.Embedding(5, 4, "normal", mask_zero=mask_zero)
    model = mila.Sequential([mila.Input((None,), dtype="int32"), embedding, *last, layers.Dense(3, "softmax")])
    model.compile("sgd", "sparse_categorical_crossentropy", metrics=["accuracy"], **options)
    return model


def test_many_lengths_need_few_shapes_and_little_padding():
    lengths = np.random.default_rng(0).permutation([32] * 40 + [*range(32, 2049)] * 4)
    dataset = bucket_by_length([np.ones(length, "int8") for length in lengths], batch_size=32)
    batches = list(dataset)
    assert_array_equal(np.sort(np.concatenate(dataset.samples)), range(len(lengths)))
    for batch, samples in zip(batches, dataset.samples, strict=True):
        assert_array_equal(batch.sum(1), lengths[samples])
    assert len({batch.shape[1] for batch in batches}) == 25
    assert len({batch.shape for batch in batches}) == 26
    assert 1 - lengths.sum() / sum(batch.size for batch in batches) < 0.085


@pytest.mark.parametrize(("max_length", "longest"), [(None, 66), (77, 77), (500, 80)])
def test_rounding_up_stops_at_the_limit(max_length, longest):
    dataset = bucket_by_length([[1] * 66, [1] * 33, []], batch_size=1, max_length=max_length, shuffle=False)
    assert [batch.shape for batch in dataset] == [(1, 8), (1, 40), (1, longest)]


def test_nests_keep_their_rows_together():
    frames = np.array([np.full((length, 2), length, "float32") for length in LENGTHS], object)
    x = {"ids": IDS, "frames": frames, "extra": [[length, 0.5] for length in LENGTHS]}
    for inputs, (tags, label), (weights, weight) in bucket_by_length(x, (TAGS, LENGTHS), LENGTHS, 4, value=-1):
        real = np.arange(tags.shape[1]) < label[:, None]
        assert_array_equal(inputs["ids"] != -1, real)
        assert_array_equal(inputs["frames"][..., 1], np.where(real, label[:, None], -1))
        assert_array_equal(inputs["extra"][:, 0], label)
        assert_array_equal(weights, real * label[:, None])
        assert_array_equal(weight, label)


@pytest.mark.parametrize("run_eagerly", [False, True])
@pytest.mark.parametrize("mask_zero", [False, True])
def test_padded_targets_count_for_nothing(mask_zero, run_eagerly, device):
    """The model sees one step at a time, so all steps may as well form one row."""
    weights = [np.arange(length) % 3 for length in LENGTHS]
    row = [np.concatenate(part)[None] for part in (IDS, TAGS, weights)]
    model, expected = tagger(mask_zero=mask_zero, run_eagerly=run_eagerly), tagger()
    assert_allclose(model.evaluate(bucket_by_length(IDS, TAGS, batch_size=4)), expected.evaluate(*row[:2]), 1e-5)
    found = model.evaluate(bucket_by_length(IDS, TAGS, weights, 4))
    assert_allclose(found, expected.evaluate(*row[:2], sample_weight=row[2]), 1e-5)
    model.fit(bucket_by_length(IDS, TAGS), class_weight={0: 4.0}, verbose=0)
    expected.fit(*row[:2], class_weight={0: 4.0}, verbose=0)
    for got, want in zip(model.get_weights(), expected.get_weights(), strict=True):
        assert_allclose(got, want, atol=1e-6)


def test_a_number_for_each_step_is_a_target_too(device):
    x = [np.ones((length, 2)) for length in LENGTHS]
    model = mila.Sequential([layers.Dense(1, kernel_initializer="zeros")])
    model.compile(loss="mse", metrics=["mae"])
    for y in (TAGS, [tags[:, None] for tags in TAGS]):
        expected = [np.mean(np.concatenate(TAGS) ** power) for power in (2, 1)]
        assert_allclose(model.evaluate(bucket_by_length(x, y, batch_size=4)), expected, 1e-5)


def test_predict_answers_in_the_given_order(device):
    model, dataset = tagger(layers.GlobalAveragePooling1D(), mask_zero=True), bucket_by_length(IDS, batch_size=4)
    assert_allclose(model.predict(dataset), model.predict(mila.utils.pad_sequences(IDS)), atol=1e-6)
    with pytest.raises(ValueError, match="Leave `steps` out"):
        model.predict(dataset, steps=2)
    with pytest.raises(ValueError, match="`predict_on_batch` on each"):
        tagger().predict(dataset)


def test_each_epoch_makes_other_batches_of_all_samples():
    class Recording(mila.Model):
        def train_step(self, data):
            seen.append(frozenset(data[1].numpy().tolist()))
            return {}

    seen, model = [], Recording()
    model.compile(run_eagerly=True)
    model.fit(bucket_by_length(IDS * 4, range(44), batch_size=4), epochs=2, verbose=0)
    assert set().union(*seen[:11]) == set().union(*seen[11:]) == set(range(44))
    assert len(set(seen)) > 20


def test_a_resumed_fit_goes_on_with_the_same_batches(tmp_path, device):
    def trained(seed, *callbacks):
        model, dataset = tagger(), bucket_by_length(IDS, TAGS, batch_size=2)
        mila.utils.set_random_seed(seed)
        model.fit(dataset, validation_data=dataset, epochs=3, callbacks=list(callbacks), verbose=0)
        return model.get_weights()[0]

    def interrupt(batch, logs):
        if batch == 5:
            raise InterruptedError

    with pytest.raises(InterruptedError):
        stop = mila.callbacks.LambdaCallback(on_train_batch_begin=interrupt)
        trained(0, mila.callbacks.BackupAndRestore(tmp_path, save_freq=4), stop)
    assert_array_equal(trained(1, mila.callbacks.BackupAndRestore(tmp_path, save_freq=4)), trained(0))
    assert not np.array_equal(trained(1), trained(0))


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: bucket_by_length(IDS, max_length=13), "Sequence 10 has 16 steps.*2 in all"),
        (lambda: bucket_by_length(IDS, TAGS[1:]), r"entry for each sample, but have \[10, 11\]"),
        (lambda: bucket_by_length([IDS, IDS]), "tuple or dict"),
        (lambda: bucket_by_length(IDS, tuple(LENGTHS)), "`y` needs an entry for each sample"),
        (lambda: bucket_by_length([]), "entry for each sample"),
        (lambda: bucket_by_length(["some", "texts"]), r"`x\[0\]` must be a sequence of numbers"),
        (lambda: bucket_by_length(IDS, TAGS, TAGS[::-1]), "Sample 0 needs one weight"),
        (lambda: bucket_by_length(IDS, batch_size=0), "batch_size=0"),
    ],
)
def test_mistakes(mistake, message):
    with pytest.raises(ValueError, match=message):
        mistake()
