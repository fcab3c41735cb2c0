"""T5 and Whisper. Their sizes without a qualifier are the decoder's."""

from mila.applications.hub.families import rules
from mila.applications.hub.family import Config, Family, Rule, Settings, Task
from mila.applications.preprocessors.files import Json


def _read_t5(config: Config) -> Settings:
    """Until `transformers` 5, the features were scaled exactly if the head was tied."""
    form = config.get("feed_forward_proj", "relu")
    name = config.get("dense_act_fn", "gelu_new" if form == "gated-gelu" else form.removeprefix("gated-"))
    is_tied, depth = config.get("tie_word_embeddings", True), config.get("num_layers", 6)
    return {
        **rules.activation_named("feed_forward_proj", name),
        "mlp": "gated" if config.get("is_gated_act", form.startswith("gated-")) else "plain",
        "num_layers": config.get("num_decoder_layers") or depth,
        "encoder_layers": depth,
        "tie_embeddings": is_tied,
        "scales_features": config.get("scale_decoder_outputs", is_tied),
    }


def _write_t5(settings: Settings) -> Json:
    name, is_gated = rules.name_of_activation(settings), settings["mlp"] == "gated"
    return {
        "feed_forward_proj": f"gated-{name}" if is_gated else name,
        "dense_act_fn": name,
        "num_layers": settings["encoder_layers"],
        "num_decoder_layers": settings["num_layers"],
        "tie_word_embeddings": settings["tie_embeddings"],
        "scale_decoder_outputs": settings["scales_features"],
    }


def _t5_stack(ours: str, theirs: str, mlp: int) -> dict[str, str]:
    """`mlp` is the place of that branch in a block."""
    block = f"{theirs}.block.*.layer"
    return {
        f"{ours}distance_bias.table": f"{theirs}.block.0.layer.0.SelfAttention.relative_attention_bias",
        f"{ours}blocks.*.attention_norm": f"{block}.0.layer_norm",
        f"{ours}blocks.*.attention.input_dense": f"{block}.0.SelfAttention.{{q,k,v}}",
        f"{ours}blocks.*.attention.output_dense": f"{block}.0.SelfAttention.o",
        f"{ours}blocks.*.cross_norm": f"{block}.1.layer_norm",
        f"{ours}blocks.*.cross_attention.query_dense": f"{block}.1.EncDecAttention.q",
        f"{ours}blocks.*.cross_attention.memory_dense": f"{block}.1.EncDecAttention.{{k,v}}",
        f"{ours}blocks.*.cross_attention.output_dense": f"{block}.1.EncDecAttention.o",
        f"{ours}blocks.*.mlp_norm": f"{block}.{mlp}.layer_norm",
        f"{ours}blocks.*.gate": f"{block}.{mlp}.DenseReluDense.wi_0",
        f"{ours}blocks.*.up": f"{block}.{mlp}.DenseReluDense.wi",
        f"{ours}blocks.*.down": f"{block}.{mlp}.DenseReluDense.wo",
        f"{ours}final_norm": f"{theirs}.final_layer_norm",
    }


def _gated(names: dict[str, str], settings: Settings) -> dict[str, str]:
    suffix = "_1" if settings["mlp"] == "gated" else ""
    return {path: name + suffix if name.endswith(".wi") else name for path, name in names.items()}


_T5_NAMES = {"token_embedding": "shared", **_t5_stack("encoder.", "encoder", 1), **_t5_stack("", "decoder", 2)}

T5 = Family(
    model="T5",
    model_type="t5",
    tasks={"generation": Task("T5ForConditionalGeneration", {"head": "lm_head.weight"}), "features": Task("T5Model")},
    fixed={
        "norm": "rms",
        "positions": "relative",
        "use_bias": False,
        "attention_divisor": 1,
        "mlp_dropout": None,
        "final_dropout": None,
    },
    keys={
        "vocabulary_size": ("vocab_size", 32128),
        "width": ("d_model", 512),
        "num_heads": ("num_heads", 8),
        "head_dim": ("d_kv", 64),
        "mlp_width": ("d_ff", 2048),
        "distance_buckets": ("relative_attention_num_buckets", 32),
        "largest_distance": ("relative_attention_max_distance", 128),
        "dropout": ("dropout_rate", 0.1),
        "epsilon": ("layer_norm_epsilon", 1e-6),
    },
    rules={"form": Rule(_read_t5, _write_t5), "tokens": rules.special_tokens("decoder_start_token_id")},
    inert=("initializer_factor", "n_positions", "classifier_dropout"),
    prefix="",
    names=lambda settings: _gated(_T5_NAMES, settings),
    respelled={r"^(en|de)coder\.embed_tokens\.": "shared."},
    dropped=(r".*EncDecAttention\.relative_attention_bias\.weight",),
    untied_by_tensors=True,
)

