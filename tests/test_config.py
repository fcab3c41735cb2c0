import logging

import numpy as np
import pytest
from numpy.testing import assert_allclose

import mila
from mila import backend, config, layers


@pytest.mark.parametrize(
    "loss", [mila.losses.sparse_categorical_crossentropy, mila.ops.sparse_categorical_crossentropy]
)
def test_a_new_epsilon_reaches_what_has_already_run(run, loss):
    function, certain = run(loss), (np.array([1]), np.array([[1, 0]], "float32"))
    assert_allclose(function(*certain), -np.log(1e-7), rtol=1e-5)
    backend.set_epsilon(1e-3)
    assert_allclose(function(*certain), -np.log(1e-3), rtol=1e-5)


def test_without_interactive_logging_progress_goes_to_the_logger(capsys, caplog):
    model = mila.Sequential([mila.Input((2,)), layers.Dense(1)])
    model.compile("sgd", "mse")
    config.disable_interactive_logging()
    with caplog.at_level(logging.INFO, "mila"):
        model.summary()
        model.fit(np.ones((4, 2)), np.ones((4, 1)))
    assert not capsys.readouterr().out
    assert "Total params" in caplog.text and "Epoch 1/1" in caplog.text


@pytest.mark.parametrize("switch", ["flash_attention", "interactive_logging", "traceback_filtering"])
def test_a_switch_tells_how_it_was_set(switch):
    for verb, expected in (("disable", False), ("enable", True)):
        getattr(config, f"{verb}_{switch}")()
        assert getattr(config, f"is_{switch}_enabled")() is expected


def test_dtypes_by_any_name():
    given = None, str, bool, int, float, np.uint8, np.dtype("int64"), "bfloat16"
    names = "float32 string bool int32 float32 uint8 int64 bfloat16"
    assert list(map(backend.standardize_dtype, given)) == names.split()
    assert backend.is_float_dtype("bfloat16") and not backend.is_int_dtype("bool")
    with pytest.raises(ValueError, match="Unsupported dtype"):
        backend.standardize_dtype("complex64")


@pytest.mark.parametrize(
    ("kinds", "expected"),
    [
        ((), "float32"),
        (("bfloat16", float), "bfloat16"),
        (("int8", int), "int8"),
        (("int8", float), "float32"),
        (("bool", int), "int32"),
        (("bool",), "bool"),
        (("uint8", "int8"), "int16"),
        (("float16", "bfloat16"), "float32"),
        (("float16", None), "float32"),
    ],
)
def test_result_type(kinds, expected):
    assert backend.result_type(*kinds) == expected


def test_symbols_and_uids():
    x = mila.Input((2,))
    assert [backend.is_keras_tensor(y) for y in (x, x + 1, mila.ops.ones(2), np.ones(2))] == [True, True, False, False]
    assert [backend.get_uid(prefix) for prefix in "aab"] == [1, 2, 1]
    backend.clear_session(free_memory=False)
    assert backend.get_uid("a") == 1


def test_name_scopes_prefix_paths():
    with mila.name_scope("a"), mila.name_scope("b"):
        variable, layer = mila.Variable(0.0, name="v"), layers.Dense(1, name="dense")
        layer.build((None, 1))
    assert (variable.path, layer.kernel.path, mila.Variable(0.0, name="v").path) == ("a/b/v", "a/b/dense/kernel", "v")
