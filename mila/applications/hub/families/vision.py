"""ViT, DINOv2, and the ResNets of `transformers` and timm."""

import re
from collections.abc import Callable
from itertools import product

from mila import checks
from mila.applications.hub.families import rules
from mila.applications.hub.family import Config, Family, Rule, Settings, Task
from mila.applications.preprocessors.files import Json


def _tasks(name: str, head: dict[str, str]) -> dict[str, Task]:
    features = Task(f"{name}Model", spare=(rules.POOLER,))
    return {"features": features, "classification": Task(f"{name}ForImageClassification", head)}


VIT = Family(
    model="PretrainedViT",
    model_type="vit",
    tasks=_tasks("ViT", {"head.logits": "classifier"}),
    fixed={"output_bias": True, "head_dropout": 0.0},
    keys={
        "image_size": ("image_size", 224),
        "patch_size": ("patch_size", 16),
        "channels": ("num_channels", 3),
        "width": ("hidden_size", 768),
        "num_layers": ("num_hidden_layers", 12),
        "num_heads": ("num_attention_heads", 12),
        "mlp_width": ("intermediate_size", 3072),
        "attention_bias": ("qkv_bias", True),
        "epsilon": ("layer_norm_eps", 1e-12),
        "initializer_range": ("initializer_range", 0.02),
    },
    rules={
        "activation": rules.activation("hidden_act", "gelu"),
        "dropouts": rules.dropouts(
            ("hidden_dropout_prob", 0.0), attention_dropout=("attention_probs_dropout_prob", 0.0)
        ),
    },
    inert=("encoder_stride", "pooler_.*"),
    prefix="vit.",
    names={
        "backbone.embeddings.first_token": "embeddings.cls_token",
        "backbone.embeddings.positions": "embeddings.position_embeddings",
        "backbone.embeddings.projection": "embeddings.patch_embeddings.projection",
        "backbone.blocks.*.attention_norm": "encoder.layer.*.layernorm_before",
        "backbone.blocks.*.attention.input_dense": "encoder.layer.*.attention.attention.{query,key,value}",
        "backbone.blocks.*.attention.output_dense": "encoder.layer.*.attention.output.dense",
        "backbone.blocks.*.mlp_norm": "encoder.layer.*.layernorm_after",
        "backbone.blocks.*.up": "encoder.layer.*.intermediate.dense",
        "backbone.blocks.*.down": "encoder.layer.*.output.dense",
        "backbone.final_norm": "layernorm",
    },
    dropped=(rules.POOLER,),
    spare=(r"embeddings\.mask_token",),
)


