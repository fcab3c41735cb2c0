"""Batch normalization."""

from typing import Any

from mila import checks, dtypes, initializers, ops
from mila.graph import Tensor, Variable, sharing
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
    """

    supports_masking = True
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
        checks.unsupported(self, renorm=renorm, renorm_clipping=renorm_clipping)
        self.renorm, self.renorm_clipping, self.renorm_momentum = renorm, renorm_clipping, renorm_momentum
        self.synchronized = synchronized
        self.axis = axis
        self.momentum = checks.number(self, "momentum", momentum, "[0, 1]")
        self.epsilon = checks.number(self, "epsilon", epsilon)
        self.center, self.scale = center, scale
        self._configure("beta", beta_initializer, beta_regularizer, beta_constraint)
        self._configure("gamma", gamma_initializer, gamma_regularizer, gamma_constraint)
        self.moving_mean_initializer = initializers.get(moving_mean_initializer)
        self.moving_variance_initializer = initializers.get(moving_variance_initializer)

    def build(self, input_shape: Shape) -> None:
        rank = len(input_shape)
        channels = input_shape[checks.one_of(self, "axis", self.axis, range(-rank, rank))]
        self.input_spec = InputSpec(ndim=rank, axes={self.axis: channels})

        def add(name: str, trainable: bool) -> Variable:
            dtype = dtypes.accumulator(self.variable_dtype)
            return self._add_configured(name, (channels,), dtype=dtype, autocast=False, trainable=trainable)

        self.gamma = add("gamma", trainable=True) if self.scale else None
        self.beta = add("beta", trainable=True) if self.center else None
        self.moving_mean = add("moving_mean", trainable=False)
        self.moving_variance = add("moving_variance", trainable=False)

    def call(self, inputs: Tensor, training: bool | None = None, mask: Tensor | None = None) -> Tensor:
        x = ops.cast(inputs, self.compute_dtype)
        if not (training and self.trainable and x.size):
            return self._normalize(x, self.moving_mean, self.moving_variance)
        mask = masking.wanted(self._owner, inputs, mask)
        with sharing.own_rows():
            if mask is None and not (self.synchronized and scope.share):
                mean, variance = map(ops.ravel, normalization.moments(x, self._other_axes(x)))
                y = self._batch_norm(x, mean, variance, axis=self.axis % x.ndim, epsilon=self.epsilon)
            else:
                if mask is not None:  # The gradients of the statistics sum over masked steps too, with factors of zero.
                    x = ops.where(masking.spread(mask, x) | ops.isfinite(x), x, 0)
                mean, variance = self._moments(x, mask)
                y = self._normalize(x, mean, variance)
        with scoped(trains=True):  # In a loop of the user's too, where the optimizer's check would come too late.
            for average, statistic in ((self.moving_mean, mean), (self.moving_variance, variance)):
                average.assign(average * self.momentum + ops.stop_gradient(statistic) * (1 - self.momentum))
        return y

    def _other_axes(self, x: Tensor) -> tuple[int, ...]:
        return tuple(axis for axis in range(x.ndim) if axis != self.axis % x.ndim)

    def _normalize(self, x: Tensor, mean: Any, variance: Any) -> Tensor:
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
