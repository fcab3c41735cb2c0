"""GPT-2, Llama and its kin."""

from collections.abc import Callable
from typing import Any

from mila import checks
from mila.applications.hub.families import rules
from mila.applications.hub.family import Config, Family, Rule, Settings, Task
from mila.applications.preprocessors.files import Json

_FULL, _SLIDING = "full_attention", "sliding_attention"
_MOST_LAYERS = 10_000


def _tasks(name: str, generator: str = "ForCausalLM") -> dict[str, Task]:
    return {
        "generation": Task(name + generator, {"head": "lm_head.weight"}),
        "features": Task(f"{name}Model"),
        "classification": Task(f"{name}ForSequenceClassification", {"head": "score.weight"}),
    }


GPT2 = Family(
    model="GPT2",
    model_type="gpt2",
    tasks=_tasks("GPT2", "LMHeadModel"),
    fixed={"shrinks_branches": True, "types_are_tokens": True},
    keys={
        "vocabulary_size": ("vocab_size", 50257),
        "context_length": ("n_positions", 1024),
        "width": ("n_embd", 768),
        "num_layers": ("n_layer", 12),
        "num_heads": ("n_head", 12),
        "mlp_width": ("n_inner", None),
        "epsilon": ("layer_norm_epsilon", 1e-5),
        "use_bias": ("use_bias", True),
        "tie_embeddings": ("tie_word_embeddings", True),
        "initializer_range": ("initializer_range", 0.02),
    },
    rules={
        "activation": rules.activation("activation_function", "gelu_new"),
        "dropouts": rules.dropouts(
            ("resid_pdrop", 0.1), attention_dropout=("attn_pdrop", 0.1), embedding_dropout=("embd_pdrop", 0.1)
        ),
        "tokens": rules.special_tokens("bos_token_id"),
    },
    supported={"scale_attn_weights": (True,), "scale_attn_by_inverse_layer_idx": (False,), "n_special": (0,)},
    inert=("n_ctx", "summary_.*", "reorder_and_upcast_attn", "predict_special_tokens"),
    prefix="transformer.",
    names={
        "token_embedding": "wte",
        "position_embedding": "wpe",
        "blocks.*.attention_norm": "h.*.ln_1",
        "blocks.*.attention.input_dense": "h.*.attn.c_attn",
        "blocks.*.attention.output_dense": "h.*.attn.c_proj",
        "blocks.*.mlp_norm": "h.*.ln_2",
        "blocks.*.up": "h.*.mlp.c_fc",
        "blocks.*.down": "h.*.mlp.c_proj",
        "final_norm": "ln_f",
    },
    dropped=(r".*\.attn\.(masked_)?bias",),
    is_transposed=False,
    always_biased=True,
)


def _rotary(parameters: Json, theta: float) -> Settings:
    scaling = {key: value for key, value in parameters.items() if key not in ("rope_theta", "type")}
    scaling.setdefault("rope_type", parameters.get("type", "default"))
    if scaling.get("partial_rotary_factor") == 1:
        del scaling["partial_rotary_factor"]
    is_plain = scaling == {"rope_type": "default"}
    return {"rope_theta": parameters.get("rope_theta", theta), "rope_scaling": None if is_plain else scaling}


def _read_rotary(config: Config) -> Settings:
    """`transformers` 5 gathers in `rope_parameters` what earlier releases keep in `rope_theta` and `rope_scaling`."""
    older, newer = config.get("rope_scaling"), config.get("rope_parameters")
    return _rotary(older or newer or {}, config.get("rope_theta", 10000.0))


def _write_rotary(settings: Settings) -> Json:
    return {"rope_theta": settings["rope_theta"], "rope_scaling": settings["rope_scaling"]}


def _read_two_rotaries(config: Config) -> Settings:
    """Blocks with a window have their own."""
    older, newer = config.get("rope_scaling"), config.get("rope_parameters") or {}
    near = _rotary(newer.get(_SLIDING) or {}, config.get("rope_local_base_freq", 10000.0))
    checks.unsupported("The checkpoint", **{f"rope_parameters.{_SLIDING}": near["rope_scaling"]})
    far = _rotary(older or newer.get(_FULL) or {}, config.get("rope_theta", 1e6))
    return far | {"window_rope_theta": near["rope_theta"]}