def _read_dinov2_mlp(config: Config) -> Settings:
    """A gated one has two thirds of the width, for as many weights."""
    width = int(config.get("hidden_size", 768) * config.get("mlp_ratio", 4))
    activation = rules.activation_named("hidden_act", config.get("hidden_act", "gelu"))
    if config.get("use_swiglu_ffn"):
        return activation | {"mlp": "packed", "mlp_width": (width * 2 // 3 + 7) // 8 * 8, "activation": "silu"}
    return activation | {"mlp": "plain", "mlp_width": width}


def _write_dinov2_mlp(settings: Settings) -> Json:
    is_gated = settings["mlp"] == "packed"
    ratio = settings["mlp_width"] / settings["width"] * (1.5 if is_gated else 1)
    return {
        "mlp_ratio": int(ratio) if is_gated or ratio.is_integer() else ratio,
        "use_swiglu_ffn": is_gated,
        "hidden_act": rules.name_of_activation(settings),
    }


def _dinov2_names(settings: Settings) -> dict[str, str]:
    up, down = ("weights_in", "weights_out") if settings["mlp"] == "packed" else ("fc1", "fc2")
    return {
        **VIT.names_for(settings),
        "backbone.blocks.*.attention_norm": "encoder.layer.*.norm1",
        "backbone.blocks.*.attention_gain": "encoder.layer.*.layer_scale1.lambda1",
        "backbone.blocks.*.mlp_norm": "encoder.layer.*.norm2",
        "backbone.blocks.*.up": f"encoder.layer.*.mlp.{up}",
        "backbone.blocks.*.down": f"encoder.layer.*.mlp.{down}",
        "backbone.blocks.*.mlp_gain": "encoder.layer.*.layer_scale2.lambda1",
    }


_OF_BACKBONES = ("_?out_(features|indices)", "stage_names", "apply_layernorm", "reshape_hidden_states")

DINOV2 = VIT.but(
    model_type="dinov2",
    tasks=_tasks("Dinov2", {"head.logits": "classifier"}),
    fixed={"layer_scale": True, "pooling": "first_and_mean"},
    keys={
        "patch_size": ("patch_size", 14),
        "epsilon": ("layer_norm_eps", 1e-6),
        "branch_dropout": ("drop_path_rate", 0.0),
        "mlp_width": None,
    },
    rules={"activation": Rule(_read_dinov2_mlp, _write_dinov2_mlp)},
    inert=(*_OF_BACKBONES, "layerscale_value", "use_mask_token", "intermediate_size"),
    prefix="dinov2.",
    names=_dinov2_names,
)


def _resnet_names(
    stems: Callable[[int], list[tuple[str, str]]],
    block: str,
    conv: Callable[[Settings, int], tuple[str, str]],
    first: int,
) -> Callable[[Settings], dict[str, str]]:
    """`stems` and `conv` name a convolution and its norm. A block's are numbered from 1, and its shortcut is 0."""

    def names(settings: Settings) -> dict[str, str]:
        count = len(settings["stem"])
        pairs = {"conv1" if count == 1 else f"conv1_{n + 1}": pair for n, pair in enumerate(stems(count))}
        for stage, depth in enumerate(settings["depths"]):
            for index, number in product(range(depth), range(4)):
                ours, theirs = f"conv{stage + 2}_block{index + 1}_{number}", block.format(stage + first, index)
                weights, norm = conv(settings, number)
                pairs[ours] = theirs + weights, theirs + norm
        return {
            f"backbone.{ours}_{kind}": name
            for ours, pair in pairs.items()
            for kind, name in zip(("conv", "bn"), pair, strict=True)
        }

    return names


def _unit(name: str) -> tuple[str, str]:
    return f"{name}.convolution", f"{name}.normalization"


def _read_resnet(config: Config) -> Settings:
    return {
        "stem": [config.get("embedding_size", 64)],
        "first_stride": 2 if config.get("downsample_in_first_stage") else 1,
        "stride_on_3x3": not config.get("downsample_in_bottleneck"),
    }


def _write_resnet(settings: Settings) -> Json:
    return {
        "embedding_size": settings["stem"][0],
        "downsample_in_first_stage": settings["first_stride"] == 2,
        "downsample_in_bottleneck": not settings["stride_on_3x3"],
    }


RESNET = Family(
    model="PretrainedResNet",
    model_type="resnet",
    tasks=_tasks("ResNet", {"head": "classifier.1"}),
    fixed={"use_bias": False, "epsilon": 1e-5, "momentum": 0.9},
    keys={
        "channels": ("num_channels", 3),
        "depths": ("depths", [3, 4, 6, 3]),
        "widths": ("hidden_sizes", [256, 512, 1024, 2048]),
        "block": ("layer_type", "bottleneck"),
    },
    rules={"design": Rule(_read_resnet, _write_resnet)},
    supported={"hidden_act": ("relu",)},
    inert=_OF_BACKBONES,
    prefix="resnet.",
    names=_resnet_names(
        lambda count: [_unit("embedder.embedder")],
        "encoder.stages.{}.layers.{}.",
        lambda settings, number: _unit(f"layer.{number - 1}" if number else "shortcut"),
        first=0,
    ),
    spare=(r".*\.num_batches_tracked",),
)

_TIMM_NAME = re.compile(r"(?:tv_)?(wide_)?res(?:net|next)(\d+)([cdst])?(?:_(\d+)x(\d+)d|_2)?")
"""Whether it is wide, its depth, its variant, and its groups and their width."""
_TIMM_DEPTHS = {
    10: [1, 1, 1, 1],
    14: [1, 1, 1, 1],
    18: [2, 2, 2, 2],
    26: [2, 2, 2, 2],
    34: [3, 4, 6, 3],
    50: [3, 4, 6, 3],
    101: [3, 4, 23, 3],
    152: [3, 8, 36, 3],
    200: [3, 24, 36, 3],
}
_TIMM_INERT = ("num_classes", "zero_init_last", "drop_rate", "drop_path_rate")
_TIMM_STEMS = {None: [64], "c": [32, 32, 64], "d": [32, 32, 64], "s": [64, 64, 128], "t": [24, 32, 64]}


def _timm_design(architecture: str) -> Settings:
    """timm's configs have only a name, such as "resnet50d", "resnext101_32x8d" or "wide_resnet50_2"."""
    match = _TIMM_NAME.fullmatch(str(architecture))
    if not match or int(match[2]) not in _TIMM_DEPTHS:
        raise ValueError(f"Of timm's models, mila knows the ResNets and ResNeXts, but not {architecture=}.")
    wide, depth, variant, groups, group_width = match.groups()
    is_basic = int(depth) in (10, 18, 34)
    usual_width = 128 if wide else 64
    return {
        "depths": _TIMM_DEPTHS[int(depth)],
        "widths": [64, 128, 256, 512] if is_basic else [256, 512, 1024, 2048],
        "block": "basic" if is_basic else "bottleneck",
        "stem": _TIMM_STEMS[variant],
        "pooled_shortcut": variant in ("d", "t"),
        "groups": int(groups or 1),
        "group_width": int(group_width or usual_width),
    }


def _read_timm(config: Config) -> Settings:
    arguments = {name: x for name, x in (config.get("model_args") or {}).items() if name not in _TIMM_INERT}
    checks.one_of("The checkpoint", "model_args.global_pool", arguments.pop("global_pool", "avg"), ["avg"])
    input_size = (config.entries.get("pretrained_cfg") or {}).get("input_size", [3])
    channels = arguments.pop("in_chans", input_size[0])
    checks.unsupported("The checkpoint", **{f"model_args.{name}": value for name, value in arguments.items()})
    config.asked |= {"num_classes", "label_names", "label_descriptions"}
    architecture = config.get("architecture", "resnet50")
    return {"architecture": architecture, "channels": channels, **_timm_design(architecture)}


def _write_timm(settings: Settings) -> Json:
    labels, channels = settings["labels"] or [], settings["channels"]
    entries = {"architecture": settings["architecture"], "num_classes": len(labels), "label_names": list(labels)}
    return entries if channels == 3 else entries | {"model_args": {"in_chans": channels}}


def _timm_conv(settings: Settings, number: int) -> tuple[str, str]:
    if number:
        return f"conv{number}", f"bn{number}"
    return ("downsample.1", "downsample.2") if settings["pooled_shortcut"] else ("downsample.0", "downsample.1")


def _timm_stem(count: int) -> list[tuple[str, str]]:
    return [("conv1", "bn1")] if count == 1 else [("conv1.0", "conv1.1"), ("conv1.3", "conv1.4"), ("conv1.6", "bn1")]


TIMM = Family(
    model="PretrainedResNet",
    model_type="timm_wrapper",
    tasks={
        "classification": Task("TimmWrapperForImageClassification", {"head": "fc"}),
        "features": Task("TimmWrapperModel"),
    },
    fixed=RESNET.fixed | {"stride_on_3x3": True},
    rules={"design": Rule(_read_timm, _write_timm)},
    supported={"global_pool": ("avg",)},
    inert=("pretrained_cfg", "num_features", "initializer_range", "do_pooling"),
    prefix="",
    names=_resnet_names(_timm_stem, "layer{}.{}.", _timm_conv, first=1),
    respelled={r"^timm_model\.": ""},
    spare=RESNET.spare,
)

ROWS = {"vit": VIT, "dinov2": DINOV2, "resnet": RESNET, "timm-resnet": TIMM}
