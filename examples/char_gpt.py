"""Trains a small GPT on the characters of a text, saves it, loads it again and lets it write."""

import argparse
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np

import mila as keras
from mila import layers

CONTEXT, WIDTH, HEADS, BLOCKS = 64, 96, 3, 3
BATCH_SIZE, EPOCHS = 16, 10
SHORTEST_TEXT = 10 * (CONTEXT + 1)


def gpt(vocabulary_size):
    ids = keras.Input((CONTEXT,), dtype="int32")
    x = layers.TokenAndPositionEmbedding(vocabulary_size, CONTEXT, WIDTH)(ids)
    for _ in range(BLOCKS):
        y = layers.LayerNormalization(epsilon=1e-5)(x)
        x = x + layers.MultiHeadAttention(HEADS, WIDTH // HEADS)(y, y, use_causal_mask=True)
        y = layers.LayerNormalization(epsilon=1e-5)(x)
        x = x + layers.Dense(WIDTH)(layers.Dense(4 * WIDTH, activation="gelu")(y))
    logits = layers.Dense(vocabulary_size)(layers.LayerNormalization(epsilon=1e-5)(x))
    return keras.Model(ids, logits, name="char_gpt")


def train(model, ids, held_out, steps):
    schedule = keras.optimizers.schedules.CosineDecay(
        0.0, decay_steps=0.95 * steps, alpha=0.05, warmup_target=4e-3, warmup_steps=0.05 * steps
    )
    optimizer = keras.optimizers.AdamW(schedule, weight_decay=0.1, beta_2=0.99, global_clipnorm=1.0)
    optimizer.exclude_from_weight_decay(var_names=["bias", "gamma", "beta"])
    model.compile(optimizer, loss=keras.losses.SparseCategoricalCrossentropy(from_logits=True))

    x, y = windows(ids, np.random.randint(len(ids) - CONTEXT, size=steps * BATCH_SIZE))
    validation = windows(held_out, np.arange(0, len(held_out) - CONTEXT, CONTEXT)[:512])
    epochs = min(EPOCHS, steps)
    return model.fit(x, y, BATCH_SIZE, epochs, steps_per_epoch=steps // epochs, validation_data=validation)


def windows(ids, starts):
    """Stretches of the text, and as their targets the same stretches one character later."""
    places = starts[:, None] + np.arange(CONTEXT)
    return ids[places], ids[places + 1]


def write(model, opening, length, temperature=0.7):
    """Draws each next id from the model's prediction, by adding Gumbel noise and taking the largest."""
    ids = list(opening)
    for _ in range(length):
        logits = model.predict_on_batch(np.array([ids[-CONTEXT:]]))[0, -1]
        ids.append(np.argmax(logits / temperature + np.random.gumbel(size=len(logits))))
    return ids


def bigram_entropy(ids):
    """The loss of the best guess that looks only at the character before."""

    def entropy(values):
        shares = np.unique(values, return_counts=True)[1] / len(values)
        return -np.sum(shares * np.log(shares))

    return entropy(ids[:-1] * (ids.max() + 1) + ids[1:]) - entropy(ids[:-1])


def python_reference():
    """Topics share paragraphs. Each is kept once, so that the held-out text is new to the model."""
    return "\n\n".join(dict.fromkeys("\n\n".join(topics.values()).split("\n\n")))


def text_file(path):
    try:
        text = Path(path).read_text(encoding="utf-8-sig")
    except OSError as error:
        raise argparse.ArgumentTypeError(f"cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise argparse.ArgumentTypeError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    if len(text) < SHORTEST_TEXT:
        raise argparse.ArgumentTypeError(f"{path} has {len(text)} characters, but training needs {SHORTEST_TEXT}.")
    return text


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--text", type=text_file, metavar="FILE", help="UTF-8 text (default: Python's reference)")
    parser.add_argument("--steps", type=int, default=2000, help="batches, in ten equal epochs (default: %(default)s)")
    parser.add_argument("--output", type=Path, default="char_gpt.h5", metavar="FILE", help="(default: %(default)s)")
    args = parser.parse_args()
    if args.steps < 1:
        parser.error("--steps must be at least 1.")
    if args.output.suffix not in (".h5", ".keras"):
        parser.error("--output must end in .h5 or .keras.")
    keras.utils.set_random_seed(0)

    characters, ids = np.unique(list(args.text or python_reference()), return_inverse=True)
    seen, held_out = np.split(ids, [len(ids) * 9 // 10])
    model = gpt(len(characters))
    print(f"Training {model.count_params():,} parameters on {len(seen):,} characters, on {keras.get_device()}.")
    loss = train(model, seen, held_out, args.steps).history["val_loss"][-1]
    print(f"\nValidation loss: {loss:.3f}. Bigram entropy of the text: {bigram_entropy(ids):.3f} (nats a character).")

    model.save(args.output)
    restored = keras.models.load_model(args.output)
    print(f"Saved {args.output} and loaded it again. It goes on from {CONTEXT} held-out characters:\n")
    print("".join(characters[write(restored, held_out[:CONTEXT], 500)]))


if __name__ == "__main__":
    main()
