#!/usr/bin/env python3
"""Pretrained models, in mila and in `transformers`. Each runs in a process of its own. Prints one JSON object a line.

finetune  an epoch of AdamW on MiniLM with a new head: 256 texts of mixed length, shuffled, in batches of 32
embed     1,000 such texts to MiniLM's vectors. `transformers` sorts them by length, as sentence-transformers does
load      a Llama of 1.2 billion bfloat16 weights from a local folder, on a CPU as float32. Then its first token
"""

import argparse
import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from jobs import GPU, Rows, seconds, timed

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
BATCH, LONGEST = 32, 128
DEVICE = "cuda" if GPU else "cpu"
WORDS = "the keeper of a lighthouse counted ships every morning while seagulls circled unhurriedly above grey water"


def texts(count: int) -> list[str]:
    """Half have fewer than 33 words, and one in twenty more than 100."""
    rng = np.random.default_rng(0)
    return [" ".join(rng.choice(WORDS.split(), int(n))) for n in rng.lognormal(3.5, 0.7, count).clip(2, 190)]


def finetune_in_mila(folder: Path) -> Rows:
    import mila

    model, rows = mila.applications.from_pretrained(MINILM, num_labels=2), texts(256)
    model.compile(mila.optimizers.AdamW(2e-5), mila.losses.SparseCategoricalCrossentropy(from_logits=True))
    yield from timed(lambda: model.fit(model.preprocess(rows, LONGEST), np.arange(256) % 2, BATCH, verbose=0), 8)


def finetune_in_transformers(folder: Path) -> Rows:
    """Each batch is padded only to its own longest text."""
    import torch
    from transformers import AutoModelForSequenceClassification, AutoTokenizer

    model = AutoModelForSequenceClassification.from_pretrained(MINILM, num_labels=2).to(DEVICE).train()
    tokenizer, rows = AutoTokenizer.from_pretrained(MINILM), np.array(texts(256))
    optimizer = torch.optim.AdamW(model.parameters(), 2e-5, fused=True)

    def epoch() -> float:
        for chosen in torch.randperm(256).split(BATCH):
            x = tokenizer(list(rows[chosen]), padding=True, truncation=True, max_length=LONGEST, return_tensors="pt")
            loss = model(**x.to(DEVICE), labels=(chosen % 2).to(DEVICE)).loss
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        return loss.item()

    yield from timed(epoch, 8)


def embed_in_mila(folder: Path) -> Rows:
    import mila

    model, rows = mila.applications.from_pretrained(MINILM), texts(1000)
    yield from timed(lambda: model.embed(rows), 1)


def embed_in_transformers(folder: Path) -> Rows:
    import torch
    from transformers import AutoModel, AutoTokenizer

    model, tokenizer = AutoModel.from_pretrained(MINILM).to(DEVICE), AutoTokenizer.from_pretrained(MINILM)
    rows = sorted(texts(1000), key=len)

    @torch.inference_mode()
    def vectors(batch: list[str]) -> np.ndarray:
        x = tokenizer(batch, padding=True, truncation=True, max_length=256, return_tensors="pt").to(DEVICE)
        sums = (model(**x).last_hidden_state * x.attention_mask[..., None]).sum(1)
        return torch.nn.functional.normalize(sums).cpu().numpy()

    yield from timed(lambda: [vectors(rows[start : start + BATCH]) for start in range(0, 1000, BATCH)], 1)


def write_llama(folder: Path) -> Rows:
    """The sizes of Llama 3.2 1B. Loading takes as long for any values."""
    import mila

    sizes = {"num_key_value_heads": 8, "mlp_width": 8192, "initializer_range": 0, "dtype": "bfloat16"}
    mila.applications.Llama(128256, 8192, 2048, 16, 32, **sizes).save_pretrained(folder)
    yield from ()


def peak_mb() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def load_in_mila(folder: Path) -> Rows:
    """The time includes opening the device."""
    import mila

    before, start = peak_mb(), time.perf_counter()
    model = mila.applications.from_pretrained(folder, dtype="bfloat16" if GPU else "float32")
    model.weights[0].context.synchronize()
    loaded, size = time.perf_counter() - start, sum(weight.spec.nbytes for weight in model.weights) / 2**20
    row = {"load_s": loaded, "host_peak_of_size": (peak_mb() - before) / size}
    yield row | {"first_token_s": seconds(lambda: model.generate([1, 2, 3], 1, temperature=0))}


def load_in_transformers(folder: Path) -> Rows:
    import torch
    from transformers import LlamaForCausalLM

    start = time.perf_counter()
    model = LlamaForCausalLM.from_pretrained(folder, dtype="bfloat16" if GPU else "float32").to(DEVICE)
    ids = torch.tensor([[1, 2, 3]], device=DEVICE)
    loaded = time.perf_counter() - start
    yield {"load_s": loaded, "first_token_s": seconds(lambda: model.generate(ids, max_new_tokens=1).tolist())}


JOBS = {
    "finetune": {"mila": finetune_in_mila, "transformers": finetune_in_transformers},
    "embed": {"mila": embed_in_mila, "transformers": embed_in_transformers},
    "load": {"write": write_llama, "mila": load_in_mila, "transformers": load_in_transformers},
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("jobs", nargs="+", choices=JOBS)
    parser.add_argument("--child", nargs=2, help=argparse.SUPPRESS)
    args = parser.parse_args()
    for job in args.jobs:
        if args.child:
            for row in JOBS[job][args.child[0]](Path(args.child[1])):
                print(json.dumps({"job": job, "runner": args.child[0], **row}), flush=True)
            continue
        with tempfile.TemporaryDirectory() as folder:
            for runner in JOBS[job]:
                subprocess.run([sys.executable, __file__, job, "--child", runner, folder], check=True)
