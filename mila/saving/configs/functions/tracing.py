"""Finds every way through a function, and checks that its steps do what it does."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from mila import naming, registry, tree
from mila.graph.scope import Tape, eagerly, scope, scoped
from mila.layers import Identity, frame, symbolic
from mila.registry import Config, recording
from mila.saving.configs.functions import steps
from mila.saving.configs.functions.proxies import Proxy, Recording, UnstorableError
from mila.saving.configs.functions.steps import Value
from mila.saving.configs.functions.stored import StoredFunction

_MOST_WAYS = 400


def describe(function: Callable[..., Any], examples: Sequence[Config]) -> Config:
    """The function's config, or one that says why it has none.

    Each example has symbolic arguments by name, and `...` for an unknown one. Without examples, all are unknown.
    """
    try:
        stored = _store(function, examples)
    except Exception as error:
        reason = str(error) if isinstance(error, UnstorableError) else f"it fails on stand-ins for tensors: {error!r}"
        return {"module": "builtins", "class_name": "function", "config": registry.NAMELESS, "reason": reason}
    config: Config = registry.serialize(stored)
    return config


def _store(function: Callable[..., Any], examples: Sequence[Config]) -> StoredFunction:
    names = list(examples[0]) if examples else _parameters(function)
    signature = inspect.signature(function).parameters
    by_name = [name for name in names if name in signature and signature[name].default is not inspect.Parameter.empty]

    def call(*arguments: Any) -> Any:
        given = dict(zip(names, arguments, strict=True))
        named = {name: given.pop(name) for name in by_name}
        return function(*given.values(), **named)

    tape, argument_lists = Tape(), [list(example.values()) for example in examples]
    with eagerly(), scoped(tapes=(tape,)):
        first, second = (_all_cases(call, len(names), argument_lists) for _ in range(2))
    for variable in (x.variable for node in tape.nodes for x in node.reads):
        _require_constant(variable)
    if repr(first) != repr(second):
        raise UnstorableError("it computes other constants on each call, such as NumPy's random numbers")
    stored = StoredFunction(_name_of(function), names, first)
    for arguments in argument_lists:
        _verify(call, stored, arguments)
    return stored


def _name_of(function: Callable[..., Any]) -> str:
    """What the logs call it, if it is a loss or a metric."""
    return getattr(getattr(function, "func", function), "__name__", naming.snake_case(type(function).__name__))


def _parameters(function: Callable[..., Any]) -> list[str]:
    """Those that its caller fills: the first, the required ones, and an initializer's `dtype`."""
    parameters = inspect.signature(function).parameters.values()
    named = [p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    return [p.name for place, p in enumerate(named) if place == 0 or p.default is p.empty or p.name == "dtype"]


def _require_constant(variable: Any) -> None:
    if getattr(variable, "trainable", False):
        raise UnstorableError(f"it reads the trainable variable '{variable.path}', which belongs in a layer")


def _all_cases(call: Callable[..., Any], count: int, examples: Sequence[list[Any] | None]) -> list[Config]:
    cases = [case for example in examples or [None] for case in _cases(call, count, example)]
    return list({repr(case): case for case in cases}.values())


def _cases(call: Callable[..., Any], count: int, example: list[Any] | None) -> Iterator[Config]:
    """A way on which the function itself raises, as for a rank that it cannot take, is left out."""
    pending: list[list[Any]] = [[]]
    failures = []
    for way, choices in enumerate(pending):
        if way == _MOST_WAYS:
            raise UnstorableError(f"there are more than {_MOST_WAYS} ways through it")
        record = Recording(count, example, choices)
        try:
            with recording.recorded_by(record.add):
                result = record.values_in(call(*_proxies(record, count, example)))
        except (ValueError, TypeError, IndexError, AssertionError, UnstorableError) as error:
            if isinstance(error, UnstorableError) and not record.has_strayed:
                raise
            failures.append(error)
        else:
            steps.mapped(_require_constant, [[step.args, step.kwargs] for step in record.steps])
            yield {"steps": steps.encode(record.steps), "result": steps.encode(result)}
        pending += record.forks
    if len(failures) == len(pending):
        raise failures[0]


def _proxies(record: Recording, count: int, example: list[Any] | None) -> Iterator[Any]:
    """Lists, dicts, None and flags are real, since Python can tell them from a stand-in without asking it."""

    def like(value: Any, proxy: Proxy) -> Any:
        if isinstance(value, dict):
            return {key: like(item, proxy[key]) for key, item in value.items()}
        if tree.is_nested(value):
            return type(value)(like(item, proxy[index]) for index, item in enumerate(value))
        return value if value is None or isinstance(value, bool) else proxy

    for number in range(count):
        proxy = Proxy(record, Value(number))
        if example is not None and example[number] is not ...:
            record.add("python.expect", [record.add("python.outline", [proxy]), steps.outline(example[number])])
        yield proxy if example is None else like(example[number], proxy)


def _verify(call: Callable[..., Any], stored: StoredFunction, arguments: list[Any]) -> None:
    """A function can treat a stand-in otherwise than a tensor, through `isinstance` or a layer that it calls."""
    with frame.inside(Identity(name="stored"), training=True):
        try:
            expected = _ops_of(call, arguments)
        except Exception:
            return  # It needs values, or does not take this example.
        if _ops_of(stored, arguments) != expected:
            raise UnstorableError("it does other things with tensors than with stand-ins for them")


def _ops_of(function: Callable[..., Any], arguments: list[Any]) -> list[Any]:
    """What it does that depends on its arguments."""

    def unrolled(*arguments: Any) -> Any:
        assert scope.trace is not None
        scope.trace.unrolls = True  # As the stored steps are.
        return function(*arguments)

    trace, _ = symbolic.first_trace(unrolled, arguments, {})
    dependent, found = set(trace.inputs), []
    for node in trace.nodes:
        if not dependent.isdisjoint(node.reads):
            dependent.update(node.results)
            found.append((node.op.name, [(x.shape, x.dtype) for x in node.outputs if x is not None]))
    return found
