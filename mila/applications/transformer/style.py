"""All the ways in which transformers differ."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from types import NoneType, UnionType
from typing import Any, Literal, Self, Union, get_args, get_origin

import numpy as np

from mila import checks


@dataclass(frozen=True, kw_only=True)
class Style:
    """A family fixes some of these, and its checkpoints give the rest. The defaults are GPT-2's."""

    width: int
    num_layers: int
    num_heads: int
    num_key_value_heads: int | None = None
    head_dim: int | None = None
    mlp_width: int | None = None

    # A block
    norm: Literal["layer", "rms", "offset_rms"] = "layer"
    norm_place: Literal["before", "after", "around"] = "before"
    """A branch's input, its sum with the stream, or its input and its output."""
    epsilon: float = 1e-5
    mlp: Literal["plain", "gated", "packed"] = "plain"
    """The gate has a kernel of its own, or is the first half of the other."""
    activation: Literal["gelu", "relu", "silu"] = "gelu"
    approximate_gelu: bool = False
    use_bias: bool = True
    attention_bias: bool | None = None
    """Of queries, keys and values, if not as `use_bias`."""
    output_bias: bool | None = None
    """Of the attention's output, if not as `attention_bias`."""
    layer_scale: bool = False
    """Whether each branch ends in a learned gain for each feature."""

    # Attention
    attention_divisor: int | None = None
    """Scores are divided by its square root. The default is `head_dim`."""
    attention_cap: float | None = None
    head_norm: bool = False
    """Whether each head's queries and keys are normalized."""
    window: int | None = None
    windowed: Sequence[bool] | None = None
    """For each block, whether it has the window. By default all do."""

    # Positions
    positions: Literal["learned", "rotary", "relative"] = "learned"
    context_length: int | None = None
    follows_padding: bool = False
    """Whether positions are counted from one past `pad_token`, which is that of all padding."""
    rope_theta: float = 10000.0
    rope_scaling: Mapping[str, Any] | None = None
    window_rope_theta: float | None = None
    """For blocks with a window, which then have no scaling."""
    distance_buckets: int = 32
    largest_distance: int = 128

    # Tokens
    vocabulary_size: int | None = None
    token_types: int = 0
    types_are_tokens: bool = False
    """Whether a decoder looks `token_type_ids` up in the tokens' own table. Otherwise they mean nothing to it."""
    tie_embeddings: bool = True
    scales_embeddings: bool = False
    """Whether they are multiplied by √width."""
    scales_features: bool = False
    """Whether they are divided by √width on their way to the logits."""
    logit_cap: float | None = None
    start_token: int | None = None
    stop_tokens: Sequence[int] = ()
    pad_token: int | None = None

    # Images and sound
    image_size: int | Sequence[int] = 224
    patch_size: int | Sequence[int] = 16
    channels: int = 3

    # The encoder, if the sizes above are those of a decoder
    encoder_layers: int | None = None
    encoder_heads: int | None = None
    encoder_mlp_width: int | None = None
    encoder_length: int | None = None

    # A classifier
    pooling: Literal["first", "first_and_mean"] = "first"
    head_activation: Literal["tanh", "relu"] | None = None
    """That of a hidden layer, if it has one."""

    # Training. A rate that is None follows `dropout`.
    dropout: float = 0.0
    residual_dropout: float | None = None
    attention_dropout: float | None = None
    embedding_dropout: float | None = None
    head_dropout: float | None = None
    mlp_dropout: float | None = 0.0
    final_dropout: float | None = 0.0
    branch_dropout: float | None = 0.0
    initializer_range: float = 0.02
    shrinks_branches: bool = False
    """Whether the kernels that end the branches start smaller, since all of these add to one stream."""

    def checked(self, owner: object) -> Self:
        """Settings come from files, so each is held to its annotation, and is given that very type."""
        style = replace(self, **{f.name: _checked(owner, f.name, getattr(self, f.name), f.type) for f in fields(self)})
        if style.windowed is not None and len(style.windowed) != style.num_layers:
            raise ValueError(f"`windowed` has {len(style.windowed)} entries, for num_layers={style.num_layers}.")
        if style.head_dim is None and style.positions != "rotary" and style.width % style.num_heads:
            raise ValueError(f"width={style.width} must be a multiple of num_heads={style.num_heads}.")
        return style

    @property
    def head_width(self) -> int:
        return self.head_dim or self.width // self.num_heads

    def window_of(self, block: int) -> int | None:
        return self.window if self.windowed is None or self.windowed[block] else None

    def rate(self, own: float | None) -> float:
        return self.dropout if own is None else own


def _checked(owner: object, name: str, value: Any, annotation: Any) -> Any:
    kinds = get_args(annotation) if get_origin(annotation) in (Union, UnionType) else (annotation,)
    if value is None and NoneType in kinds:
        return None
    for kind in kinds:
        if get_origin(kind) is Sequence and (np.ndim(value) or kind is kinds[0]):
            return tuple(_checked(owner, name, item, *get_args(kind)) for item in np.ravel(value).tolist())
    kind = kinds[0]
    if kind is int:
        return checks.integer(owner, name, value, least=0 if "token" in name else 1)
    if kind is float:
        return checks.number(owner, name, value, "[0, 1)" if name.endswith("dropout") else "[0, inf)")
    if kind is bool:
        return bool(checks.one_of(owner, name, value, (True, False)))
    if get_origin(kind) is Literal:
        return checks.one_of(owner, name, value, get_args(kind))
    if not isinstance(value, Mapping):
        raise ValueError(f"`{name}` must be a dict, but is {value!r:.60}.")
    return dict(value)
