"""One rank dies, for test_mpi.py. The arguments say which, and how."""

import os
import signal
import sys

import numpy as np
from mpi4py import MPI

import minichain
from minichain import functions as F
from minichain.curvature import Hessian

comm, how = MPI.COMM_WORLD, sys.argv[2]
is_doomed, calls = comm.rank == int(sys.argv[1]), []
w = minichain.Variable(np.linspace(1, 2, 50))


def loss(x):
    calls.append(None)
    if is_doomed and len(calls) == 5:
        if how == "killed":
            os.kill(os.getpid(), signal.SIGKILL)
        sys.exit(3)
    return F.sum(x * w**4)


H = Hessian(loss, w, [np.ones(1)] * 2, "sum", comm=comm, memory_budget=0, replay=False)
if is_doomed and how == "raises between calls":
    raise OSError("the disk is gone")
if is_doomed and how == "ends early":
    sys.exit()
H.eigs(2)
print("answered")
