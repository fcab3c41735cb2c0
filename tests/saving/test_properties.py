"""Random models come back whole from every format, and damaged files load or are refused, cheaply."""

import copy
import json
import pickle
import shutil
import signal
import tempfile
import tracemalloc
import warnings
import zipfile
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import h5py
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import mila
from mila import layers, ops
from tests.saving.configs.test_own_classes import Projection
from tests.saving.samples import SUFFIXES, bits, entry, load, save, write_h5

RELEASED = Path(__file__).parent / "released"


def seeded(examples):
    return settings(max_examples=examples, derandomize=True, database=None, deadline=None)


# Each takes and gives (batch, steps, 4).
LAYERS = {
    "dense": lambda: layers.Dense(4, "tanh"),
    "frozen": lambda: layers.Dense(4, trainable=False, use_bias=False),
    "odd activation": lambda: layers.Dense(4, lambda x: x * ops.sigmoid(x)),
    "batch norm": layers.BatchNormalization,
    "layer norm": layers.LayerNormalization,
    "dropout": lambda: layers.Dropout(0.5),
    "convolution": lambda: layers.Conv1D(4, 2, padding="causal"),
    "recurrent": lambda: layers.SimpleRNN(4, return_sequences=True),
    "both ways": lambda: layers.Bidirectional(layers.GRU(2, return_sequences=True)),
    "lambda": lambda: layers.Lambda(lambda x: x - x[:, -1:] / x.shape[1]),
    "each step": lambda: layers.TimeDistributed(mila.Sequential([Projection(), layers.Dense(4)])),
}
JOINS = {
    "none": lambda x, other: x,
    "ops": lambda x, other: x * ops.tanh(other) + 1,
    "layer": lambda x, other: layers.Add()([x, other]),
}

kinds = st.sampled_from(sorted(LAYERS)) | st.integers(0, 5)
"""A number is a layer that is used again."""
recipes = st.recursive(
    kinds,
    lambda parts: st.tuples(
        st.sampled_from(["stack", "graph"]),
        st.lists(st.tuples(parts, st.sampled_from(sorted(JOINS)), st.integers(0, 3)), min_size=1, max_size=4),
    ),
    max_leaves=6,
)


def made_from(recipe, steps, used):
    if isinstance(recipe, int):
        return used[recipe % len(used)]
    if isinstance(recipe, str):
        used.append(LAYERS[recipe]())
        return used[-1]
    kind, parts = recipe
    if kind == "stack":
        return mila.Sequential([made_from(part, steps, used) for part, _, _ in parts])
    tensors = [mila.Input((steps, 4))]
    for part, join, other in parts:
        tensors.append(JOINS[join](made_from(part, steps, used)(tensors[-1]), tensors[other % len(tensors)]))
    return mila.Model(tensors[0], tensors[-1])


@seeded(12)
@given(recipes, st.sampled_from([3, None]))
def test_a_random_model_comes_back_from_every_format(recipe, steps):
    def make():
        return made_from(("graph", [(recipe, "none", 0), (0, "ops", 0)]), steps, [layers.Dense(4)])

    original, x = make(), np.random.default_rng(0).normal(size=(2, 3, 4)).astype("float32")
    original.set_weights([np.random.default_rng(i).uniform(0.1, 1, w.shape) for i, w in enumerate(original.weights)])
    original.compile("adam", "mse")
    with tempfile.TemporaryDirectory() as folder:
        copies = [load(save(original, Path(folder, f"m{suffix}")), make) for suffix in SUFFIXES]
    copies.append(pickle.loads(pickle.dumps(copies[0])))
    for again in copies:
        assert_array_equal(again(x), original(x))
        assert [w.trainable for w in again.weights] == [w.trainable for w in original.weights]
    assert bits(copies[0]) == bits(copies[1]) == bits(copies[3]) == bits(original)
    for again in (
        mila.Model.from_config(json.loads(json.dumps(original.get_config()))),
        mila.models.clone_model(original),
    ):
        assert [(w.shape, w.trainable) for w in again.weights] == [(w.shape, w.trainable) for w in original.weights]
        assert again.output_shape == original.output_shape


def todays_file(path):
    x = mila.Input((3, 4))
    steps = layers.Lambda(lambda x: x[:, ::-1] * x.shape[1])(layers.TimeDistributed(Projection())(x))
    image = layers.UpSampling2D(interpolation="bilinear")(ops.expand_dims(steps, -1))
    model = mila.Model({"x": x}, layers.Dense(1)(layers.SimpleRNN(2)(layers.Resizing(2, 2)(image)[..., 0])))
    model.compile("adam", lambda y, p: (y - p) ** 2, metrics=[mila.metrics.AUC()])
    return save(model, path)


