"""The block of every transformer."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from mila import ops
from mila.applications.transformer import positions
from mila.applications.transformer.parts import Parts
from mila.graph import Tensor, Variable
from mila.layers import Layer
from mila.layers.language.attention import CausalSelfAttention, CrossAttention, SelfAttention
from mila.layers.language.cache import Cache


@dataclass(frozen=True)
class Sight:
    """What the steps of one pass may attend to. All blocks share it."""

    positions: Tensor | None = None
    segments: Tensor | None = None
    mask: Tensor | None = None
    cache: Cache | None = None
    memory: Tensor | None = None
    """An encoder's output."""
    memory_mask: Tensor | None = None


class Block(Layer):
    """Branches that each add to a stream (B, T, width): attention, perhaps to an encoder's output too, and an MLP."""

    def __init__(self, parts: Parts, number: int, *, is_causal: bool = False, has_memory: bool = False) -> None:
        super().__init__(dtype=parts.dtype, name=f"block_{number}")
        self._parts, self._number, self._is_causal, self._has_memory = parts, number, is_causal, has_memory
        self.build((None, None, parts.style.width))

    def build(self, input_shape: Any) -> None:
        parts, style = self._parts, self._parts.style
        width, is_wrapped = style.mlp_width or 4 * style.width, style.norm_place == "around"
        end_scale = (2 * style.num_layers) ** -0.5 if style.shrinks_branches else 1.0
        self.attention_norm = parts.norm("attention_norm")
        self.attention, self.drop = self._self_attention(end_scale), parts.dropout(style.residual_dropout)
        parts.built(self.attention)
        self.attention_output_norm = parts.norm("attention_output_norm") if is_wrapped else None
        self.cross_norm = parts.norm("cross_norm") if self._has_memory else None
        self.cross_attention = parts.built(self._cross_attention(end_scale)) if self._has_memory else None
        self.mlp_norm = parts.norm("mlp_norm")
        self.gate = parts.dense("gate", width) if style.mlp == "gated" else None
        self.up = parts.dense("up", 2 * width if style.mlp == "packed" else width)
        self.down = parts.dense("down", style.width, width=width, scale=end_scale)
        self.mlp_output_norm = parts.norm("mlp_output_norm") if is_wrapped else None
        self.attention_gain, self.mlp_gain = self._gain("attention_gain"), self._gain("mlp_gain")
        self.mlp_drop = parts.dropout(style.mlp_dropout, "mlp_dropout")
        self.branch_drop = parts.dropout(style.branch_dropout, "branch_dropout", noise_shape=(None, 1, 1))

    def _gain(self, name: str) -> Variable | None:
        style = self._parts.style
        return self.add_weight((style.width,), "ones", name=name) if style.layer_scale else None

    def _attention_settings(self, end_scale: float) -> dict[str, Any]:
        """`end_scale` multiplies the starting values of a kernel that ends a branch."""
        parts, style = self._parts, self._parts.style
        return {
            "num_heads": style.num_heads,
            "head_dim": style.head_width,
            "dropout": style.rate(style.attention_dropout),
            "use_bias": style.use_bias if style.attention_bias is None else style.attention_bias,
            "output_bias": style.output_bias,
            "scale": None if style.attention_divisor is None else style.attention_divisor**-0.5,
            "soft_cap": style.attention_cap,
            "kernel_initializer": parts.normal(),
            "output_initializer": parts.normal(end_scale),
            "dtype": parts.dtype,
        }

    def _self_attention(self, end_scale: float) -> SelfAttention:
        parts, style, settings = self._parts, self._parts.style, self._attention_settings(end_scale)
        depth, window = style.head_width, style.window_of(self._number)
        if style.positions == "rotary":
            settings["rotary"], gain = positions.rotary(parts, depth, window is not None)
            settings["scale"] = gain * (settings["scale"] or depth**-0.5)
        if style.head_norm:
            settings |= {name: parts.norm(name, depth) for name in ("query_norm", "key_norm")}
        kind = CausalSelfAttention if self._is_causal else SelfAttention
        return kind(num_key_value_heads=style.num_key_value_heads, window=window, name="attention", **settings)

    def _cross_attention(self, end_scale: float) -> CrossAttention:
        return CrossAttention(name="cross_attention", **self._attention_settings(end_scale))

    def call(self, x: Tensor, sight: Sight | None = None, only_first: bool = False) -> Any:
        """With `only_first` it gives (B, 1, width), which spares the other steps' MLP."""
        sight = sight or Sight()
        among = {"positions": sight.positions, "segments": sight.segments, "attention_mask": sight.mask}
        attend = partial(self.attention, cache=sight.cache, **among)
        x = self._added(x, attend, self.attention_norm, self.attention_output_norm, self.attention_gain)
        if self.cross_attention is not None and self.cross_norm is not None:
            recall = partial(
                self.cross_attention, memory=sight.memory, cache=sight.cache, attention_mask=sight.memory_mask
            )
            x = self._added(x, recall, self.cross_norm)
        if only_first:
            x = x[:, :1]
        return self._added(x, self._mlp, self.mlp_norm, self.mlp_output_norm, self.mlp_gain)

    def _added(
        self,
        x: Tensor,
        branch: Callable[[Tensor], Tensor],
        norm: Layer,
        output_norm: Layer | None = None,
        gain: Variable | None = None,
    ) -> Any:
        norms_sum = self._parts.style.norm_place == "after"
        y = branch(x if norms_sum else norm(x))
        y = self.drop(y if output_norm is None else output_norm(y))
        x = x + self.branch_drop(y if gain is None else y * gain)
        return norm(x) if norms_sum else x

    def _mlp(self, x: Tensor) -> Any:
        if self.gate is not None:
            y = self._activated(self.gate(x)) * self.up(x)
        elif self._parts.style.mlp == "packed":
            gate, y = ops.split(self.up(x), 2, axis=-1)
            y = self._activated(gate) * y
        else:
            y = self._activated(self.up(x))
        return self.down(self.mlp_drop(y))

    def _activated(self, x: Tensor) -> Tensor:
        style = self._parts.style
        if style.activation == "gelu":
            return ops.gelu(x, approximate=style.approximate_gelu)
        return ops.relu(x) if style.activation == "relu" else ops.silu(x)
