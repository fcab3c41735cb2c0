"""Random programs give the same values, gradients and variables, whether they are compiled or run op by op."""

import numpy as np
from hypothesis import HealthCheck, assume, given, settings

import mila
from mila import ops
from tests.compiler.programs import programs

SEEDED = settings(
    derandomize=True, database=None, deadline=None, max_examples=100, suppress_health_check=list(HealthCheck)
)


def results_of(program, wrap):
    """Of two calls with different arguments, so that the second reads what the first has assigned."""
    arrays = program.arrays(seed=0)
    variables = {name: mila.Variable(array) for name, array in arrays.items() if name[0] == "w"}
    constants = {name: ops.array(array) for name, array in arrays.items() if name[0] == "c"}

    @wrap
    def step(arguments):
        sources = variables | {name: x for name, x in arguments.items() if x.dtype == "float32"}
        with mila.GradientTape() as tape:
            tape.watch(list(sources.values()))
            names = program.evaluate(arguments | variables | constants)
            outputs = {name: ops.array(names[name]) for name in program.outputs}
            total = sum(ops.sum(y * np.cos(np.arange(y.size)).reshape(y.shape)) for y in outputs.values())
        found = tape.gradient(total, list(sources.values()), unconnected_gradients="zero")
        gradients = {f"d{name}": gradient for name, gradient in zip(sources, found, strict=True)}
        exec("\n".join(program.assignments), names | gradients)
        return outputs | gradients

    results = {}
    for call in (1, 2):
        given = step({name: ops.array(array) for name, array in program.arrays(call).items() if name[0] == "x"})
        results |= {f"{name} of call {call}": x.numpy() for name, x in given.items()}
        results |= {f"{name} after call {call}": x.numpy() for name, x in variables.items()}
    return results


@SEEDED
@given(programs())
def test_compiled_equals_eager(device, without_tf32, program):
    expected = results_of(program, lambda step: step)
    assume(all((np.abs(x) < 1e4).all() for x in expected.values()))
    for name, found in results_of(program, mila.jit).items():
        tolerance = 1e-3 * np.abs(expected[name]).max(initial=1)
        np.testing.assert_allclose(found, expected[name], rtol=0, atol=tolerance, err_msg=name, strict=True)
