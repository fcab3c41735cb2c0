"""Lays out the times of a program's operations, and its memory plan."""

import math
from collections import defaultdict
from collections.abc import Sequence

from mila.backend.contracts.attention import Attention
from mila.compiler.profile import Timing
from mila.compiler.program import Program
from mila.graph import Node
from mila.graph.backward import backward, forward_of
from mila.graph.control import scan
from mila.graph.regions import region

_WIDEST_NAME = 36
_MEASURES = "ms", "Share", "Rate", "Bandwidth"


def _label(node: Node) -> str:
    """The operation, and what was fused into it."""
    forward = forward_of(node)
    named = dict(zip(forward.op.contract.inputs, forward.inputs, strict=False))
    fused = [
        name for name in ("bias", "residual", "mask") if named.get(name) is not None and name not in forward.op.name
    ]
    fused += [name for name in ("relu", "causal", "dropout") if forward.settings.get(name)]
    if any(x is not None for x in node.addends):
        fused.append("add")
    return " +".join([node.op.label(node), *fused])


def _shortened(name: str) -> str:
    """Without its middle, so that a row fits a notebook's width. The end tells layers of one class apart."""
    kept = _WIDEST_NAME - len("...")
    return name if len(name) <= _WIDEST_NAME else f"{name[: kept // 2]}...{name[kept // 2 - kept :]}"


def _described(node: Node) -> list[str]:
    first_result = str(node.results[0].spec) if node.results else ""
    return [_shortened(_label(node)), _shortened(node.owner or ""), first_result]


def _multiplications(node: Node) -> float:
    """Of the operations that are bound by arithmetic rather than by memory. For the others, 0."""
    if node.op is backward:
        forward = forward_of(node)
        wanted = sum(x is not None and x.ndim > 1 for x in node.outputs)
        return _multiplications(forward) * (2.5 if forward.op.name == "multi_head_attention" else min(wanted, 2))
    if node.op is scan:
        return float(node.settings["length"] * sum(map(_multiplications, node.settings["body"].nodes)))
    if node.op.contract.pauses:
        return 0
    name, inputs, out = node.op.name, node.inputs, node.outputs[0]
    if name == "multi_head_attention":
        sizes = Attention.of(*node.specs[:3])
        return math.prod(sizes.scores) * (sizes.depth + sizes.value_depth) / (2 if node.settings["causal"] else 1)
    if name == "matmul":
        return float(out.size * inputs[0].shape[-1 - node.settings["transpose_a"]])
    if name in ("scaled_linear", "float8_product"):
        return float(out.size * inputs[0].shape[-1])
    if name == "convolution_transpose":
        return float(math.prod(inputs[0].shape[:-1]) * inputs[1].size)
    if name in ("linear", "matmul_bias_gelu", "matmul_bias_relu", "convolution", "lstm", "gru"):
        kernel = inputs[len(inputs) - len(node.op.contract.parameters)]
        return float(math.prod(out.shape[:-1]) * kernel.size)
    return 0


def _rates(timings: Sequence[Timing], bandwidth: float) -> list[str]:
    seconds = sum(timing.seconds for timing in timings)
    if not seconds:
        return ["", ""]
    if multiplications := sum(_multiplications(node) for node, _ in timings):
        return [f"{2 * multiplications / seconds / 1e9:,.0f} GFLOP/s", ""]
    if any(node.op.contract.pauses for node, _ in timings):
        return ["", ""]
    rate = sum(_bytes_moved(node) for node, _ in timings) / seconds
    return [f"{rate / 1e9:,.0f} GB/s", f"{rate / bandwidth:.0%}"]


def _bytes_moved(node: Node) -> int:
    """A lookup reads no more of a table than it writes."""
    if node.op is region:
        return int(node.settings["region"].traffic)
    written = sum(x.spec.nbytes for x in node.results)
    looks_up = node.op.name in ("gather", "encoder", "window")
    return written + (written if looks_up else sum(x.spec.nbytes for x in node.reads))


def _table(header: Sequence[str], rows: Sequence[Sequence[str]], left: int) -> list[str]:
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]

    def line(row: Sequence[str]) -> str:
        cells = [cell.ljust(widths[i]) if i < left else cell.rjust(widths[i]) for i, cell in enumerate(row)]
        return "  ".join(cells).rstrip()

    return [line(row) for row in (header, *rows)]


def report(program: Program, timings: Sequence[Timing], bandwidth: float) -> str:
    total = sum(timing.seconds for timing in timings) or math.nan

    def measured(group: Sequence[Timing]) -> list[str]:
        seconds = sum(timing.seconds for timing in group)
        return [f"{1e3 * seconds:.3f}", f"{seconds / total:.1%}", *_rates(group, bandwidth)]

    kinds = defaultdict(list)
    for timing in timings:
        kinds[_label(timing.node).partition("[")[0]].append(timing)
    slowest_first = sorted(kinds.items(), key=lambda kind: -sum(timing.seconds for timing in kind[1]))
    each = [[*_described(timing.node), *measured([timing])] for timing in timings]
    by_kind = [[kind, str(len(group)), *measured(group)] for kind, group in slowest_first]
    variables = sum(variable.spec.nbytes for variable in {*program.graph.trace.stored, *program.graph.writes})
    return "\n".join(
        [
            *_table(["Operation", "Of", "First result", *_MEASURES], each, left=3),
            "",
            *_table(["Kind", "Count", *_MEASURES], by_kind, left=1),
            "",
            f"Step: {len(timings)} operations in {1e3 * total:.3f} ms on {program.context.name}.",
            f"Bandwidth: 100% is {bandwidth / 1e9:,.0f} GB/s, from one pass over a large tensor. Caches can beat that.",
            f"Memory: {variables / 1e6:,.1f} MB of weights and other state, and {program.plan.nbytes / 1e6:,.1f} MB of "
            f"working memory, which holds {program.plan.unshared_bytes / 1e6:,.1f} MB of tensors in turn.",
        ]
    )