def _write_two_rotaries(settings: Settings) -> Json:
    return _write_rotary(settings) | {"rope_local_base_freq": settings["window_rope_theta"]}


def _windows(has_window: Callable[[Config, int], bool], switch: str | None = None) -> Rule:
    """`has_window` says it of a block, for a config that does not list them. `switch` is a key that turns all on."""

    def read(config: Config) -> Settings:
        count = checks.integer("The checkpoint", "num_layers", config.get("num_hidden_layers", 1), most=_MOST_LAYERS)
        by_default = [_SLIDING if has_window(config, number) else _FULL for number in range(count)]
        kinds = [
            checks.one_of("The checkpoint", "layer_types", kind, (_FULL, _SLIDING))
            for kind in config.get("layer_types") or by_default
        ]
        window = config.get("sliding_window", 4096)
        if switch and not config.get(switch):
            return {"window": None, "windowed": None}
        return {"window": window, "windowed": [kind == _SLIDING for kind in kinds]}

    def write(settings: Settings) -> Json:
        window = settings["window"]
        windowed = settings["windowed"] or [True] * settings["num_layers"]
        kinds = [_SLIDING if window and has else _FULL for has in windowed]
        entries = {"sliding_window": window, "layer_types": kinds}
        if switch:
            entries[switch] = window is not None
        return entries

    return Rule(read, write)


LLAMA = Family(
    model="Llama",
    model_type="llama",
    tasks=_tasks("Llama"),
    fixed={
        "norm": "rms",
        "mlp": "gated",
        "activation": "silu",
        "positions": "rotary",
        "use_bias": False,
        "attention_bias": False,
        "residual_dropout": 0.0,
        "embedding_dropout": 0.0,
    },
    keys={
        "vocabulary_size": ("vocab_size", 32000),
        "context_length": ("max_position_embeddings", 2048),
        "width": ("hidden_size", 4096),
        "num_layers": ("num_hidden_layers", 32),
        "num_heads": ("num_attention_heads", 32),
        "num_key_value_heads": ("num_key_value_heads", None),
        "head_dim": ("head_dim", None),
        "mlp_width": ("intermediate_size", 11008),
        "use_bias": ("mlp_bias", False),
        "attention_bias": ("attention_bias", False),
        "dropout": ("attention_dropout", 0.0),
        "epsilon": ("rms_norm_eps", 1e-6),
        "tie_embeddings": ("tie_word_embeddings", False),
        "initializer_range": ("initializer_range", 0.02),
    },
    rules={
        "activation": rules.activation("hidden_act", "silu"),
        "rotary": Rule(_read_rotary, _write_rotary),
        "tokens": rules.special_tokens("bos_token_id"),
    },
    supported={
        "rope_interleaved": (False,),
        "partial_rotary_factor": (1.0,),
        "attention_bias": (False,),
        "mlp_bias": (False,),
        "use_bidirectional_attention": (False,),
    },
    inert=("pretraining_tp", "is_llama_config", "max_sequence_length"),
    prefix="model.",
    names={
        "token_embedding": "embed_tokens",
        "blocks.*.attention_norm": "layers.*.input_layernorm",
        "blocks.*.attention.input_dense": "layers.*.self_attn.{q,k,v}_proj",
        "blocks.*.attention.query_norm": "layers.*.self_attn.q_norm",
        "blocks.*.attention.key_norm": "layers.*.self_attn.k_norm",
        "blocks.*.attention.output_dense": "layers.*.self_attn.o_proj",
        "blocks.*.mlp_norm": "layers.*.post_attention_layernorm",
        "blocks.*.gate": "layers.*.mlp.gate_proj",
        "blocks.*.up": "layers.*.mlp.up_proj",
        "blocks.*.down": "layers.*.mlp.down_proj",
        "final_norm": "norm",
    },
    dropped=(r".*rotary_emb\.inv_freq",),
)


