"""The form in which a step gets its batch: `x`, `(x,)`, `(x, y)` or `(x, y, sample_weight)`."""

from typing import Any

PARTS = ("x", "y", "sample_weight")


def pack_x_y_sample_weight(x: Any, y: Any = None, sample_weight: Any = None) -> Any:
    """A batch as `train_step` gets it: a tuple without the trailing parts that are None, or `x` alone."""
    if sample_weight is not None:
        return x, y, sample_weight
    if y is not None:
        return x, y
    return (x,) if isinstance(x, tuple | list) else x


def unpack_x_y_sample_weight(data: Any) -> tuple[Any, Any, Any]:
    """`(x, y, sample_weight)` of a batch, with None for the parts that it lacks."""
    if not isinstance(data, tuple | list):
        return data, None, None
    if not 1 <= len(data) <= len(PARTS):
        raise ValueError(
            f"Expected `x`, `(x, y)` or `(x, y, sample_weight)`, but got {len(data)} parts. "
            "Put several inputs in a tuple or dict of their own: `((x1, x2), y)`."
        )
    x, y, sample_weight = (*data, None, None)[:3]
    return x, y, sample_weight
