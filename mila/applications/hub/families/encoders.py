"""BERT and its kin."""

from mila.applications.hub.families import rules
from mila.applications.hub.family import Config, Family, Rule, Settings, Task
from mila.applications.preprocessors.files import Json


def _tasks(name: str, pooled: dict[str, str]) -> dict[str, Task]:
    return {
        "features": Task(f"{name}Model", spare=(rules.POOLER,)),
        "classification": Task(f"{name}ForSequenceClassification", pooled),
        "token_classification": Task(f"{name}ForTokenClassification", {"head.logits": "classifier"}),
        "question_answering": Task(f"{name}ForQuestionAnswering", {"head.logits": "qa_outputs"}),
    }


BERT = Family(
    model="PretrainedEncoder",
    model_type="bert",
    tasks=_tasks("Bert", {"head.logits": "classifier"}),
    fixed={"norm_place": "after", "head_activation": "tanh"},
    keys={
        "vocabulary_size": ("vocab_size", 30522),
        "context_length": ("max_position_embeddings", 512),
        "token_types": ("type_vocab_size", 2),
        "width": ("hidden_size", 768),
        "num_layers": ("num_hidden_layers", 12),
        "num_heads": ("num_attention_heads", 12),
        "mlp_width": ("intermediate_size", 3072),
        "epsilon": ("layer_norm_eps", 1e-12),
        "pad_token": ("pad_token_id", 0),
        "initializer_range": ("initializer_range", 0.02),
    },
    rules={
        "activation": rules.activation("hidden_act", "gelu"),
        "dropouts": rules.dropouts(
            ("hidden_dropout_prob", 0.1),
            attention_dropout=("attention_probs_dropout_prob", 0.1),
            head_dropout=("classifier_dropout", None),
        ),
    },
    supported={"position_embedding_type": ("absolute",), "directionality": ("bidi",)},
    inert=("tie_word_embeddings", "pooler_.*", "embedding_size"),
    prefix="bert.",
    names={
        "backbone.embeddings.token_embedding": "embeddings.word_embeddings",
        "backbone.embeddings.position_embedding": "embeddings.position_embeddings",
        "backbone.embeddings.type_embedding": "embeddings.token_type_embeddings",
        "backbone.embeddings.norm": "embeddings.LayerNorm",
        "backbone.blocks.*.attention.input_dense": "encoder.layer.*.attention.self.{query,key,value}",
        "backbone.blocks.*.attention.output_dense": "encoder.layer.*.attention.output.dense",
        "backbone.blocks.*.attention_norm": "encoder.layer.*.attention.output.LayerNorm",
        "backbone.blocks.*.up": "encoder.layer.*.intermediate.dense",
        "backbone.blocks.*.down": "encoder.layer.*.output.dense",
        "backbone.blocks.*.mlp_norm": "encoder.layer.*.output.LayerNorm",
        "head.hidden": "pooler.dense",
    },
    dropped=(r"embeddings\.(position|token_type)_ids", r"(cls|lm_head)\..*", rules.POOLER),
)


def _read_positions(config: Config) -> Settings:
    """The table begins with rows that no real token has."""
    padding = config.get("pad_token_id", 1)
    return {"pad_token": padding, "context_length": config.get("max_position_embeddings", 512) - padding - 1}


def _write_positions(settings: Settings) -> Json:
    padding = settings["pad_token"]
    return {"pad_token_id": padding, "max_position_embeddings": settings["context_length"] + padding + 1}


_ROBERTA_HEAD = {"head.hidden": "classifier.dense", "head.logits": "classifier.out_proj"}

ROBERTA = BERT.but(
    model_type="roberta",
    tasks=_tasks("Roberta", _ROBERTA_HEAD),
    fixed={"follows_padding": True},
    keys={"vocabulary_size": ("vocab_size", 50265), "context_length": None, "pad_token": None},
    rules={"positions": Rule(_read_positions, _write_positions)},
    prefix="roberta.",
    names={"head.hidden": None},
)

XLM_ROBERTA = ROBERTA.but(model_type="xlm-roberta", tasks=_tasks("XLMRoberta", _ROBERTA_HEAD))

DISTILBERT = BERT.but(
    model_type="distilbert",
    tasks=_tasks("DistilBert", {"head.hidden": "pre_classifier", "head.logits": "classifier"}),
    fixed={"head_activation": "relu", "epsilon": 1e-12},
    keys={
        "width": ("dim", 768),
        "num_layers": ("n_layers", 6),
        "num_heads": ("n_heads", 12),
        "mlp_width": ("hidden_dim", 3072),
        "token_types": None,
        "epsilon": None,
    },
    rules={
        "activation": rules.activation("activation", "gelu"),
        "dropouts": rules.dropouts(
            ("dropout", 0.1), attention_dropout=("attention_dropout", 0.1), head_dropout=("seq_classif_dropout", 0.2)
        ),
    },
    inert=("sinusoidal_pos_embds", "tie_weights_", "qa_dropout"),
    prefix="distilbert.",
    names={
        "backbone.blocks.*.attention.input_dense": "transformer.layer.*.attention.{q,k,v}_lin",
        "backbone.blocks.*.attention.output_dense": "transformer.layer.*.attention.out_lin",
        "backbone.blocks.*.attention_norm": "transformer.layer.*.sa_layer_norm",
        "backbone.blocks.*.up": "transformer.layer.*.ffn.lin1",
        "backbone.blocks.*.down": "transformer.layer.*.ffn.lin2",
        "backbone.blocks.*.mlp_norm": "transformer.layer.*.output_layer_norm",
        "head.hidden": None,
    },
    dropped=(r"vocab_.*",),
)

ROWS = {"bert": BERT, "roberta": ROBERTA, "xlm-roberta": XLM_ROBERTA, "distilbert": DISTILBERT}
