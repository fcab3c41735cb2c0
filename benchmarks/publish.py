#!/usr/bin/env python3
"""Draw the README's chart, and write the tables of docs/performance.md, from the stored results of race.py.

race.py --json --runners mila torch-graph --workloads gpt2 llama > results/h100.jsonl
publish.py
"""

import json
import re
import statistics
from collections import defaultdict
from pathlib import Path
from typing import Any, NamedTuple

from workloads import HELD_OUT

ROOT = Path(__file__).parents[1]
PAGE, CHART = ROOT / "docs/performance.md", ROOT / "docs/races.svg"
MACHINES = {"h100": "One H100", "cpu": "Two CPU cores"}
BLUE, ORANGE, GREY = "#2f6db5", "#d98a1f", "#555555"


class Race(NamedTuple):
    """One workload: the medians of mila's runs, and of those of its fastest peer."""

    workload: str
    peer: str
    ours: dict[str, float]
    theirs: dict[str, float]

    @property
    def speed_up(self) -> float:
        return self.theirs["step_ms"] / self.ours["step_ms"]


def races_on(machine: str) -> list[Race]:
    """With the largest speed-up first."""
    runs: defaultdict[str, defaultdict[str, list[Any]]] = defaultdict(lambda: defaultdict(list))
    for line in (ROOT / f"benchmarks/results/{machine}.jsonl").read_text(encoding="utf-8").splitlines():
        run = json.loads(line)
        runs[run.pop("workload")][run.pop("runner")].append(run)
    races = []
    for workload, by_runner in runs.items():
        medians = {runner: medians_of(own) for runner, own in by_runner.items()}
        ours = medians.pop("mila")
        peer = min(medians, key=lambda runner: medians[runner]["step_ms"])
        races.append(Race(workload, peer, ours, medians[peer]))
    return sorted(races, key=lambda race: -race.speed_up)


def medians_of(runs: list[dict[str, float]]) -> dict[str, float]:
    return {name: statistics.median(run[name] for run in runs) for name in runs[0]}


def mean_of(races: list[Race]) -> str:
    return f"{statistics.geometric_mean(race.speed_up for race in races):.2f}×"


def table(machine: str) -> str:
    races, memory = races_on(machine), "host_mb" if machine == "cpu" else "gpu_mb"
    lines = [
        "| Workload | Fastest peer | Speed-up | Step, ms | Memory, MB | First epoch, s | Last loss |",
        "|---|---|---|---|---|---|---|",
    ]
    for race in races:
        formats = {"step_ms": ".3g", memory: ",.0f", "first_s": ".0f", "last_loss": ".2f"}
        pairs = [f"{race.ours[name]:{form}} / {race.theirs[name]:{form}}" for name, form in formats.items()]
        name = f"`{race.workload}`" + (" †" if race.workload in HELD_OUT else "")
        lines.append(f"| {name} | `{race.peer}` | {race.speed_up:.2f}× | {' | '.join(pairs)} |")
    summary = f"The geometric mean of the speed-ups is {mean_of(races)}."
    if held_out := [race for race in races if race.workload in HELD_OUT]:
        summary += f" For the models marked †, which nothing was tuned or profiled for, it is {mean_of(held_out)}."
    return "\n".join([*lines, "", summary])


def page() -> str:
    marked = re.compile(r"(<!-- results/(\w+)\.jsonl -->\n).*?(<!-- end -->)", re.DOTALL)
    return marked.sub(lambda found: f"{found[1]}{table(found[2])}\n{found[3]}", PAGE.read_text(encoding="utf-8"))


def draw(path: Path) -> None:
    from matplotlib import rc_context
    from matplotlib.figure import Figure
    from matplotlib.patches import Patch

    races = {machine: races_on(machine) for machine in MACHINES}
    rows, widest = max(map(len, races.values())), max(own[0].speed_up for own in races.values())
    figure = Figure((9, 1.1 + 0.2 * rows), layout="constrained")
    for axes, (machine, title) in zip(figure.subplots(1, len(MACHINES)), MACHINES.items(), strict=True):
        own = races[machine]
        colours = [ORANGE if race.workload in HELD_OUT else BLUE for race in own]
        bars = axes.barh([race.workload for race in own], [race.speed_up for race in own], color=colours)
        axes.bar_label(bars, fmt="%.2f×", padding=3)
        axes.axvline(1, color=GREY, linestyle="--", linewidth=1)
        axes.set(title=f"{title}: {mean_of(own)} on average", xlim=(0, 1.15 * widest), ylim=(rows - 0.4, -0.6))
        axes.set_xticks([1], ["the fastest peer"])
        axes.tick_params(length=0)
        axes.spines[:].set_visible(False)
    figure.suptitle("How many times as fast mila runs a training step")
    figure.legend(handles=[Patch(color=ORANGE, label="Not tuned for")], loc="lower right", frameon=False)
    with rc_context({"svg.hashsalt": "mila", "svg.fonttype": "none"}):
        figure.savefig(path, metadata={"Date": None})


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
    draw(CHART)
