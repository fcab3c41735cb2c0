"""Makes `keras` and `tensorflow.keras` mila, for programs and libraries whose imports are to stay as they are."""

import sys
from importlib import import_module, invalidate_caches
from pathlib import Path

_PACKAGES = Path(__file__).with_name("packages")
"""They are files on the search path, since worker processes inherit that and so import the same ones."""


def alias() -> None:
    """From now on, `import keras` and `tensorflow.keras` give mila, in this process and in its workers.

    `tf.data` and `tf.GradientTape` are mila's too. Call it before anything imports Keras or TensorFlow.
    """
    for name in ("keras", "tensorflow"):
        if (loaded := sys.modules.get(name)) and Path(getattr(loaded, "__file__", None) or "").parent != _PACKAGES:
            raise RuntimeError(
                f"`{name}` is already imported, and its objects cannot be mixed with mila's. Call `mila.alias()` "
                "before all other imports, in a notebook after a restart, or start with `python -m mila run`."
            )
    if str(_PACKAGES) not in sys.path:
        sys.path.insert(0, str(_PACKAGES))
        invalidate_caches()
    import_module("keras")
