"""The names that `transformers` gives to each architecture's settings and weights."""

from collections.abc import Iterator
from typing import Any

from mila.applications.checkpoints import Format, Stored
from mila.registry import Config


def _affine(name: str, weight: Any, bias: Any) -> Iterator[Stored]:
    yield Stored(f"{name}.weight", weight)
    yield Stored(f"{name}.bias", weight.shape[-1:] if bias is None else bias)


def _gpt2_layout(model: Any) -> Iterator[Stored]:
    yield Stored("wte.weight", model.token_embedding.embeddings)
    yield Stored("wpe.weight", model.position_embedding.embeddings)
    for number, block in enumerate(model.blocks):
        for name, norm in {"ln_1": block.attention_norm, "ln_2": block.mlp_norm}.items():
            yield from _affine(f"h.{number}.{name}", norm.gamma, norm.beta)
        for name, dense in {
            "attn.c_attn": block.attention.input_dense,
            "attn.c_proj": block.attention.output_dense,
            "mlp.c_fc": block.up,
            "mlp.c_proj": block.down,
        }.items():
            yield from _affine(f"h.{number}.{name}", dense.kernel, dense.bias)
    yield from _affine("ln_f", model.final_norm.gamma, model.final_norm.beta)


_GPT2_DROPOUTS = {"attention_dropout": "attn_pdrop", "embedding_dropout": "embd_pdrop"}


def _read_gpt2(config: Config) -> Config:
    """A rate that equals `dropout` is left to follow it."""
    rates = {argument: config.get(key, 0.1) for argument, key in _GPT2_DROPOUTS.items()}
    own_rates = {argument: rate for argument, rate in rates.items() if rate != config.get("resid_pdrop", 0.1)}
    return {"approximate_gelu": config.get("activation_function") != "gelu", **own_rates}


def _write_gpt2(model: Any) -> Config:
    rates = {key: model._rate(getattr(model, argument)) for argument, key in _GPT2_DROPOUTS.items()}
    return {"activation_function": "gelu_new" if model.approximate_gelu else "gelu", **rates}


GPT2 = Format(
    model_type="gpt2",
    architecture="GPT2LMHeadModel",
    prefix="transformer.",
    keys={
        "vocabulary_size": ("vocab_size", 50257),
        "context_length": ("n_positions", 1024),
        "width": ("n_embd", 768),
        "num_layers": ("n_layer", 12),
        "num_heads": ("n_head", 12),
        "mlp_width": ("n_inner", None),
        "dropout": ("resid_pdrop", 0.1),
        "epsilon": ("layer_norm_epsilon", 1e-5),
        "use_bias": ("use_bias", True),
        "tie_embeddings": ("tie_word_embeddings", True),
    },
    supported={
        "activation_function": ("gelu_new", "gelu_pytorch_tanh", "gelu_fast", "gelu"),
        "scale_attn_weights": (True,),
        "scale_attn_by_inverse_layer_idx": (False,),
        "add_cross_attention": (False,),
        "pruned_heads": (None, {}),
    },
    layout=_gpt2_layout,
    derived=r"\.attn\.(masked_)?bias$",
    read_rest=_read_gpt2,
    write_rest=_write_gpt2,
)


def _llama_layout(model: Any) -> Iterator[Stored]:
    queries, keys = model.num_heads * model.head_dim, model.num_key_value_heads * model.head_dim
    yield Stored("embed_tokens.weight", model.token_embedding.embeddings)
    for number, block in enumerate(model.blocks):
        yield Stored(f"layers.{number}.input_layernorm.weight", block.attention_norm.scale)
        yield Stored(f"layers.{number}.post_attention_layernorm.weight", block.mlp_norm.scale)
        for name, dense, columns in [
            ("self_attn.q_proj", block.attention.input_dense, queries),
            ("self_attn.k_proj", block.attention.input_dense, keys),
            ("self_attn.v_proj", block.attention.input_dense, keys),
            ("self_attn.o_proj", block.attention.output_dense, None),
            ("mlp.gate_proj", block.gate, None),
            ("mlp.up_proj", block.up, None),
            ("mlp.down_proj", block.down, None),
        ]:
            yield Stored(f"layers.{number}.{name}.weight", dense.kernel, transposed=True, columns=columns)
    yield Stored("norm.weight", model.final_norm.scale)


def _read_llama(config: Config) -> Config:
    """`transformers` 5 gathers in `rope_parameters` what earlier releases keep in `rope_theta` and `rope_scaling`."""
    rope = config.get("rope_scaling") or config.get("rope_parameters") or {}
    if not isinstance(rope, dict):
        raise ValueError(f"The config's rotary settings should be a JSON object, but are {rope!r}.")
    scaling = {key: value for key, value in rope.items() if key not in ("rope_theta", "type")}
    scaling.setdefault("rope_type", rope.get("type", "default"))
    return {
        "rope_theta": rope.get("rope_theta", config.get("rope_theta", 10000.0)),
        "rope_scaling": None if scaling == {"rope_type": "default"} else scaling,
    }


LLAMA = Format(
    model_type="llama",
    architecture="LlamaForCausalLM",
    prefix="model.",
    keys={
        "vocabulary_size": ("vocab_size", 32000),
        "context_length": ("max_position_embeddings", 2048),
        "width": ("hidden_size", 4096),
        "num_layers": ("num_hidden_layers", 32),
        "num_heads": ("num_attention_heads", 32),
        "num_key_value_heads": ("num_key_value_heads", None),
        "head_dim": ("head_dim", None),
        "mlp_width": ("intermediate_size", 11008),
        "dropout": ("attention_dropout", 0.0),
        "epsilon": ("rms_norm_eps", 1e-6),
        "tie_embeddings": ("tie_word_embeddings", False),
    },
    supported={
        "hidden_act": ("silu", "swish"),
        "attention_bias": (False,),
        "mlp_bias": (False,),
        "rope_interleaved": (False,),
        "partial_rotary_factor": (1.0, None),
        "sliding_window": (None,),
    },
    layout=_llama_layout,
    derived=r"rotary_emb\.inv_freq$",
    read_rest=_read_llama,
    write_rest=lambda model: {"rope_theta": model.rope_theta, "rope_scaling": model.rope_scaling},
)
