"""Models as estimators of scikit-learn, which is imported when one of these names is first used."""

import importlib
from typing import TYPE_CHECKING

from mila.extras import require

if TYPE_CHECKING:
    from mila.wrappers.estimators import SKLearnClassifier, SKLearnRegressor, SKLearnTransformer

__all__ = ["SKLearnClassifier", "SKLearnRegressor", "SKLearnTransformer"]


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module '{__name__}' has no attribute '{name}'")
    require("sklearn", "sklearn")
    return getattr(importlib.import_module("mila.wrappers.estimators"), name)
