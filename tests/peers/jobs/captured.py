"""Trains on a GPU, and prints how many of each call of NCCL ran at once and how many were captured."""

import json
import sys
from collections import defaultdict

import numpy as np
from cupy.cuda import runtime

import mila
from mila.backend.core import ranks
from mila.backend.cuda.operations import collectives
from mila.graph import shards

mila.distribution.set_distribution(mila.distribution.DataParallel(shard=sys.argv[1] if sys.argv[1:] else None))
shards.SMALL = 8
communicator = collectives.communicator(mila.backend.get_context(), ranks.world)
calls = defaultdict(lambda: [0, 0])


class Spy:
    def __getattr__(self, name):
        def call(*arguments):
            calls[name][runtime.streamIsCapturing(arguments[-1])] += 1
            getattr(communicator, name)(*arguments)

        return call


def trained():
    mila.utils.set_random_seed(0)
    model = mila.Sequential([mila.layers.Dense(4), mila.layers.Dense(1)])
    model.compile("adam", "mse")
    model.fit(np.random.rand(80, 3), np.random.rand(80, 1), 8, verbose=0)
    return np.concatenate([weight.ravel() for weight in model.get_weights()])


collectives.communicator = lambda *_: Spy()
weights = trained()
mila.distribution.set_distribution(None)
np.testing.assert_allclose(weights, trained(), atol=1e-5)
print(json.dumps(calls))
