"""Each program runs in a process of its own, since an alias lasts."""

import os
import subprocess
import sys
from pathlib import Path
from textwrap import dedent

import pytest

ROOT = Path(__file__).parents[2]


@pytest.fixture
def python(tmp_path):
    def run(source, *arguments):
        (tmp_path / "job").mkdir(exist_ok=True)
        (tmp_path / "job/script.py").write_text(dedent(source), encoding="utf-8")
        path = os.pathsep.join([str(ROOT), *filter(None, [os.environ.get("PYTHONPATH")])])
        command, environment = [sys.executable, *arguments], os.environ | {"PYTHONPATH": path}
        return subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, check=False)

    return run


@pytest.fixture
def aliased(python):
    def run(source):
        result = python(source, "-m", "mila", "run", "job/script.py")
        assert result.returncode == 0, result.stderr
        return result.stdout.splitlines()

    return run


def test_a_program_of_tensorflow_keras_trains(aliased):
    printed = aliased("""
        import keras.optimizers.schedules
        import numpy as np
        import tensorflow as tf
        from keras.applications.resnet50 import ResNet50
        from tensorflow import keras as second
        from tensorflow.data import Dataset
        from tensorflow.keras.datasets.mnist import load_data
        from tensorflow.keras.layers import Dense

        import mila

        assert keras is second is tf.keras and keras.layers is mila.layers and Dense is mila.layers.Dense
        assert ResNet50 is mila.applications.ResNet50 and load_data is mila.datasets.mnist.load_data

        def error(x: tf.Tensor) -> tf.Tensor:
            return keras.ops.mean((model(x) - 2 * x) ** 2)

        x = np.linspace(-1, 1, 64, dtype="float32")[:, None]
        model = tf.keras.Sequential([Dense(1)])
        model.compile(keras.optimizers.SGD(0.5), "mse")
        model.fit(Dataset.from_tensor_slices((x, 2 * x)).shuffle(64).batch(16).prefetch(tf.data.AUTOTUNE), epochs=9)
        with tf.GradientTape() as tape:
            loss = error(x)
        print(keras.version(), keras.backend.backend(), abs(tape.gradient(loss, model.weights[0])).max() < 1e-3)
    """)
    assert printed[-1].startswith("3.16.0 mila") and "True" in printed[-1]


def test_the_rest_of_tensorflow_says_what_to_use(aliased):
    advice = {
        "tf.function": "AttributeError.*`mila.jit`",
        "tf.reduce_sum": "AttributeError.*`keras.ops.sum`",
        "tf.float16": 'AttributeError.*the string "float16"',
        "tf.io.gfile.GFile": "AttributeError.*`pathlib`",
        "tf.Tensor()": "TypeError.*`keras.ops`",
        "from tensorflow import constant": "ImportError.*`keras.ops.array`",
        "import tensorflow.python.eager": "ImportError.*`tf.python` is not there",
        "from keras.src.backend import nothing": "ImportError",
    }
    printed = aliased(f"""
        import re
        import tensorflow as tf

        for statement, pattern in {advice}.items():
            try:
                exec(statement)
            except Exception as error:
                print(bool(re.match(pattern, repr(error))) or repr(error))
    """)
    assert printed == ["True"] * len(advice)


def test_seeding_python_repeats_a_model_and_leaves_its_numbers_alone(aliased):
    printed = aliased("""
        import random
        from keras.src.layers import Dense
        from tensorflow.data.experimental import AUTOTUNE

        for seed in (1, 2, 1):
            random.seed(seed)
            print(Dense(1)([[1.0]]).numpy(), random.random() == random.Random(seed).random())
    """)
    assert printed[0] == printed[2] != printed[1] and all(line.endswith("True") for line in printed)


def test_a_spawned_worker_has_the_alias_too(aliased):
    printed = aliased("""
        import multiprocessing

        def module():
            import keras
            return keras.Model.__module__

        if __name__ == "__main__":
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                print(pool.apply(module))
    """)
    assert printed == ["mila.models.model"]


@pytest.mark.parametrize("program", [["job/script.py"], ["-m", "job.script"]])
def test_the_script_gets_its_arguments_and_gives_the_exit_status(python, program):
    source = "import sys, keras; print(__name__, sys.argv[1:]); sys.exit(3)"
    result = python(source, "-m", "mila", "run", *program, "--help", "-m", "--", "a b")
    assert (result.stdout, result.returncode) == ("__main__ ['--help', '-m', '--', 'a b']\n", 3)


def test_the_script_finds_its_neighbours(aliased):
    assert aliased("import script\nprint(__name__)") == ["script", "__main__"]


def test_a_missing_script_is_named(python):
    result = python("", "-m", "mila", "run", "train.py")
    assert result.returncode == 2 and "There is no file 'train.py'" in result.stderr


def test_nothing_is_aliased_unless_asked_and_never_over_the_real_one(python):
    source = """
        import importlib.util, sys, types
        import mila

        assert "aliasing" not in str(importlib.util.find_spec("keras")) and "keras" not in sys.modules
        sys.modules["tensorflow"] = types.ModuleType("tensorflow")
        try:
            mila.alias()
        except RuntimeError as error:
            print(error)
        del sys.modules["tensorflow"]
        mila.alias()
        import tensorflow
        mila.alias()
        print(tensorflow.keras.Model is mila.Model)
    """
    refusal, is_aliased = python(source, "job/script.py").stdout.splitlines()
    assert refusal.startswith("`tensorflow` is already imported") and is_aliased == "True"
