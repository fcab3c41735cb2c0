"""Tokenizers and chat templates in the styles of published checkpoints, and tiny models that have them."""

import json

from tokenizers import AddedToken, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors, trainers

import mila
from mila.applications import Llama

CORPUS = ["user\n\nHello there, system!  The assistant is\n\n\na model <b> [of] the |end| of text, naïve."] * 3
TEMPLATES = {
    "chatml": """\
{% if tools %}
<|im_start|>system
{% for tool in tools %}{{ tool | tojson }}{% endfor %}<|im_end|>
{% endif %}
{% for message in messages %}
    {% set said = message.content or "" %}
    {% if message.role == "assistant" and not loop.last %}{% set said = said.split("</think>")[-1] %}{% endif %}
<|im_start|>{{ message.role }}
{% generation %}{{ said.replace("/quiet", "") }}{% endgeneration %}
    {% for call in message.tool_calls %}<tool_call>{{ call.function }}</tool_call>{% endfor %}<|im_end|>
{% endfor %}
{% if add_generation_prompt %}
<|im_start|>assistant
{% if enable_thinking is false %}<think></think>{% endif %}
{% endif %}""",
    "llama 3": """\
{{ bos_token }}{{ strftime_now("%Y")[:2] }}{{ note }}
{%- for message in messages %}
    {{- "<|start_header_id|>" + message.role + "<|end_header_id|>\\n\\n" + message.content | trim + "<|eot_id|>" }}
{%- endfor %}
{%- if add_generation_prompt %}{{ "<|start_header_id|>assistant<|end_header_id|>\\n\\n" }}{% endif %}""",
    "mistral": """\
{{ bos_token }}
{%- for message in messages %}
    {%- if message.role == "system" %}{% continue %}{% endif %}
    {%- if message.role == "assistant" %}{{ " " + message.content + eos_token }}
    {%- else %}{{ "[INST] " + message.content + "[/INST]" }}{% endif %}
{%- endfor %}""",
    "gemma": """\
{{ bos_token }}
{%- for message in messages %}
<start_of_turn>{{ "model" if message.role == "assistant" else message.role }}
{% if message.content is string %}{{ message.content | trim }}
{%- else %}{% for part in message.content %}{{ part.text | trim }}{% endfor %}{% endif %}<end_of_turn>
{% endfor %}
{% if add_generation_prompt %}<start_of_turn>model
{% endif %}""",
    "phi": """\
{% for message in messages %}{{ "<|" + message.role + "|>\\n" + message.content + "<|end|>\\n" }}{% endfor %}
{% if add_generation_prompt %}<|assistant|>{% endif %}""",
}
SPECIAL = {
    "chatml": ["<|endoftext|>", "<|im_end|>", "<|im_start|>"],
    "llama 3": ["<|begin_of_text|>", "<|end_of_text|>", "<|eot_id|>", "<|start_header_id|>", "<|end_header_id|>"],
    "mistral": ["<s>", "</s>", "[INST]", "[/INST]"],
    "gemma": ["<bos>", "<eos>", "<start_of_turn>", "<end_of_turn>"],
    "phi": ["<s>", "<|endoftext|>", "<|end|>", "<|system|>", "<|user|>", "<|assistant|>"],
}
"""The first two are `bos_token` and `eos_token`."""
MARKERS = ["<think>", "</think>", "<tool_call>", "</tool_call>"]


def tokenizer_of(style):
    if style in ("chatml", "llama 3"):
        tokenizer = Tokenizer(models.BPE())
        tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.ByteLevel(False), decoders.ByteLevel()
        alphabet = pre_tokenizers.ByteLevel.alphabet()
        tokenizer.train_from_iterator(CORPUS, trainers.BpeTrainer(initial_alphabet=alphabet, show_progress=False))
    else:
        tokenizer = _of_pieces(prepends=style != "gemma")
    strips = style == "phi"
    tokenizer.add_tokens([AddedToken(token, rstrip=strips, special=True, normalized=False) for token in SPECIAL[style]])
    ordinary = {"chatml": [*MARKERS, "mila"], "gemma": ["\n\n\n", "<b>"]}.get(style, [])
    tokenizer.add_tokens([AddedToken(token, normalized=False) for token in ordinary])
    first = SPECIAL[style][0]
    frame = [(first, tokenizer.token_to_id(first))]
    tokenizer.post_processor = processors.TemplateProcessing(f"{first} $A", special_tokens=frame)
    return tokenizer


def _of_pieces(prepends):
    """As SentencePiece: a space is "▁", and a character that it lacks is its bytes."""
    learner = Tokenizer(models.BPE())
    learner.pre_tokenizer = pre_tokenizers.Metaspace()
    learner.train_from_iterator(CORPUS, trainers.BpeTrainer(show_progress=False))
    learned = json.loads(learner.to_str())["model"]
    pieces = [*learned["vocab"], *(f"<0x{byte:02X}>" for byte in range(256))]
    merges = list(map(tuple, learned["merges"]))
    tokenizer = Tokenizer(models.BPE({piece: id for id, piece in enumerate(pieces)}, merges, byte_fallback=True))
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    if prepends:
        tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
        steps.append(decoders.Strip(" ", 1, 0))
    else:
        tokenizer.normalizer = normalizers.Replace(" ", "▁")
    tokenizer.decoder = decoders.Sequence(steps)
    return tokenizer


def chatty(folder, style="chatml", context=128, files=(), **options):
    """A model from a checkpoint that it writes. `options` go into tokenizer_config.json."""
    mila.utils.set_random_seed(0)
    tokenizer = tokenizer_of(style)
    model = Llama(tokenizer.get_vocab_size(), context, 24, 1, 2, initializer_range=0.5, tie_embeddings=False)
    model.tokenizer = tokenizer
    model.save_pretrained(folder)
    first, last = SPECIAL[style][:2]
    usual = {"tokenizer_class": "PreTrainedTokenizerFast", "bos_token": first, "eos_token": last}
    (folder / "tokenizer_config.json").write_text(json.dumps(usual | {"chat_template": TEMPLATES[style]} | options))
    for name, content in dict(files).items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
    return Llama.from_pretrained(folder)


def said(content, role="user", **more):
    return {"role": role, "content": content, **more}


def parts(*texts):
    return [{"type": "text", "text": text} for text in texts]


def script(monkeypatch, *rows):
    """Every model now writes these rows of ids. The list that it gives has an item for each step that was taken."""
    steps = []

    def run(*_):
        for ids in zip(*rows, strict=False):
            steps.append(ids)
            yield ids

    monkeypatch.setattr("mila.applications.generation.decoding.Decoding.run", run)
    return steps
