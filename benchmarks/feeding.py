#!/usr/bin/env python3
"""Getting data to a step, in mila and in plain PyTorch. Prints one JSON object a line.

photos  a batch of 500×375 JPEGs from a folder, as 224×224. On a GPU they train ResNet-50; on a CPU they are only read
files   one pass over a folder of 2,000 small images, and over one of 20,000 (mila only)
"""

import argparse
import json
import os
import resource
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
from families import convolutional
from jobs import GPU, Rows, compiled, seconds, timed, torch_step
from PIL import Image

PHOTOS, BATCH = (3840, 128) if GPU else (512, 32)
SHAPE = (224, 224, 3)


def write_images(folder: Path, count: int, size: tuple[int, int]) -> None:
    """Twenty differ. They are smooth with some grain, and so compress as photos do."""
    rng = np.random.default_rng(0)
    for index in range(count):
        path = folder / str(index % 10) / f"{index}.jpg"
        if index >= 20:
            shutil.copy(path.with_stem(str(index % 20)), path)
            continue
        path.parent.mkdir(parents=True, exist_ok=True)
        smooth = np.asarray(Image.fromarray(rng.integers(0, 255, (24, 32, 3), "uint8")).resize(size, Image.BICUBIC))
        grainy = (smooth + rng.integers(-12, 12, smooth.shape)).clip(0, 255).astype("uint8")
        Image.fromarray(grainy).save(path, quality=90)


def photos_in_mila(folder: Path) -> Rows:
    """The GPU waits for as long as a step takes beyond one on images that are already there."""
    import mila

    data = mila.utils.image_dataset_from_directory(folder, image_size=SHAPE[:2], batch_size=BATCH, verbose=False)
    (reading,) = timed(lambda: sum(1 for _ in data), len(data))
    if not GPU:
        yield reading
        return
    mila.mixed_precision.set_global_policy("mixed_bfloat16")
    front = mila.Input(SHAPE), mila.layers.RandomFlip("horizontal"), mila.layers.Rescaling(1 / 255)
    model = compiled(mila.Sequential([*front, convolutional.resnet50(mila, SHAPE)]))
    (row,) = timed(lambda: model.fit(data, verbose=0), len(data))
    x, y = (np.concatenate(parts) for parts in zip(*data.take(10), strict=True))
    short, long = (min(seconds(lambda n=n: model.fit(x, y, BATCH, n, verbose=0)) for _ in range(2)) for n in (1, 7))
    resident = 1e3 * (long - short) / 60
    yield row | {"reading_ms": reading["step_ms"], "resident_ms": resident, "waits": 1 - resident / row["step_ms"]}


class Photos:
    def __init__(self, folder: Path) -> None:
        self.paths = sorted(folder.glob("*/*"))

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> tuple[np.ndarray, int]:
        path = self.paths[index]
        return np.array(Image.open(path).resize(SHAPE[:2], Image.BILINEAR)), int(path.parent.name)


def photos_in_torch(folder: Path) -> Rows:
    import torch
    from families.convolutional_torch import resnet50

    cores = len(os.sched_getaffinity(0))
    options = {"num_workers": cores - 1 if GPU else cores, "pin_memory": GPU, "persistent_workers": True}
    data = torch.utils.data.DataLoader(Photos(folder), BATCH, shuffle=True, **options)
    if not GPU:
        return timed(lambda: sum(1 for _ in data), len(data))
    torch.backends.cudnn.benchmark = True
    step = torch_step(resnet50(SHAPE).to(memory_format=torch.channels_last))

    def epoch() -> float:
        return sum(step(x.cuda(non_blocking=True).permute(0, 3, 1, 2) / 255, y) for x, y in data).item()

    return timed(epoch, len(data))


def one_pass(folder: Path) -> Rows:
    import mila

    def read() -> int:
        return sum(len(x) for x, _ in mila.utils.image_dataset_from_directory(folder, image_size=128, verbose=False))

    count = read()
    yield {
        "files": count,
        "pass_s": seconds(read),
        "peak_mb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024,
    }


RUNNERS: dict[str, Callable[[Path], Rows]] = {"mila": photos_in_mila, "torch": photos_in_torch, "pass": one_pass}
JOBS = {
    "photos": [(PHOTOS, (500, 375), ["mila", "torch"])],
    "files": [(2_000, (160, 120), ["pass"]), (20_000, (160, 120), ["pass"])],
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("jobs", nargs="+", choices=JOBS)
    parser.add_argument("--child", nargs=2, help=argparse.SUPPRESS)
    args = parser.parse_args()
    for job in args.jobs:
        if args.child:
            for row in RUNNERS[args.child[0]](Path(args.child[1])):
                print(json.dumps({"job": job, "runner": args.child[0], **row}), flush=True)
            continue
        for count, size, runners in JOBS[job]:
            with tempfile.TemporaryDirectory() as folder:
                write_images(Path(folder), count, size)
                for runner in runners:
                    subprocess.run([sys.executable, __file__, job, "--child", runner, folder], check=True)
