"""Takes AdamW steps with a Llama of 3.2B parameters at a context of 4,096, in bfloat16 and then in float8.

Its sizes are those of Llama 3.2 3B, and each block is computed again in the backward pass. The share of the peak counts
only what the model needs: 6 operations for each weight and token, and causal attention, but no recomputation.
"""

import argparse
import statistics
import time
from itertools import pairwise

import numpy as np

import mila

VOCABULARY, CONTEXT, WIDTH, DEPTH, HEADS = 128256, 4096, 3072, 28, 24


def timed(model, ids, batch):
    """The median seconds of a step, and the losses of the epochs."""
    marks = []
    clock = mila.callbacks.LambdaCallback(on_epoch_end=lambda *_: marks.append(time.perf_counter()))
    history = model.fit(ids[:, :-1], ids[:, 1:], batch_size=batch, epochs=4, callbacks=[clock], verbose=0)
    return statistics.median(end - start for start, end in pairwise(marks)) * batch / len(ids), history.history["loss"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batch", type=int, default=4)
    parser.add_argument("--peak", type=float, default=989, help="the GPU's TFLOP/s in bfloat16")
    args = parser.parse_args()
    mila.utils.set_random_seed(0)
    with mila.RematScope():
        sizes = {"num_key_value_heads": 8, "mlp_width": 8192, "tie_embeddings": True}
        model = mila.applications.Llama(VOCABULARY, CONTEXT, WIDTH, DEPTH, HEADS, **sizes, dtype="mixed_bfloat16")
    loss = mila.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(mila.optimizers.AdamW(1e-4, global_clipnorm=1.0), loss)
    ids = np.random.default_rng(0).integers(1, 5, (2 * args.batch, CONTEXT + 1)).cumsum(1) % 512
    parameters, tokens = model.count_params(), args.batch * CONTEXT
    operations = 6 * tokens * (parameters + DEPTH * CONTEXT * WIDTH)
    for mode in ("bfloat16", "float8"):
        if mode == "float8":
            model.quantize(mode)
        seconds, losses = timed(model, ids, args.batch)
        print(
            f"{parameters / 1e9:.2f}B, {mode:8}  {1e3 * seconds:5.0f} ms a step  {tokens / seconds:6.0f} tokens/s  "
            f"{operations / seconds / 1e12 / args.peak:.1%} of the peak  loss {losses[0]:.2f} -> {losses[-1]:.2f}  "
            f"({mila.backend.get_context().describe()})",
            flush=True,
        )


if __name__ == "__main__":
    main()
