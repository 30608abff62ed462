"""minichain under jit with fuse=True."""

from typing import Any

import numpy as np

import minichain
from benchmarks.peers.chainer_style import Task
from benchmarks.peers.jit import JitTasks, set_up
from minichain.curvature import Hessian


class FusedTasks(JitTasks):
    def further_hvp(self, network: str, batch: int | None = None) -> Task:
        params, loss, data, vs = set_up(network, batch)
        H = Hessian(lambda: loss(*data), params, fuse=True)
        v: Any = np.concatenate([v.ravel() for v in vs])
        return lambda: [H @ v]


tasks = FusedTasks(fuse=True)
version = minichain.__version__
