#!/usr/bin/env python3
"""Show how a CPU step's time and memory grow with the work, and how it slows when the cores are shared."""

import os
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from multiprocessing import get_context

from race import measure
from workloads import WORKLOADS, Workload


def show(label: str, work: Workload, threads: int | None = None) -> None:
    os.environ.update(MILA_DEVICE="cpu", MILA_THREADS=str(threads or ""))
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        row = process.submit(measure, "mila", work, epochs=5).result()
    print(f"{label:36}step {row['step_ms']:9.3f} ms  host {row['host_mb']:5.0f} MB", flush=True)


def main() -> None:
    small, gpt = WORKLOADS["mlp_small"], replace(WORKLOADS["gpt_small"], steps=2)
    show("mlp_small", small)
    show("  10 × the rows", replace(small, steps=10 * small.steps))
    for name, work in (("gpt_small", gpt), ("lstm", replace(WORKLOADS["lstm"], steps=4))):
        show(name, work)
        show("  10 × the batch", replace(work, batch=10 * work.batch))
        show("  10 × the length", replace(work, sizes=work.sizes | {"length": 10 * work.sizes["length"]}))
    for name, work in (("mlp", WORKLOADS["mlp"]), ("gpt_small", gpt)):
        show(name, work)
        show("  4 threads a core", work, 4 * (os.cpu_count() or 1))
        with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as busy:
            try:
                show("  beside a busy process", work)
            finally:
                busy.kill()


if __name__ == "__main__":
    main()
