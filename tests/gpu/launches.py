"""Launches for one Hessian-vector product, on the stand-in: python -m tests.gpu.launches"""

import pytest

import minichain
from benchmarks import workloads
from benchmarks.peers.chainer_style import Tasks
from minichain import Variable, grad
from tests.gpu import stand_ins, strict_cupy

MODES = {
    "Eager": lambda f: f,
    "`jit(f)`": minichain.jit,
    "`jit(f, fuse=True)`": lambda f: minichain.jit(f, fuse=True),
}


def product(network, send, batch=None):
    """Return f and its arguments. f makes the loss, its gradient and the product."""
    layers, arrays, x, t, vs = workloads.problem(network, batch)
    params, tasks = [Variable(send(array)) for array in arrays], Tasks(minichain)
    tasks.twice = True

    def f(x, t, vs):
        gradients = grad([tasks.loss(layers, params, x, t)], params, enable_double_backprop=True)
        return grad(gradients, params, vs)

    return f, (send(x), send(t), [send(v) for v in vs])


def count(f, *arguments):
    """Count the launches of a third call. Each call to cuDNN would be one, so it is off."""
    with minichain.using_config("use_cudnn", "never"):
        f(*arguments), f(*arguments)
        before = strict_cupy.state.launches
        f(*arguments)
    return strict_cupy.state.launches - before


if __name__ == "__main__":
    cupy = stand_ins.install(pytest.MonkeyPatch())
    print("| Network |", " | ".join(MODES), "| Fused / eager |\n|---|---|---|---|---|")
    for network in "small", "mlp", "cnn":
        f, arguments = product(network, cupy.asarray)
        counts = [count(mode(f), *arguments) for mode in MODES.values()]
        print("|", network, "|", " | ".join(map(str, counts)), f"| {counts[2] / counts[0]:.2f} |")
