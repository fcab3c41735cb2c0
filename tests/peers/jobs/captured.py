"""Trains on a GPU, and prints how many calls of NCCL ran at once and how many were captured."""

from cupy.cuda import runtime

import mila
from mila.backend.core import ranks
from mila.backend.cuda.operations import collectives

mila.distribution.set_distribution(mila.distribution.DataParallel())
communicator, capturing = collectives.communicator(mila.backend.get_context(), ranks.world), []


class Spy:
    def allReduce(self, *arguments):
        capturing.append(runtime.streamIsCapturing(arguments[-1]))
        communicator.allReduce(*arguments)


collectives.communicator = lambda *_: Spy()
model = mila.Sequential([mila.layers.Dense(4), mila.layers.Dense(1)])
model.compile("adam", "mse")
model.fit(mila.ops.ones((80, 3)).numpy(), mila.ops.ones((80, 1)).numpy(), 8, verbose=0)
print(capturing.count(False), capturing.count(True))
