"""Guard bytes around every allocation. Fresh memory is filled with them too, so that reading it gives NaN."""

from contextlib import contextmanager
from unittest import mock

import numpy as np

from mila.backend import Spec, get_context

WIDTH = 1024


@contextmanager
def guarded():
    context, blocks = get_context(), []
    allocate = context.allocate

    def allocate_between_guards(spec):
        block = allocate(Spec((spec.nbytes + 2 * WIDTH,), "uint8"))
        context.upload(block, np.full(block.shape, 0xFF, "uint8"))
        context.synchronize()  # The block may be for a stream that does not follow the upload's.
        blocks.append(block)
        return block.view(spec, WIDTH)

    with mock.patch.object(context, "allocate", allocate_between_guards):
        yield
    assert blocks
    for block in blocks:
        memory = context.read(block)
        assert (memory[:WIDTH] == 0xFF).all(), "a kernel wrote before its buffer"
        assert (memory[-WIDTH:] == 0xFF).all(), "a kernel wrote past its buffer"
