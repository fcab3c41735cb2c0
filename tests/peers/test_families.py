"""Each family against `transformers`, on small random checkpoints that it writes."""

from typing import NamedTuple

import numpy as np
import pytest
import torch
import transformers
from numpy.testing import assert_array_equal

import mila
from mila.applications import from_pretrained
from mila.applications.hub.families import FAMILIES

pytestmark = pytest.mark.usefixtures("without_tf32")

RNG = np.random.default_rng(0)
IDS = RNG.integers(3, 50, (3, 13))
REAL = np.arange(13) < np.array([[13], [5], [9]])
TEXT = {"input_ids": np.where(REAL, IDS, 1), "attention_mask": REAL.astype(int)}
PAIRS = TEXT | {"token_type_ids": (IDS > 25).astype(int)}
ANSWERS = {"decoder_input_ids": IDS[:, :7]}
SOUND = {"input_features": RNG.normal(size=(3, 6, 20)).astype("float32")}


def pixels(height, width):
    return {"pixel_values": RNG.normal(size=(3, 3, height, width)).astype("float32")}


SIZES = {"hidden_size": 24, "num_hidden_layers": 2, "num_attention_heads": 4}
WORDS = SIZES | {"vocab_size": 50, "max_position_embeddings": 40, "pad_token_id": 1}
ENDS = {"bos_token_id": 0, "eos_token_id": 2}
BERT = WORDS | {"intermediate_size": 20, "hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}
DISTILBERT = WORDS | {
    "hidden_dim": 20,
    "dropout": 0.0,
    "attention_dropout": 0.0,
    "seq_classif_dropout": 0.0,
    "qa_dropout": 0.0,
}
GPT2 = WORDS | ENDS | {"resid_pdrop": 0.0, "embd_pdrop": 0.0, "attn_pdrop": 0.0}
LLAMA = WORDS | ENDS | {"intermediate_size": 20, "num_key_value_heads": 2, "head_dim": 8}
GEMMA = LLAMA | {"sliding_window": 4, "query_pre_attn_scalar": 5}
YARN = {
    "rope_type": "yarn",
    "factor": 4.0,
    "original_max_position_embeddings": 10,
    "rope_theta": 100.0,
    "beta_fast": 1.0,
    "beta_slow": 0.1,
}
VIT = SIZES | {"image_size": 12, "patch_size": 4}
RESNET = {"embedding_size": 8, "hidden_sizes": [8, 16, 24], "depths": [2, 1, 2]}
T5 = {"vocab_size": 50, "d_model": 24, "d_kv": 5, "d_ff": 20, "num_layers": 2, "num_heads": 4, "dropout_rate": 0.0}
T5 |= {"relative_attention_num_buckets": 8, "relative_attention_max_distance": 9, "decoder_start_token_id": 0}
WHISPER = {"vocab_size": 50, "num_mel_bins": 6, "d_model": 24, "max_source_positions": 10, "max_target_positions": 40}
WHISPER |= {"encoder_layers": 2, "encoder_attention_heads": 2, "encoder_ffn_dim": 12, "decoder_start_token_id": 0}
WHISPER |= {"decoder_layers": 1, "decoder_attention_heads": 4, "decoder_ffn_dim": 20, "pad_token_id": 1, **ENDS}


class Case(NamedTuple):
    architecture: str
    config: dict
    inputs: dict = TEXT
    variant: str = ""

    def __str__(self):
        return f"{self.architecture} {self.variant}".strip()


HEADS = ("Model", "ForSequenceClassification", "ForTokenClassification", "ForQuestionAnswering")
CASES = [
    *(Case(f"Bert{head}", BERT, PAIRS) for head in HEADS),
    *(Case(f"Roberta{head}", BERT | {"type_vocab_size": 1}) for head in HEADS[:3]),
    Case("XLMRobertaForQuestionAnswering", BERT | {"hidden_act": "gelu_new"}, PAIRS),
    *(Case(f"DistilBert{head}", DISTILBERT | {"activation": "relu"}) for head in HEADS),
    Case("GPT2LMHeadModel", GPT2),
    Case("GPT2LMHeadModel", GPT2, PAIRS, "token types"),
    Case("GPT2ForSequenceClassification", GPT2),
    Case("LlamaForCausalLM", LLAMA | {"attention_bias": True, "mlp_bias": True}),
    Case("LlamaModel", LLAMA, PAIRS),
    Case("MistralForCausalLM", LLAMA | {"sliding_window": 4}),
    Case("Qwen2ForSequenceClassification", LLAMA | {"num_labels": 3}),
    Case("Qwen2ForCausalLM", LLAMA | {"use_sliding_window": True, "sliding_window": 3, "max_window_layers": 1}),
    Case("Qwen3ForCausalLM", LLAMA | {"tie_word_embeddings": True}),
    Case("Qwen3ForCausalLM", LLAMA | {"rope_parameters": YARN}, variant="yarn"),
    Case("Qwen3Model", LLAMA | {"rope_parameters": YARN | {"truncate": False}}, variant="yarn, not truncated"),
    Case("GemmaForCausalLM", LLAMA),
    Case("Gemma2ForCausalLM", GEMMA | {"attn_logit_softcapping": 2.0, "final_logit_softcapping": 3.0}),
    Case(
        "Gemma3ForCausalLM",
        GEMMA | {"sliding_window_pattern": 2, "rope_scaling": {"rope_type": "linear", "factor": 8.0}},
    ),
    Case("T5ForConditionalGeneration", T5 | {"num_decoder_layers": 1}, TEXT | ANSWERS),
    Case(
        "T5ForConditionalGeneration",
        T5 | {"feed_forward_proj": "gated-gelu", "tie_word_embeddings": False},
        TEXT | ANSWERS,
        "gated",
    ),
    Case("T5Model", T5, TEXT | ANSWERS),
    Case("T5EncoderModel", T5),
    Case("WhisperForConditionalGeneration", WHISPER, SOUND | ANSWERS),
    Case("WhisperModel", WHISPER, SOUND | ANSWERS),
    Case("ViTModel", VIT | {"intermediate_size": 20, "qkv_bias": False}, pixels(12, 12)),
    Case("ViTForImageClassification", VIT | {"intermediate_size": 20, "image_size": [8, 12]}, pixels(8, 12)),
    Case("Dinov2Model", VIT | {"use_swiglu_ffn": True}, pixels(8, 22)),
    Case("Dinov2ForImageClassification", VIT, pixels(20, 20)),
    Case("ResNetForImageClassification", RESNET, pixels(33, 38)),
    Case("ResNetModel", RESNET | {"layer_type": "basic", "downsample_in_first_stage": True}, pixels(64, 47)),
    Case("ResNetModel", RESNET | {"downsample_in_bottleneck": True}, pixels(32, 32), "first stride"),
]
WRITERS = [case for case in CASES if hasattr(getattr(transformers, case.architecture), "generate")]


def written(case, folder):
    """The peer, with weights that are large enough for every one of them to matter."""
    cls = getattr(transformers, case.architecture)
    torch.manual_seed(0)
    peer = cls(cls.config_class(**case.config, attn_implementation="eager")).eval()
    for name, tensor in peer.state_dict().items():
        if tensor.is_floating_point():
            tensor += 0.2 * (torch.rand_like(tensor) if "running_var" in name else torch.randn_like(tensor))
    peer.save_pretrained(folder)
    return peer


def theirs(peer, inputs):
    """In mila's layout."""
    outputs = peer(**{name: torch.tensor(array) for name, array in inputs.items()})
    if "start_logits" in outputs:
        return torch.stack([outputs.start_logits, outputs.end_logits], -1)
    result = outputs.logits if "logits" in outputs else outputs.last_hidden_state
    return result.permute(0, 2, 3, 1) if result.ndim == 4 else result


def ours(inputs):
    return inputs["pixel_values"].transpose(0, 2, 3, 1) if "pixel_values" in inputs else inputs


def real(outputs, inputs):
    """Padding that is further than a window from any token sees nothing, and has no right value."""
    outputs = np.asarray(outputs.detach() if isinstance(outputs, torch.Tensor) else outputs, "float32")
    return outputs[REAL] if outputs.shape[:2] == REAL.shape and "attention_mask" in inputs else outputs


def assert_close(got, expected, inputs, share=1e-4):
    assert got.shape == expected.shape
    got, expected = real(got, inputs), real(expected, inputs)
    assert np.abs(got - expected).max() < share * np.ptp(expected)


def opened(case, folder):
    cls = getattr(transformers, case.architecture)
    peer, report = cls.from_pretrained(folder, output_loading_info=True, attn_implementation="eager")
    assert not any(report.values())
    return peer


@pytest.mark.parametrize("case", CASES, ids=str)
def test_outputs_and_a_step_there_and_back(case, tmp_path, device):
    peer, x = written(case, tmp_path / "theirs"), ours(case.inputs)
    rates = {} if "ResNet" in case.architecture else {"dropout": 0}
    model = from_pretrained(tmp_path / "theirs", **rates)
    before = theirs(peer, case.inputs)
    assert_close(model.predict(x, verbose=0), before, case.inputs)

    direction = np.random.default_rng(1).normal(size=before.shape).astype("float32")
    if direction.shape[:2] == REAL.shape:
        direction[~REAL] = 0
    (theirs(peer.train(), case.inputs) * torch.tensor(direction)).sum().backward()
    rate = 0.03 / max(float(weight.grad.abs().max()) for weight in peer.parameters() if weight.grad is not None)
    torch.optim.SGD(peer.parameters(), rate).step()

    @mila.jit
    def step(x):
        with mila.GradientTape() as tape:
            total = mila.ops.sum(model(x, training=True) * direction)
        for weight, gradient in zip(
            model.trainable_weights, tape.gradient(total, model.trainable_weights), strict=True
        ):
            weight.assign_sub(rate * gradient)

    step(x)
    assert_close(np.asarray(model(x, training=True)), theirs(peer, case.inputs), case.inputs)
    after = model.predict(x, verbose=0)
    assert np.abs(real(after, case.inputs) - real(before, case.inputs)).max() > 0.01 * np.ptp(real(before, case.inputs))

    model.save_pretrained(tmp_path / "ours")
    assert_close(after, theirs(opened(case, tmp_path / "ours"), case.inputs), case.inputs)
    again = from_pretrained(tmp_path / "ours", name=model.name)
    assert again.get_config() == model.get_config()


@pytest.mark.parametrize("case", WRITERS, ids=str)
def test_greedy_tokens(case, tmp_path, device):
    peer = written(case, tmp_path)
    model = from_pretrained(tmp_path)
    if "Whisper" in case.architecture:
        with model._decodings.lent(3, 7, SOUND) as decoding:
            first, *rest = ANSWERS["decoder_input_ids"].T
            logits = [decoding.logits_after(first[:, None], SOUND), *map(decoding.logits_with, rest)]
        assert_close(np.stack(logits, 1), theirs(peer, case.inputs), case.inputs)
        return
    prompts = [row[kept].tolist() for row, kept in zip(IDS, REAL, strict=True)]
    answers = model.generate(prompts, 20, temperature=0, stop_tokens=[], strip_prompt=True)
    for prompt, answer in zip(prompts, answers, strict=True):
        expected = peer.generate(torch.tensor([prompt]), max_new_tokens=20, do_sample=False, eos_token_id=49_999)
        assert answer == expected[0, -20:].tolist()


EACH_FAMILY = list(
    {
        case.architecture.split("For")[0].removesuffix("Model"): case
        for case in CASES
        if "LMHead" not in case.architecture
    }.values()
)


def test_every_family_has_a_case():
    types = {getattr(transformers, case.architecture).config_class.model_type for case in EACH_FAMILY}
    assert types == {family.model_type for family in FAMILIES.values()} - {"timm_wrapper"}


@pytest.mark.parametrize("case", EACH_FAMILY, ids=str)
def test_is_saved_and_exported(case, tmp_path):
    import onnxruntime

    written(case, tmp_path)
    model, x = from_pretrained(tmp_path), ours(case.inputs)
    expected = model.predict(x, verbose=0)
    model.summary(print_fn=(lines := []).append)
    assert f"Total params: {model.count_params():,}" in "".join(lines)
    for name in ("model.keras", "model.h5"):
        model.save(tmp_path / name)
        assert_array_equal(mila.models.load_model(tmp_path / name).predict(x, verbose=0), expected)

    is_decoder = isinstance(model, mila.applications.PretrainedDecoder) and model.encoder is None
    model.export(tmp_path / "model.onnx", input_signature=[x] if "Dino" in case.architecture else None)
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    feeds = {"ids": x["input_ids"]} if is_decoder else x if isinstance(x, dict) else {session.get_inputs()[0].name: x}
    (got,) = session.run(None, {name: a.astype("int32") if a.dtype.kind == "i" else a for name, a in feeds.items()})
    assert_close(got, expected, case.inputs)


@pytest.mark.parametrize("dtype", ["bfloat16", "mixed_bfloat16"])
@pytest.mark.parametrize("case", EACH_FAMILY, ids=str)
def test_adapters_learn_in_16_bits(case, dtype, tmp_path, device):
    peer, x = written(case, tmp_path), ours(case.inputs)
    model = from_pretrained(tmp_path, dtype=dtype)
    start = model.predict(x, verbose=0)
    assert_close(start, theirs(peer, case.inputs), case.inputs, 0.05)
    mila.utils.set_random_seed(0)
    model.enable_lora(2, targets="*_conv" if "ResNet" in case.architecture else None)
    model.compile(mila.optimizers.Adam(3e-3), "mse")
    # A target nearer to zero would shrink the outputs' range, by which errors are measured, and not the rounding.
    losses = model.fit(x, 2 * np.asarray(start, "float32"), epochs=8, verbose=0).history["loss"]
    assert losses[-1] < losses[0]
    model.save_pretrained(tmp_path / "merged")
    assert_close(
        model.predict(x, verbose=0), theirs(opened(case, tmp_path / "merged").float(), case.inputs), case.inputs, 0.05
    )
