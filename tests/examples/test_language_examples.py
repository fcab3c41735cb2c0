import re
import runpy
from pathlib import Path

import numpy as np
import pytest

import mila
from mila.applications import GPT2, Llama
from tests.applications.tiny import logits, with_tokenizer

EXAMPLES = Path(__file__).parents[2] / "examples"
VERSE = "A heron waits beside the weir,\nand then the weir is bare. Voilà!\n"


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs an example in an empty folder, on a file of these bytes, and gives what it printed."""

    def run(name, content, *arguments):
        if content is not None:
            Path("text.txt").write_bytes(content)
        monkeypatch.setattr("sys.argv", [name, *arguments])
        runpy.run_path(str(EXAMPLES / name), run_name="__main__")
        return capsys.readouterr().out

    monkeypatch.chdir(tmp_path)
    return run


def test_char_gpt_beats_the_bigrams_however_the_text_was_saved(run):
    plain, windows = (VERSE * 12).encode(), (VERSE * 12).replace("\n", "\r\n").encode("utf-8-sig")
    printed = [run("char_gpt.py", text, "--text", "text.txt", "--steps", "50") for text in (plain, windows)]
    first, second = (text.partition("Validation loss: ")[2] for text in printed)
    loss, entropy = map(float, re.findall(r"\d\.\d+", first)[:2])
    assert loss < entropy
    assert first == second
    assert Path("char_gpt.h5").exists()


def test_bigram_entropy():
    entropy = runpy.run_path(str(EXAMPLES / "char_gpt.py"))["bigram_entropy"]
    assert entropy(np.array([0, 1, 0, 2] * 50 + [0])) == pytest.approx(np.log(2) / 2)


@pytest.mark.parametrize(
    ("content", "message"),
    [(None, "cannot read text.txt"), (VERSE.encode("utf-16"), "Save it as UTF-8"), (b"Hi", "has 2 characters")],
)
def test_char_gpt_explains_bad_text(content, message, run, capsys):
    with pytest.raises(SystemExit):
        run("char_gpt.py", content, "--text", "text.txt")
    assert message in capsys.readouterr().err


def test_pretraining_then_fine_tuning(run):
    text = (VERSE * 100).encode()
    run("pretrain.py", text, "text.txt", "--steps", "2")
    tokenizer = Llama.from_pretrained(Path("pretrained")).tokenizer
    assert tokenizer.decode(np.fromfile("pretrained/tokens.bin", "uint16").tolist()) == VERSE * 100

    mila.utils.set_random_seed(0)
    model = GPT2(tokenizer.get_vocab_size(), 128, 16, 1, 2)
    model.tokenizer = tokenizer
    model.save_pretrained("base")
    printed = run("finetune_gpt2.py", text, "text.txt", "--model", "./base", "--steps", "20")
    before, after = (float(re.search(rf"{label}: ([\d.]+)", printed)[1]) for label in ("training", "val_loss"))
    assert after < before
    assert not np.array_equal(GPT2.from_pretrained(Path("finetuned")).get_weights()[0], model.get_weights()[0])


def test_fine_tuning_in_4_bits(run):
    mila.utils.set_random_seed(0)
    start = Llama(256, 128, 32, 1, 2)
    start.tokenizer = with_tokenizer().tokenizer
    start.save_pretrained("base")
    printed = run("finetune_4bit.py", (VERSE * 100).encode(), "text.txt", "--model", "./base", "--steps", "20")
    before, after = (float(re.search(rf"{label}: ([\d.]+)", printed)[1]) for label in ("training", "val_loss"))
    assert after < before
    model = mila.applications.from_pretrained(Path("base"), quantize="int4")
    base = logits(model)
    model.load_lora_weights("finetuned.lora.h5")
    assert not np.array_equal(logits(model), base)