def _kin(model_type: str, name: str, parent: Family, **changes: Any) -> Family:
    """Of these, only Llama has a class of its own, and biases in its MLP."""
    kin = parent.but(model="PretrainedDecoder", model_type=model_type, tasks=_tasks(name), keys={"use_bias": None})
    return kin.but(**changes)


MISTRAL = _kin(
    "mistral",
    "Mistral",
    LLAMA,
    keys={
        "context_length": ("max_position_embeddings", 131072),
        "num_key_value_heads": ("num_key_value_heads", 8),
        "window": ("sliding_window", 4096),
        "attention_bias": None,
    },
)

_QWEN = LLAMA.but(
    keys={"context_length": ("max_position_embeddings", 32768)},
    rules={"windows": _windows(lambda config, n: n >= config.get("max_window_layers", 28), "use_sliding_window")},
    supported={"use_mrope": (False,)},
)
QWEN2 = _kin(
    "qwen2", "Qwen2", _QWEN, fixed={"attention_bias": True, "output_bias": False}, keys={"attention_bias": None}
)
QWEN3 = _kin("qwen3", "Qwen3", _QWEN, fixed={"head_norm": True}, keys={"head_dim": ("head_dim", 128)})


def _read_gemma_activation(config: Config) -> Settings:
    """The first checkpoints say "gelu", and were trained with its approximation."""
    name = config.get("hidden_act", "gelu")
    return rules.activation_named("hidden_act", "gelu_new" if name == "gelu" else name)


GEMMA = _kin(
    "gemma",
    "Gemma",
    LLAMA,
    fixed={"norm": "offset_rms", "scales_embeddings": True},
    keys={
        "vocabulary_size": ("vocab_size", 256000),
        "context_length": ("max_position_embeddings", 8192),
        "num_key_value_heads": ("num_key_value_heads", 16),
        "head_dim": ("head_dim", 256),
        "tie_embeddings": ("tie_word_embeddings", True),
    },
    rules={"activation": Rule(_read_gemma_activation, rules.activation("hidden_act", "gelu").write)},
    inert=("hidden_activation", "hidden_act", "sliding_window_size"),
)

GEMMA2 = _kin(
    "gemma2",
    "Gemma2",
    GEMMA,
    fixed={"norm_place": "around"},
    keys={
        "num_heads": ("num_attention_heads", 8),
        "num_key_value_heads": ("num_key_value_heads", 4),
        "attention_divisor": ("query_pre_attn_scalar", 256),
        "attention_cap": ("attn_logit_softcapping", 50.0),
        "logit_cap": ("final_logit_softcapping", 30.0),
    },
    rules={
        "activation": rules.activation("hidden_activation", "gelu_pytorch_tanh"),
        "windows": _windows(lambda config, n: n % 2 == 0),
    },
    names={
        "blocks.*.attention_output_norm": "layers.*.post_attention_layernorm",
        "blocks.*.mlp_norm": "layers.*.pre_feedforward_layernorm",
        "blocks.*.mlp_output_norm": "layers.*.post_feedforward_layernorm",
    },
)

GEMMA3 = GEMMA2.but(
    model_type="gemma3_text",
    tasks=_tasks("Gemma3Text") | {"generation": _tasks("Gemma3")["generation"]},
    fixed={"head_norm": True},
    keys={
        "vocabulary_size": ("vocab_size", 262208),
        "context_length": ("max_position_embeddings", 131072),
        "attention_cap": ("attn_logit_softcapping", None),
        "logit_cap": ("final_logit_softcapping", None),
    },
    rules={
        "rotary": Rule(_read_two_rotaries, _write_two_rotaries),
        "windows": _windows(lambda config, n: (n + 1) % config.get("sliding_window_pattern", 6) > 0),
    },
)

ROWS = {
    "gpt2": GPT2,
    "llama": LLAMA,
    "mistral": MISTRAL,
    "qwen2": QWEN2,
    "qwen3": QWEN3,
    "gemma": GEMMA,
    "gemma2": GEMMA2,
    "gemma3": GEMMA3,
}
