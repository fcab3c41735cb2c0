"""Times greedy decoding of GPT-2 124M in mila and in `transformers`, beside the time to read the weights once.

Both load the same random weights, each in a process of its own, on a GPU where there is one. A figure is the median
time of a whole `generate` call, prompt included, divided by the new tokens.
"""

import argparse
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np

PROMPT_LENGTH, VOCABULARY_SIZE = 16, 50257


def timed(work, repeats):
    """The median seconds of `work` after a first call, and its result."""
    seconds = []
    for _ in range(1 + repeats):
        start = time.perf_counter()
        result = work()
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds[1:]), result


def make_checkpoint(folder):
    import mila

    mila.utils.set_random_seed(0)
    model = mila.applications.GPT2(VOCABULARY_SIZE)
    model.save_pretrained(folder)
    return mila.get_device(), model.count_params()


def run_mila(folder, prompt, args):
    import mila

    model = mila.applications.GPT2.from_pretrained(folder, dtype=args.dtype)
    return timed(lambda: model.generate(prompt, args.tokens, temperature=0), args.repeats)


def run_transformers(folder, prompt, args, device):
    import torch
    import transformers

    transformers.logging.disable_progress_bar()
    torch.set_float32_matmul_precision("high" if device != "cpu" else "highest")  # TF32, which is mila's default too
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=args.dtype).to(device)
    ids = torch.from_numpy(prompt).to(device)
    options = {"attention_mask": torch.ones_like(ids), "max_new_tokens": args.tokens, "do_sample": False}
    return timed(lambda: model.generate(ids, **options).cpu().numpy(), args.repeats)


def read_once(count, args, device):
    """The faster of two ways to pass over as many numbers as the model has weights."""
    import torch

    weights = torch.ones((count // 1024, 1024), dtype=getattr(torch, args.dtype), device=device)
    passes = weights.sum, lambda: weights @ weights[0]
    return min(timed(lambda read=read: [read() for _ in range(10)][-1].cpu(), 5)[0] / 10 for read in passes)


def apart(function, *args):
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *args).result()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tokens", type=int, default=100, help="new tokens (default: %(default)s)")
    parser.add_argument("--batch", type=int, default=1)
    parser.add_argument("--dtype", choices=["float32", "bfloat16", "float16"], default="float32")
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    prompt = np.random.default_rng(0).integers(VOCABULARY_SIZE, size=(args.batch, PROMPT_LENGTH))

    with tempfile.TemporaryDirectory() as folder:
        device, count = apart(make_checkpoint, folder)
        ours, our_ids = apart(run_mila, folder, prompt, args)
        theirs, their_ids = apart(run_transformers, folder, prompt, args, device)
    limit = apart(read_once, count, args, device)

    print(f"{device}, {args.dtype}, batch {args.batch}, {PROMPT_LENGTH} + {args.tokens} tokens. Milliseconds a token:")
    print(f"  mila             {1e3 * ours / args.tokens:8.3f}  ({theirs / ours:.2f}× as fast)")
    print(f"  transformers     {1e3 * theirs / args.tokens:8.3f}")
    print(f"  reading weights  {1e3 * limit:8.3f}")
    print(f"They agree on {np.mean((our_ids == their_ids)[:, PROMPT_LENGTH:]):.0%} of the new tokens.")


if __name__ == "__main__":
    main()
