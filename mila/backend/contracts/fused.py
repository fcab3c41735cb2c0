"""The operations with tuned `forward` and `backward` kernels, for float32, float16 and bfloat16.

All sum in float32. B is the batch, T the sequence length, C the channels, V the vocabulary.
"""

from mila import dtypes
from mila.backend.contracts.primitives import require_floats
from mila.backend.core import Spec
from mila.backend.core.contract import contract, like, require

ID_ADVICE = "Check the ids, or enlarge the vocabulary."
NO_CLASS = 1 << 40
"""What kernels take for an `ignore_class` of None: no int32 target equals it."""
LABEL_ADVICE = "Number the classes from 0, and give the model one output for each."


@contract(parameters=("tokens", "positions"), backward_reads=("ids",), checks=True)
def encoder(ids: Spec, tokens: Spec, positions: Spec) -> Spec:
    """`out[b, t] = tokens[ids[b, t]] + positions[t]`, for tables (V, C) and (at least T, C)."""
    require_floats("encoder", tokens, positions)
    require(ids.dtype == "int32" and ids.ndim >= 1, f"Expected int32 ids of shape (batch, length), but got {ids}.")
    require(
        tokens.ndim == 2 and tokens.shape[1:] == positions.shape[1:],
        f"Expected two tables of one width, but got {tokens} and {positions}.",
    )
    require(
        ids.shape[-1] <= positions.shape[0],
        f"Expected sequences of at most {positions.shape[0]} tokens, but got {ids.shape[-1]}. "
        "Shorten them, or enlarge `sequence_length`.",
    )
    return Spec((*ids.shape, tokens.shape[1]), tokens.dtype)


def _affine(x: Spec, weight: Spec, bias: Spec | None) -> Spec:
    require_floats("linear", x, weight, bias)
    if weight.ndim != 2 or x.shape[-1:] != weight.shape[:1]:
        raise ValueError(
            f"Expected {weight.shape[0]} input features, but got shape {x.shape}. Reshape the input to match."
        )
    if bias is not None and bias.shape != weight.shape[1:]:
        raise ValueError(f"Expected one bias for each column of {weight}: {bias}.")
    return Spec((*x.shape[:-1], weight.shape[1]), x.dtype)


@contract(parameters=("weight", "bias"), differentiates=("x",), backward_reads=("x",), accumulates=("out", "x"))
def linear(x: Spec, weight: Spec, bias: Spec | None, *, transposed: bool = False) -> Spec:
    """`x @ weight + bias`. A `transposed` weight is stored as (outputs, inputs), like a tied embedding table."""
    return _affine(x, Spec(weight.shape[::-1], weight.dtype) if transposed else weight, bias)


@contract(parameters=("weight", "bias"), differentiates=("x",), backward_reads=("x",), accumulates=("x",))
def matmul_bias_gelu(x: Spec, weight: Spec, bias: Spec | None, *, approximate: bool) -> Spec:
    """`gelu(x @ weight + bias)`. Saves the argument of the GELU."""
    return _affine(x, weight, bias)


@contract(parameters=("weight", "bias"), differentiates=("x",), backward_reads=("x", "out"), accumulates=("x",))
def matmul_bias_relu(x: Spec, weight: Spec, bias: Spec | None) -> Spec:
    """`relu(x @ weight + bias)`."""
    return _affine(x, weight, bias)


@contract(differentiates=("x",), backward_reads=("x",), gradient_overwrites="dout")
def gelu(x: Spec, *, approximate: bool) -> Spec:
    """The tanh form if `approximate`, else the erf form."""
    require_floats("gelu", x)
    return like(x)


@contract(parameters=("gamma", "beta"), differentiates=("x",), backward_reads=("x",), accumulates=("x",))
def layer_norm(x: Spec, gamma: Spec | None, beta: Spec | None, *, epsilon: float) -> Spec:
    """Normalizes the last axis. `gamma` and `beta` are at least float32. Saves each row's mean and 1/σ."""
    require_floats("layer_norm", like(x, dtypes.accumulator(x.dtype)), gamma, beta)
    for parameter in filter(None, (gamma, beta)):
        require(
            parameter.shape == x.shape[-1:],
            f"Expected {parameter.size} input features, but got shape {x.shape}. Reshape the input to match.",
        )
    return like(x)


@contract(differentiates=("x", "y"))
def residual(x: Spec, y: Spec) -> Spec:
    """`x + y`, for equal shapes."""
    require_floats("residual", x, y)
    require(x.shape == y.shape, f"Expected two inputs of one shape, but got {x.shape} and {y.shape}.")
    return like(x)


@contract(differentiates=("x",), backward_reads=("out",), gradient_overwrites="dout")
def softmax(x: Spec, *, axis: int) -> Spec:
    require_floats("softmax", x)
    require(-x.ndim <= axis < x.ndim, f"Shape {x.shape} has no axis {axis}.")
    return like(x)


def _losses(scores: Spec, targets: Spec) -> Spec:
    require_floats("cross-entropy", scores)
    require(
        targets.dtype == "int32" and scores.ndim >= 1 and targets.shape == scores.shape[:-1],
        f"Expected one integer label for each row of the predictions {scores.shape}, but got {targets}. "
        "For one-hot labels, use `categorical_crossentropy`.",
    )
    return like(targets, dtypes.accumulator(scores.dtype))


@contract(differentiates=("probabilities",), backward_reads=("probabilities", "targets"), checks=True)
def cross_entropy(probabilities: Spec, targets: Spec, *, ignore_class: int | None) -> Spec:
    """`-log(p[target] / sum(p))`, where `p` is clipped to [ε, 1 - ε]. An ignored target's loss is 0."""
    return _losses(probabilities, targets)


@contract(differentiates=("logits",), backward_reads=("logits", "targets"), gradient_overwrites="logits", checks=True)
def softmax_cross_entropy(logits: Spec, targets: Spec, *, ignore_class: int | None, classes: int) -> Spec:
    """`logsumexp(logits) - logits[target]`. Columns from `classes` on are padding, and get a gradient of 0."""
    result = _losses(logits, targets)
    assert classes <= logits.shape[-1]
    return result


@contract(overwrites="logits", checks=True)
def softmax_cross_entropy_and_gradient(
    logits: Spec, targets: Spec, dlosses: Spec, *, ignore_class: int | None, classes: int
) -> tuple[Spec, Spec]:
    """The gradient of the logits and the losses, in one pass over memory, where `dlosses` is known beforehand."""
    return like(logits), _losses(logits, targets)