_T5_ENCODER_NAMES = {"backbone.embeddings.token_embedding": "shared", **_t5_stack("backbone.", "encoder", 1)}

T5_ENCODER = T5.but(
    model="PretrainedEncoder",
    tasks={"generation": None, "features": Task("T5EncoderModel")},
    names=lambda settings: _gated(_T5_ENCODER_NAMES, settings),
)


def _whisper_stack(ours: str, theirs: str) -> dict[str, str]:
    block = f"{theirs}.layers.*"
    return {
        f"{ours}blocks.*.attention_norm": f"{block}.self_attn_layer_norm",
        f"{ours}blocks.*.attention.input_dense": f"{block}.self_attn.{{q,k,v}}_proj",
        f"{ours}blocks.*.attention.output_dense": f"{block}.self_attn.out_proj",
        f"{ours}blocks.*.cross_norm": f"{block}.encoder_attn_layer_norm",
        f"{ours}blocks.*.cross_attention.query_dense": f"{block}.encoder_attn.q_proj",
        f"{ours}blocks.*.cross_attention.memory_dense": f"{block}.encoder_attn.{{k,v}}_proj",
        f"{ours}blocks.*.cross_attention.output_dense": f"{block}.encoder_attn.out_proj",
        f"{ours}blocks.*.mlp_norm": f"{block}.final_layer_norm",
        f"{ours}blocks.*.up": f"{block}.fc1",
        f"{ours}blocks.*.down": f"{block}.fc2",
        f"{ours}final_norm": f"{theirs}.layer_norm",
    }


WHISPER = Family(
    model="Whisper",
    model_type="whisper",
    tasks={
        "generation": Task("WhisperForConditionalGeneration", {"head": "proj_out.weight"}),
        "features": Task("WhisperModel"),
    },
    keys={
        "vocabulary_size": ("vocab_size", 51865),
        "channels": ("num_mel_bins", 80),
        "width": ("d_model", 384),
        "context_length": ("max_target_positions", 448),
        "num_layers": ("decoder_layers", 4),
        "num_heads": ("decoder_attention_heads", 6),
        "mlp_width": ("decoder_ffn_dim", 1536),
        "encoder_length": ("max_source_positions", 1500),
        "encoder_layers": ("encoder_layers", 4),
        "encoder_heads": ("encoder_attention_heads", 6),
        "encoder_mlp_width": ("encoder_ffn_dim", 1536),
        "tie_embeddings": ("tie_word_embeddings", True),
        "initializer_range": ("init_std", 0.02),
    },
    rules={
        "activation": rules.activation("activation_function", "gelu"),
        "dropouts": rules.dropouts(
            ("dropout", 0.0), attention_dropout=("attention_dropout", 0.0), mlp_dropout=("activation_dropout", 0.0)
        ),
        "tokens": rules.special_tokens("decoder_start_token_id"),
    },
    supported={"scale_embedding": (False,)},
    inert=(
        *("num_hidden_layers", "median_filter_width", "use_weighted_layer_sum", "classifier_proj_size"),
        *("(en|de)coder_layerdrop", "apply_spec_augment", "mask_(time|feature)_.*"),
    ),
    prefix="model.",
    names={
        "encoder.embeddings.first": "encoder.conv1",
        "encoder.embeddings.second": "encoder.conv2",
        "encoder.embeddings.positions": "encoder.embed_positions.weight",
        **_whisper_stack("encoder.", "encoder"),
        "token_embedding": "decoder.embed_tokens",
        "position_embedding": "decoder.embed_positions",
        **_whisper_stack("", "decoder"),
    },
    absent=(r".*\.k_proj\.bias",),
)

ROWS = {"t5": T5, "t5-encoder": T5_ENCODER, "whisper": WHISPER}