def keras_2_file(path):
    def call(name, source, kind, **config):
        return entry(kind, name=name, **config) | {
            "name": name,
            "inbound_nodes": [[[source, 0, 0, {}]]] if source else [],
        }

    calls = [
        call("x", None, "InputLayer", batch_input_shape=[None, 3, 2], dtype="float32"),
        call("gru", "x", "GRU", units=1, use_bias=False, recurrent_activation="hard_sigmoid"),
        call("sum", "gru", "TFOpLambda", function="math.reduce_sum"),
    ]
    config = entry("Model", name="m", layers=calls, input_layers=[["x", 0, 0]], output_layers=[["sum", 0, 0]])
    training = {"loss": "mse", "metrics": ["mae"], "optimizer_config": entry("SGD", lr=0.1, decay=0.01)}
    return write_h5(path, config, {"gru": {"a": np.ones((2, 3)), "b": np.ones((1, 3))}}, "2.2.4", training=training)


def keras_1_file(path):
    stack = [entry("Dense", name="dense", output_dim=1, bias=False, init="uniform", batch_input_shape=[None, 2])]
    return write_h5(path, {"class_name": "Sequential", "config": stack}, {"dense": {"W": np.ones((2, 1))}}, "1.2.2")


FILES = {
    "today.h5": todays_file,
    "today.keras": todays_file,
    "v1.h5": lambda path: shutil.copy(RELEASED / "v1.h5", path),
    "v1.keras": lambda path: shutil.copy(RELEASED / "v1.keras", path),
    "keras2.h5": keras_2_file,
    "keras1.h5": keras_1_file,
}
JUNK = [None, True, -1, 0, 7, 10**7, 10**9, 10**30, 1e300, float("nan"), "", "x", [], [None], [[0]], {}]
JUNK += [entry("Dense"), entry("function"), entry("__numpy__", value=[0], dtype="U99999999")]
REMOVED = object()


@cache
def intact(name):
    with tempfile.TemporaryDirectory() as folder:
        FILES[name](Path(folder, name))
        load(Path(folder, name))
        return Path(folder, name).read_bytes()


def slots(value):
    for key, item in value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ():
        yield value, key
        yield from slots(item)


@contextmanager
def texts_of(path):
    """The JSON in a file, to be changed in place."""
    if path.suffix == ".keras":
        with zipfile.ZipFile(path) as archive:
            members = {name: archive.read(name) for name in archive.namelist()}
        yield (texts := {name: json.loads(members[name]) for name in ("config.json", "metadata.json")})
        with zipfile.ZipFile(path, "w") as archive:
            for name, content in members.items():
                archive.writestr(name, json.dumps(texts[name]) if name in texts else content)
        return
    with h5py.File(path, "r+") as file:
        texts = {name: json.loads(text) for name, text in file.attrs.items() if name.endswith("_config")}
        texts |= {"mila/manifest": json.loads(file["mila/manifest"][()].tobytes())} if "mila" in file else {}
        yield texts
        for name, value in texts.items():
            if name in file:
                del file[name]
                file[name] = np.frombuffer(json.dumps(value).encode(), "uint8")
            else:
                file.attrs[name] = json.dumps(value)


def assert_loads_or_is_refused_cheaply(path):
    def overdue(*_):
        pytest.fail("The load does not end.")

    previous = signal.signal(signal.SIGVTALRM, overdue)
    signal.setitimer(signal.ITIMER_VIRTUAL, 60)
    tracemalloc.start()
    try:
        with warnings.catch_warnings(action="ignore"):
            load(path)
        message = f"Cannot load '{path}'"
    except ValueError as error:
        message = str(error)
    finally:
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous)
    assert message.startswith(f"Cannot load '{path}'") and len(message) < 2000
    assert peak < 2**28


needs_a_timer = pytest.mark.skipif(not hasattr(signal, "SIGVTALRM"), reason="needs a POSIX timer")


@needs_a_timer
@pytest.mark.parametrize("name", FILES)
@seeded(25)
@given(st.randoms(use_true_random=True), st.lists(st.sampled_from([*JUNK, REMOVED]), min_size=1, max_size=2))
def test_a_damaged_config_loads_or_is_refused(name, rng, damage):
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, name)).write_bytes(intact(name))
        with texts_of(path) as texts:
            for junk in damage:
                holder, key = rng.choice([slot for text in texts.values() for slot in slots(text)])
                if junk is REMOVED:
                    del holder[key]
                else:
                    holder[key] = copy.deepcopy(junk)
        assert_loads_or_is_refused_cheaply(path)


@needs_a_timer
@pytest.mark.parametrize("name", ["v1.h5", "v1.keras"])
@seeded(25)
@given(st.randoms(use_true_random=True), st.integers(1, 8), st.booleans())
def test_damaged_bytes_load_or_are_refused(name, rng, flips, is_cut):
    content = bytearray(intact(name))
    for _ in range(flips):
        content[rng.randrange(len(content))] ^= rng.randrange(1, 256)
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, name)).write_bytes(content[: rng.randrange(len(content))] if is_cut else content)
        assert_loads_or_is_refused_cheaply(path)
