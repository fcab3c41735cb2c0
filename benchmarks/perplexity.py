"""What quantization costs a language model in perplexity on a text file, and what it saves in memory, on Linux.

Each mode runs in a process of its own. The text's last tokens are cut into windows that do not overlap.
"""

import argparse
import math
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
from processes import resident_mb


def measure(args, mode):
    import mila

    model = mila.applications.from_pretrained(args.model, quantize=mode)
    peak = resident_mb(peak=True)
    model.generate([1] * args.window, 20, temperature=0)
    writing = resident_mb()
    ids = np.array(model.tokenizer.encode(args.text.read_text(encoding="utf-8-sig")).ids)[-args.tokens - 1 :]
    windows = mila.utils.TokenDataset(ids, args.window, batch_size=1, shuffle=False)
    model.compile(loss=mila.losses.SparseCategoricalCrossentropy(from_logits=True))
    weights = sum(weight.spec.nbytes for weight in model.weights) / 1e6
    return math.exp(model.evaluate(windows, verbose=0)), weights, peak, writing


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path, help="a UTF-8 text file")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-360M-Instruct")
    parser.add_argument("--tokens", type=int, default=16384)
    parser.add_argument("--window", type=int, default=512)
    args = parser.parse_args()
    print("mode     perplexity    rise   MB: weights  peak while loading  process after generating")
    floats = None
    for mode in (None, "int8", "int4"):
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            perplexity, *memory = pool.submit(measure, args, mode).result()
        floats = floats or perplexity
        sizes = "".join(f"{size:{width}.0f}" for size, width in zip(memory, (14, 20, 26), strict=True))
        print(f"{mode or 'float32':9}{perplexity:10.3f}{perplexity / floats - 1:8.2%}{sizes}", flush=True)


if __name__ == "__main__":
    main()
