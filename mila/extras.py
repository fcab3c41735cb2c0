"""Libraries that come with an extra."""

import importlib
from typing import Any


def require(module: str, extra: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(f'This needs {module.partition(".")[0]}: `pip install "mila-nn[{extra}]"`.') from error
