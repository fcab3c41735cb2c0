"""What a layer expects of its inputs."""

from collections.abc import Iterator, Sequence
from typing import Any

from mila import dtypes, tree
from mila.graph import Tensor
from mila.layers.symbolic import KerasTensor

_ADD_AN_AXIS = (
    "If the data lacks a last axis for channels or features, pass `x[..., None]`. If it comes from a recurrent layer, "
    "give that `return_sequences=True`."
)


class InputSpec:
    """The dtype, rank and sizes that an input must have. None, here or in a shape, allows anything."""

    def __init__(
        self,
        dtype: dtypes.DTypeLike = None,
        shape: Sequence[int | None] | None = None,
        ndim: int | None = None,
        max_ndim: int | None = None,
        min_ndim: int | None = None,
        axes: dict[int, int | None] | None = None,
        allow_last_axis_squeeze: bool = False,
        name: str | None = None,
        optional: bool = False,
    ) -> None:
        self.dtype = None if dtype is None else dtypes.standardize(dtype)
        self.shape = None if shape is None else tuple(shape)
        self.ndim = ndim if shape is None else len(shape)
        self.max_ndim = max_ndim
        self.min_ndim = min_ndim
        self.axes = {int(axis): size for axis, size in (axes or {}).items()}
        self.allow_last_axis_squeeze = allow_last_axis_squeeze
        self.name = name
        self.optional = optional

    def unmet(self, x: Tensor | KerasTensor) -> Iterator[str]:
        """What it expects and `x` lacks, in words."""
        shape, wanted = tuple(x.shape), self.shape
        if self.dtype not in (None, x.dtype):
            yield f"dtype {self.dtype}"
        if wanted is not None:
            if self.allow_last_axis_squeeze and len(shape) != len(wanted):
                shape, wanted = (s[:-1] if s[-1:] == (1,) else s for s in (shape, wanted))
            if not fits(shape, wanted):
                yield f"shape {self.shape}"
        elif self.ndim not in (None, len(shape)):
            yield f"{self.ndim} axes, counting the batch"
        if self.min_ndim is not None and len(shape) < self.min_ndim:
            yield f"at least {self.min_ndim} axes, counting the batch"
        if self.max_ndim is not None and len(shape) > self.max_ndim:
            yield f"at most {self.max_ndim} axes, counting the batch"
        for axis, size in self.axes.items():
            if not -len(shape) <= axis < len(shape) or not fits([shape[axis]], [size]):
                yield f"size {size} on axis {axis}"

    def __repr__(self) -> str:
        unset = vars(InputSpec())
        stated = (f"{name}={value}" for name, value in vars(self).items() if value != unset[name])
        return f"InputSpec({', '.join(stated)})"


def fits(shape: Sequence[int | None], wanted: Sequence[int | None]) -> bool:
    """Whether two shapes agree wherever both are known."""
    return len(shape) == len(wanted) and all(None in (a, b) or a == b for a, b in zip(shape, wanted, strict=True))


def check_inputs(owner: str, input_spec: Any, inputs: Any) -> None:
    """Specs whose names are all keys of a dict meet those entries. Otherwise both are taken in their order."""
    specs = tree.flatten(input_spec)
    if isinstance(inputs, dict) and all(spec is not None and spec.name in inputs for spec in specs):
        inputs = [inputs[spec.name] for spec in specs]
    leaves = tree.flatten(inputs)
    if len(specs) != len(leaves):
        raise ValueError(f"{owner} expected {len(specs)} input(s), but got {len(leaves)}.")
    for spec, x in zip(specs, leaves, strict=True):
        if spec is None or (x is None and spec.optional):
            continue
        if not hasattr(x, "shape"):
            raise ValueError(f"{owner} expected a tensor or an array, but got {repr(x)[:80]}.")
        for expected in spec.unmet(x):
            which = f"input '{spec.name}'" if spec.name else "an input"
            advice = "Change the input to match, or build a new one for it."
            raise ValueError(
                f"{owner} expected {which} with {expected}, but got shape {x.shape} and dtype {x.dtype}. "
                + (_ADD_AN_AXIS if spec.ndim == len(x.shape) + 1 else advice)
            )
