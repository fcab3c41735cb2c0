"""The settings that hold for the whole process. `mila.config` has the functions that users set them with."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from mila.dtype_policies import DTypePolicy


@dataclass
class _Defaults:
    floatx: str = "float32"
    epsilon: float = 1e-7
    data_format: str = "channels_last"
    policy: DTypePolicy | None = None
    tf32: bool = True
    prints: bool = True
    flash_attention: bool = True
    filters_tracebacks: bool = False

    def read_by_ops(self) -> Hashable:
        """A program holds only while these stay as they were when it was traced."""
        return self.floatx, self.epsilon, self.data_format


defaults = _Defaults()
