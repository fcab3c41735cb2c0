import numpy as np
import pytest

import mila
from mila.optimizers import SGD, Adam, schedules


def descend(run, optimizer, batches, constraint=None):
    """Each batch is a gradient and the number of rows that it is the mean of."""
    weight = mila.Variable([1.0])
    weight.constraint = constraint

    @run
    def step(gradient, count):
        with optimizer.weighing(count):
            optimizer.apply([gradient], [weight])

    for gradient, count in batches:
        step(np.array([gradient], "float32"), np.float32(count))
    optimizer.finalize_variable_values([weight])
    return float(weight)


@pytest.mark.parametrize("counts", [(1, 6, 2), (0, 3, 1), (4, 0, 0), (5, 5, 5)])
def test_each_row_counts_alike(run, counts):
    gradients = (3.0, -1.0, 0.5)
    moved = 1 - descend(run, SGD(1.0, gradient_accumulation_steps=3), [*zip(gradients, counts, strict=True)] * 2)
    assert moved == pytest.approx(2 * np.average(gradients, weights=counts), rel=1e-5, abs=1e-6)


def test_batches_without_rows_move_nothing(run):
    assert descend(run, SGD(1.0, gradient_accumulation_steps=2), [(0.0, 0), (0.0, 0)]) == 1


def test_schedules_averages_and_constraints_act_once_for_each_update(run):
    def trained(batches, **options):
        optimizer = Adam(schedules.ExponentialDecay(0.1, 1, 0.5), use_ema=True, ema_momentum=0.5, **options)
        return descend(run, optimizer, batches, constraint=lambda weight: 0.9 * weight)

    small = [(gradient, 1) for gradient in (1.0, 3.0, -2.0, 4.0, 0.5, 0.5)]
    large = [(gradient, 2) for gradient in (2.0, 1.0, 0.5)]
    assert trained(small, gradient_accumulation_steps=2) == pytest.approx(trained(large), rel=1e-6)


def test_a_sum_from_a_file_without_its_count_goes_on_as_a_plain_sum():
    weight, optimizer = mila.Variable([0.0]), SGD(1.0, gradient_accumulation_steps=3)
    optimizer.build([weight])
    optimizer.set_weights([2, 1.0, [1.0 + 2.0]])
    with optimizer.weighing(32):
        optimizer.apply([np.array([6.0])], [weight])
    assert float(weight) == -3
