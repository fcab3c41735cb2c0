"""Fine-tunes a language model with LoRA on a text file, while its weights stay in 4 bits. It needs the `text` extra."""

import argparse
import sys
from pathlib import Path

import numpy as np

import mila as keras

CONTEXT, BATCH_SIZE, RANK = 128, 4, 8


def sample(model, prompt):
    print(f"\n{model.generate(prompt, max_new_tokens=60, temperature=0.8, top_k=50, seed=0)}\n")


def megabytes(weights):
    return sum(weight.spec.nbytes for weight in weights) / 1e6


def finetune(model, text, steps):
    ids = np.array(model.tokenizer.encode(text).ids)
    seen, held_out = np.split(ids, [len(ids) * 9 // 10])
    batches = keras.utils.TokenDataset(seen, CONTEXT, BATCH_SIZE)
    validation = keras.utils.TokenDataset(held_out[: 2**11], CONTEXT, BATCH_SIZE, shuffle=False)

    model.enable_lora(RANK, lora_alpha=2 * RANK)
    print(f"Training {megabytes(model.trainable_weights):.1f} MB of {megabytes(model.weights):.1f} MB.")
    schedule = keras.optimizers.schedules.CosineDecay(0.0, 0.9 * steps, warmup_target=5e-4, warmup_steps=0.1 * steps)
    optimizer = keras.optimizers.Adam(schedule, global_clipnorm=1.0)
    model.compile(optimizer, keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    print(f"Validation loss before training: {model.evaluate(validation, verbose=0):.4f}")
    model.fit(batches, steps_per_epoch=steps, validation_data=validation)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path, help="a UTF-8 text file")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a name on the Hub, or a folder")
    parser.add_argument("--steps", type=int, default=50, help="batches to train on (default: %(default)s)")
    parser.add_argument("--prompt", default="Once more", help="what the samples start with")
    parser.add_argument("--output", default="finetuned", metavar="NAME", help="of the adapters' file, less .lora.h5")
    args = parser.parse_args()
    keras.utils.set_random_seed(0)
    try:
        text = args.text.read_text(encoding="utf-8-sig")
        model = keras.applications.from_pretrained(args.model, task="generation", quantize="int4")
        sample(model, args.prompt)
        finetune(model, text, args.steps)
    except (OSError, ValueError) as error:
        sys.exit(f"Cannot fine-tune on {args.text}: {error}")

    path = f"{args.output}.lora.h5"
    model.save_lora_weights(path)
    sample(model, args.prompt)
    print(f'Saved the adapters. To use them, load the model with quantize="int4" and call load_lora_weights("{path}").')


if __name__ == "__main__":
    main()
