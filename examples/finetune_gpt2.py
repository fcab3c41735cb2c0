"""Fine-tunes a pretrained GPT-2 on a text file, and samples from it before and after. It needs the `text` extra."""

import argparse
import sys
from pathlib import Path

import numpy as np

import mila as keras

CONTEXT, BATCH_SIZE = 128, 4


def sample(model, prompt):
    print(f"\n{prompt}", end="")
    for piece in model.stream(prompt, max_new_tokens=80, temperature=0.8, top_k=50, seed=0):
        print(piece, end="", flush=True)
    print("\n")


def finetune(model, text, steps):
    ids = np.array(model.tokenizer.encode(text).ids)
    seen, held_out = np.split(ids, [len(ids) * 9 // 10])
    batches = keras.utils.TokenDataset(seen, CONTEXT, BATCH_SIZE)
    validation = keras.utils.TokenDataset(held_out[: 2**12], CONTEXT, BATCH_SIZE, shuffle=False)

    schedule = keras.optimizers.schedules.CosineDecay(0.0, 0.9 * steps, warmup_target=1e-4, warmup_steps=0.1 * steps)
    optimizer = keras.optimizers.AdamW(schedule, weight_decay=0.01, global_clipnorm=1.0)
    model.compile(optimizer, keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    print(f"Validation loss before training: {model.evaluate(validation, verbose=0):.4f}")
    model.fit(batches, steps_per_epoch=steps, validation_data=validation)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path, help="a UTF-8 text file")
    parser.add_argument("--model", default="openai-community/gpt2", help="a name on the Hugging Face Hub, or a folder")
    parser.add_argument("--steps", type=int, default=50, help="batches to train on (default: %(default)s)")
    parser.add_argument("--prompt", default="Once more", help="what the samples start with")
    parser.add_argument("--output", type=Path, default="finetuned", metavar="FOLDER", help="(default: %(default)s)")
    args = parser.parse_args()
    keras.utils.set_random_seed(0)
    try:
        text = args.text.read_text(encoding="utf-8-sig")
        model = keras.applications.GPT2.from_pretrained(args.model)
        args.output.mkdir(parents=True, exist_ok=True)  # A name that cannot serve fails before the training.
        sample(model, args.prompt)
        finetune(model, text, args.steps)
    except (OSError, ValueError) as error:
        sys.exit(f"Cannot fine-tune on {args.text}: {error}")

    model.save_pretrained(args.output)
    sample(model, args.prompt)
    print(f"Saved in {args.output}.")


if __name__ == "__main__":
    main()
