"""Pretrains a small Llama on a text file, tokenizer and all. If it is interrupted, run it again and it resumes.

It needs the `text` extra. The folder that it writes opens in `transformers` too.
"""

import argparse
import sys
from itertools import islice
from pathlib import Path

import numpy as np
import tokenizers

import mila as keras

VOCABULARY_SIZE, CONTEXT, BATCH_SIZE, EPOCHS = 2048, 128, 16, 10


def passages(path):
    """The text, a thousand lines at a time, so that it may be larger than memory."""
    with path.open(encoding="utf-8-sig") as lines:
        while passage := "".join(islice(lines, 1000)):
            yield passage


def tokenize(text_path, token_path):
    """Learns a byte-level vocabulary, and writes the text's ids to a file."""
    learner = tokenizers.ByteLevelBPETokenizer()
    learner.train_from_iterator(passages(text_path), VOCABULARY_SIZE, show_progress=False)
    tokenizer = tokenizers.Tokenizer.from_str(learner.to_str())
    with token_path.open("wb") as file:
        for passage in passages(text_path):
            np.array(tokenizer.encode(passage).ids, "uint16").tofile(file)
    return tokenizer


def pretrain(text_path, folder, steps):
    folder.mkdir(parents=True, exist_ok=True)
    tokenizer = tokenize(text_path, folder / "tokens.bin")
    ids = np.memmap(folder / "tokens.bin", "uint16", "r")
    seen, held_out = np.split(ids, [len(ids) * 9 // 10])

    model = keras.applications.Llama(tokenizer.get_vocab_size(), CONTEXT, width=128, num_layers=4, num_heads=4)
    model.tokenizer = tokenizer
    schedule = keras.optimizers.schedules.CosineDecay(
        0.0, decay_steps=0.95 * steps, alpha=0.1, warmup_target=2e-3, warmup_steps=0.05 * steps
    )
    optimizer = keras.optimizers.AdamW(schedule, weight_decay=0.1, beta_2=0.95, global_clipnorm=1.0)
    optimizer.exclude_from_weight_decay(var_names=["scale"])
    model.compile(optimizer, keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    model.fit(
        keras.utils.TokenDataset(seen, CONTEXT, BATCH_SIZE),
        epochs=min(EPOCHS, steps),
        steps_per_epoch=max(1, steps // EPOCHS),
        validation_data=keras.utils.TokenDataset(held_out[: 2**15], CONTEXT, BATCH_SIZE, shuffle=False),
        callbacks=[keras.callbacks.BackupAndRestore(folder / "backup", save_freq=50)],
    )
    model.save_pretrained(folder)
    return model


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path, help="a UTF-8 text file")
    parser.add_argument("--steps", type=int, default=1000, help="batches, in ten equal epochs (default: %(default)s)")
    parser.add_argument("--output", type=Path, default="pretrained", metavar="FOLDER", help="(default: %(default)s)")
    args = parser.parse_args()
    keras.utils.set_random_seed(0)
    try:
        model = pretrain(args.text, args.output, args.steps)
    except (OSError, ValueError) as error:
        sys.exit(f"Cannot pretrain on {args.text}: {error}")

    print(f"\nSaved in {args.output}. A sample:")
    for piece in model.stream("\n", CONTEXT - 1, temperature=0.8, top_p=0.95):
        print(piece, end="", flush=True)
    print()


if __name__ == "__main__":
    main()
