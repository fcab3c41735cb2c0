"""Batch normalization."""

import math
from typing import Any

from mila import checks, dtypes, initializers, ops
from mila.graph import Tensor, TensorLike, Variable, sharing
from mila.graph.scope import scope, scoped
from mila.layers.bindings import bound
from mila.layers.layer import ConstraintLike, InitializerLike, InputSpec, Layer, RegularizerLike, Shape
from mila.ops import masking
from mila.ops.fused import normalization

__all__ = ["BatchNormalization"]


class BatchNormalization(Layer):
    """Gives each channel a learned mean and scale. Training normalizes by the batch's statistics and keeps their moving
    averages; inference, and a layer with `trainable=False`, normalize by those averages. Ranks that share a batch
    use the statistics of their own rows, or with `synchronized` those of all.

    With `renorm` (Ioffe, 2017), training corrects the result by a factor `r` and a shift `d`, to what averages with
    `renorm_momentum` would give. `renorm_clipping` limits those by its keys "rmin", "rmax" and "dmax".
    """

    supports_masking = True
    _fixed_settings = ("renorm",)
    _batch_norm = bound(normalization.batch_norm, "gamma", "beta")

    def __init__(
        self,
        axis: int = -1,
        momentum: float = 0.99,
        epsilon: float = 1e-3,
        center: bool = True,
        scale: bool = True,
        beta_initializer: InitializerLike = "zeros",
        gamma_initializer: InitializerLike = "ones",
        moving_mean_initializer: InitializerLike = "zeros",
        moving_variance_initializer: InitializerLike = "ones",
        beta_regularizer: RegularizerLike = None,
        gamma_regularizer: RegularizerLike = None,
        beta_constraint: ConstraintLike = None,
        gamma_constraint: ConstraintLike = None,
        renorm: bool = False,
        renorm_clipping: dict[str, float] | None = None,
        renorm_momentum: float = 0.99,
        synchronized: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.renorm = renorm
        self.renorm_clipping = {} if renorm and renorm_clipping is None else renorm_clipping
        self.renorm_momentum = checks.number(self, "renorm_momentum", renorm_momentum, "[0, 1]")
        self._limits()
        self.synchronized = synchronized
        self.axis = axis
        self.momentum = checks.number(self, "momentum", momentum, "[0, 1]")
        self.epsilon = checks.number(self, "epsilon", epsilon)
        self.center, self.scale = center, scale
        self._configure("beta", beta_initializer, beta_regularizer, beta_constraint)
        self._configure("gamma", gamma_initializer, gamma_regularizer, gamma_constraint)
        self.moving_mean_initializer = initializers.get(moving_mean_initializer)
        self.moving_variance_initializer = initializers.get(moving_variance_initializer)

    def _limits(self) -> tuple[float, float, float]:
        """rmin, rmax and dmax."""
        limits, given = {"rmin": 0.0, "rmax": math.inf, "dmax": math.inf}, self.renorm_clipping or {}
        for key, limit in given.items():
            checks.one_of(self, "renorm_clipping", key, limits)
            if limit is not None:
                limits[key] = limit
        rmin, rmax, dmax = limits.values()
        if rmin > rmax or dmax < 0:
            raise ValueError(f"{self._owner} needs rmin <= rmax and dmax >= 0, but got renorm_clipping={given}.")
        return rmin, rmax, dmax

    def build(self, input_shape: Shape) -> None:
        rank = len(input_shape)
        channels = input_shape[checks.one_of(self, "axis", self.axis, range(-rank, rank))]
        self.input_spec = InputSpec(ndim=rank, axes={self.axis: channels})

        def add(name: str, trainable: bool, role: str = "") -> Variable:
            dtype = dtypes.accumulator(self.variable_dtype)
            return self._add_configured(name, (channels,), role, dtype=dtype, autocast=False, trainable=trainable)

        def add_deviation(name: str) -> Variable:
            return add(name, trainable=False, role="moving_variance").assign(ops.sqrt(self.moving_variance))

        self.gamma = add("gamma", trainable=True) if self.scale else None
        self.beta = add("beta", trainable=True) if self.center else None
        self.moving_mean = add("moving_mean", trainable=False)
        self.moving_variance = add("moving_variance", trainable=False)
        if self.renorm:
            self.moving_stddev = add_deviation("moving_stddev")
            self.renorm_mean = add("renorm_mean", trainable=False, role="moving_mean")
            self.renorm_stddev = add_deviation("renorm_stddev")

    def call(self, inputs: Tensor, training: bool | None = None, mask: Tensor | None = None) -> Tensor:
        x = ops.cast(inputs, self.compute_dtype)
        if not (training and self.trainable and x.size):
            return self._normalize(x, self.moving_mean, self.moving_variance)
        mask = masking.wanted(self._owner, inputs, mask)
        with sharing.own_rows():
            if mask is None and not self.renorm and not (self.synchronized and scope.share):
                mean, variance = map(ops.ravel, normalization.moments(x, self._other_axes(x)))
                y = self._batch_norm(x, mean, variance, axis=self.axis % x.ndim, epsilon=self.epsilon)
            else:
                if mask is not None:  # The gradients of the statistics sum over masked steps too, with factors of zero.
                    x = ops.where(masking.spread(mask, x) | ops.isfinite(x), x, 0)
                mean, variance = self._moments(x, mask)
                y = self._renormalize(x, mean, variance) if self.renorm else self._normalize(x, mean, variance)
        with scoped(trains=True):  # In a loop of the user's too, where the optimizer's check would come too late.
            self._update_averages(mean, variance)
        return y

    def _update_averages(self, mean: Tensor, variance: Tensor) -> None:
        _move(self.moving_mean, mean, self.momentum)
        if self.renorm:
            deviation = ops.sqrt(variance + self.epsilon)
            _move(self.renorm_mean, mean, self.renorm_momentum)
            _move(self.renorm_stddev, deviation, self.renorm_momentum)
            _move(self.moving_stddev, deviation, self.momentum)
            self.moving_variance.assign(ops.relu(ops.square(self.moving_stddev) - self.epsilon))
        else:
            _move(self.moving_variance, variance, self.momentum)

    def _renormalize(self, x: Tensor, mean: Tensor, variance: Tensor) -> Tensor:
        rmin, rmax, dmax = self._limits()
        usual = ops.maximum(self.renorm_stddev, self.epsilon**0.5)
        r = ops.stop_gradient(ops.clip(ops.sqrt(variance + self.epsilon) / usual, rmin, rmax))
        d = ops.stop_gradient(ops.clip((mean - self.renorm_mean) / usual, -dmax, dmax))
        scale, shift = (r, d) if self.gamma is None else (r * self.gamma, d * self.gamma)
        shift = shift if self.beta is None else shift + self.beta
        return ops.batch_normalization(x, mean, variance, self.axis, shift, scale, self.epsilon)

    def _other_axes(self, x: Tensor) -> tuple[int, ...]:
        return tuple(axis for axis in range(x.ndim) if axis != self.axis % x.ndim)

    def _normalize(self, x: Tensor, mean: TensorLike, variance: TensorLike) -> Tensor:
        return ops.batch_normalization(x, mean, variance, self.axis, self.beta, self.gamma, self.epsilon)

    def _moments(self, x: Tensor, mask: Tensor | None) -> tuple[Tensor, Tensor]:
        x = ops.cast(x, self.moving_mean.dtype)
        axes = self._other_axes(x)
        if mask is None:
            return ops.moments(x, axes, synchronized=self.synchronized)
        kept = ops.broadcast_to(masking.spread(mask, x), x.shape)

        def total(values: Tensor) -> Tensor:
            own = ops.sum(ops.where(kept, values, 0), axes, keepdims=True)
            return sharing.total(own) if self.synchronized else own

        count = ops.maximum(total(ops.ones_like(x)), 1)
        mean = total(x) / count
        variance = total(ops.square(ops.where(kept, x - mean, 0))) / count
        return ops.ravel(mean), ops.ravel(variance)


def _move(average: Variable, statistic: Tensor, momentum: float) -> None:
    average.assign(average * momentum + ops.stop_gradient(statistic) * (1 - momentum))
