"""Times decoding in mila and in `transformers`, beside the time to read the weights once.

Both load the same random weights, each in a process of its own, on a GPU where there is one. A figure is the median
over calls with new prompts: the time to the first token, and the time for each token after that.
"""

import argparse
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np

CONFIGS = {
    "gpt2": {},
    "llama": {  # The sizes of Llama 3.2 1B.
        "vocab_size": 128256,
        "hidden_size": 2048,
        "intermediate_size": 8192,
        "num_hidden_layers": 16,
        "num_attention_heads": 32,
        "num_key_value_heads": 8,
        "max_position_embeddings": 131072,
        "tie_word_embeddings": True,
    },
}
COMMON_IDS = 50000


def timed(work, repeats):
    """The median seconds of `work` after a first call."""
    seconds = []
    for _ in range(1 + repeats):
        start = time.perf_counter()
        work()
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds[1:])


def speeds(generate, args):
    """For each length of prompt. No prompt comes twice, so no cached prefix helps."""
    rng = np.random.default_rng(0)

    def seconds(length, count):
        return timed(lambda: generate(rng.integers(COMMON_IDS, size=(args.batch, length)), count), args.repeats)

    firsts = [seconds(length, 1) for length in args.prompt]
    wholes = [seconds(length, 1 + args.tokens) for length in args.prompt]
    return [(first, (whole - first) / args.tokens) for first, whole in zip(firsts, wholes, strict=True)]


def make_checkpoint(folder, args):
    import torch
    import transformers

    transformers.logging.disable_progress_bar()
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(args.model, **CONFIGS[args.model])
    with torch.device(device := "cuda" if torch.cuda.is_available() else "cpu"):
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=getattr(torch, args.dtype))
    model.save_pretrained(folder)
    return device, model.num_parameters()


def run_mila(folder, args, device, mode):
    import mila

    mila.set_device(device)
    model = mila.applications.from_pretrained(folder, dtype=args.dtype, quantize=mode)
    options = {"top_p": args.top_p} if args.top_p else {"temperature": 0}
    return speeds(lambda prompt, count: model.generate(prompt, count, stop_tokens=[], **options), args)


def run_transformers(folder, args, device):
    import torch
    import transformers

    transformers.logging.disable_progress_bar()
    transformers.logging.set_verbosity_error()
    torch.set_float32_matmul_precision("high" if device != "cpu" else "highest")  # TF32, which is mila's default too
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=args.dtype).to(device)
    model.generation_config.eos_token_id = None
    options = {"do_sample": True, "top_k": 0, "top_p": args.top_p} if args.top_p else {"do_sample": False}

    def generate(prompt, count):
        ids = torch.from_numpy(prompt).to(device)
        return model.generate(ids, attention_mask=torch.ones_like(ids), max_new_tokens=count, **options).cpu()

    return speeds(generate, args)


def read_once(count, args, device):
    """The faster of two ways to pass over as many numbers as the model has weights."""
    import torch

    weights = torch.ones((count // 1024, 1024), dtype=getattr(torch, args.dtype), device=device)
    passes = weights.sum, lambda: weights @ weights[0]
    return min(timed(lambda read=read: [read() for _ in range(10)][-1].cpu(), 5) / 10 for read in passes)


def apart(function, *args):
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *args).result()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", choices=CONFIGS, default="gpt2")
    parser.add_argument("--dtype", choices=["float32", "bfloat16", "float16"], default="float32")
    parser.add_argument("--quantize", choices=["int8", "int4"], nargs="*", default=[], help="further runs of mila")
    parser.add_argument("--prompt", type=int, nargs="+", default=[16], help="lengths (default: %(default)s)")
    parser.add_argument("--tokens", type=int, default=100, help="new tokens (default: %(default)s)")
    parser.add_argument("--top-p", type=float, help="sample so, and not greedily")
    parser.add_argument("--batch", type=int, default=1)
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder:
        device, count = apart(make_checkpoint, folder, args)
        rows = {
            f"mila, {mode or args.dtype}": apart(run_mila, folder, args, device, mode)
            for mode in (None, *args.quantize)
        }
        rows["transformers"] = apart(run_transformers, folder, args, device)

    print(f"{args.model} on {device}, batch {args.batch}. Milliseconds to the first token, and for each later one:")
    print(" " * 18 + "".join(f"{f'prompt of {length}':>20}" for length in args.prompt))
    for name, pairs in rows.items():
        print(f"  {name:16}" + "".join(f"{1e3 * first:11.1f}{1e3 * later:9.3f}" for first, later in pairs))
    print(f"Reading the weights in {args.dtype} takes {1e3 * apart(read_once, count, args, device):.3f} ms.")


if __name__ == "__main__":
    main()
