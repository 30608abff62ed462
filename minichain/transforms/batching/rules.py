"""How a node is applied to a whole batch, whose axis comes first.

An elementwise node needs only broadcasting. Another has its axis settings shifted, or the batch
folded into an axis that it already has. A rule may also answer with a function: the same
computation in other operations, which is then batched in its place. None means no rule.
"""

import math
from collections.abc import Sequence
from functools import singledispatch
from string import ascii_letters
from typing import Any

from minichain import functions as F
from minichain.checks.frames import is_ours
from minichain.core.function_node import FunctionNode
from minichain.core.variable import Variable, as_variable
from minichain.functions.activation.prelu import PReLU, PReLUGrad
from minichain.functions.activation.rrelu import FusedRReLU
from minichain.functions.array.broadcast import BroadcastTo, SumTo
from minichain.functions.array.concat import Concat, SplitAxis
from minichain.functions.array.rearrange import Pad
from minichain.functions.array.reshape import Reshape, Transpose, axes_of
from minichain.functions.array.sliding import Convolve, OverlapAdd, Windows
from minichain.functions.array.where import mask
from minichain.functions.connection.linear import LinearFunction
from minichain.functions.linalg.matrices import MatrixFunction
from minichain.functions.linalg.solve import Solve
from minichain.functions.math.arithmetic import Identity
from minichain.functions.math.cumulative import Cumprod, Cumsum, Recurrence
from minichain.functions.math.einsum import EinSum
from minichain.functions.math.matrix import Inv, MatMul
from minichain.functions.math.reduction import Reduction
from minichain.functions.math.softmax import SoftmaxGrad
from minichain.transforms.batching.call import Call


def batched(call: Call) -> Any:
    node = call.function
    if node._kind == "elementwise":
        return call.apply(call.all_whole(max(x.ndim for x in call.inputs)))
    # A user's subclass of one of our nodes may compute anything.
    return rule(node, call) if is_ours(node) else None


def in_a_loop(call: Call) -> Sequence[Variable]:
    """The rule for any node: slow, and always right."""
    if not call.size:
        return [as_variable(y.xp.empty((0, *y.shape), y.dtype)) for y in call.outputs]
    columns = [
        [call.given(i)] * call.size if shadow is None else F.separate(shadow)
        for i, shadow in enumerate(call.shadows)
    ]
    results = [call.apply(inputs) for inputs in zip(*columns, strict=True)]
    return [F.stack(ys) for ys in zip(*results, strict=True)]


@singledispatch
def rule(node: FunctionNode, call: Call) -> Any:
    return None


@rule.register(Identity | Cumsum | Cumprod | Recurrence | Inv | MatrixFunction)
@rule.register(Windows | OverlapAdd | Convolve)
def _last_axes(node: FunctionNode, call: Call) -> Any:
    return call.apply(call.all_whole())


@rule.register
def _reduction(node: Reduction, call: Call) -> Any:
    axes = tuple(i + 1 for i in axes_of(call.inputs[0], node.axis))
    return call.apply(call.all_whole(), axis=axes)


@rule.register
def _softmax_grad(node: SoftmaxGrad, call: Call) -> Any:
    rank = call.inputs[0].ndim
    return call.apply(call.all_whole(), axes=tuple(i % rank + 1 for i in node.axes))


@rule.register
def _along_one_axis(node: Concat | SplitAxis, call: Call) -> Any:
    return call.apply(call.all_whole(), axis=node.axis + 1)


@rule.register
def _transpose(node: Transpose, call: Call) -> Any:
    return call.apply(call.all_whole(), axes=(0, *(i + 1 for i in node.axes)))


@rule.register
def _pad(node: Pad, call: Call) -> Any:
    return call.apply(call.all_whole(), widths=[[0, 0], *node.widths])


@rule.register
def _reshape(node: Reshape, call: Call) -> Any:
    return call.like_outputs([call.given(0)])


@rule.register
def _broadcast_to(node: BroadcastTo, call: Call) -> Any:
    return [F.broadcast_to(call.given(0, len(node.shape)), (call.size, *node.shape))]


@rule.register
def _sum_to(node: SumTo, call: Call) -> Any:
    added = (1,) * (call.inputs[0].ndim - len(node.shape))
    return call.like_outputs([F.sum_to(call.given(0), (call.size, *added, *node.shape))])


def _as_more_rows(call: Call) -> Any:
    """Make one product of all the examples, which share the other factor."""
    *leading, inner = call.inputs[0].shape
    rows = F.reshape(call.given(0), (call.size * math.prod(leading), inner))
    return call.like_outputs(call.apply([rows, *map(call.given, range(1, len(call.inputs)))]))


@rule.register
def _matmul(node: MatMul, call: Call) -> Any:
    if call.shadows[1] is None and call.inputs[1].ndim == 2 and not node.transa:
        return _as_more_rows(call)
    return _stacks(node, call)


@rule.register(Solve)
def _stacks(node: FunctionNode, call: Call) -> Any:
    """For two stacks of matrices that broadcast against each other."""
    rank = call.outputs[0].ndim
    return call.apply([call.given(0, rank), call.given(1, rank)])


@rule.register
def _einsum(node: EinSum, call: Call) -> Any:
    letter = next(c for c in ascii_letters if c not in "".join(node.terms))
    terms = [t if x is None else letter + t for t, x in zip(node.terms, call.shadows, strict=True)]
    inputs = [*map(call.given, range(len(terms)))]
    return call.apply(inputs, terms=terms, output=letter + node.output)


@rule.register
def _linear(node: LinearFunction, call: Call) -> Any:
    if all(shadow is None for shadow in call.shadows[1:]):
        return _as_more_rows(call)
    return lambda x, W, *bias: sum(bias, F.matmul(x, W, transb=True))


@rule.register
def _prelu(node: PReLU, call: Call) -> Any:
    return lambda x, W: x * F.where(x < 0, F.reshape(W, node.slope_shape), 1)


@rule.register
def _prelu_grad(node: PReLUGrad, call: Call) -> Any:
    def gradients(x: Variable, W: Variable, gy: Variable) -> list[Variable]:
        negative, slopes = x < 0, F.reshape(W, node.slope_shape)
        return [
            F.reshape(F.sum_to(mask(gy, negative) * mask(x, negative), slopes.shape), W.shape)
            if index == 1
            else gy * F.where(negative, slopes, 1)
            for index in node.wanted
        ]

    return gradients


@rule.register
def _fused_rrelu(node: FusedRReLU, call: Call) -> Any:
    return call.apply([call.whole(0), call.given(1)])
