import numpy as np
import pytest

import minichain
import minichain.functions as F
from minichain import FunctionNode, InvalidType, Variable
from minichain.gradient_check import check_grad
from tests.core.nodes import Product, Returns, SinCos

X = np.array([0.5, -1.5])


def test_apply_records_the_graph():
    x, node = Variable(X), Product()
    (y,) = node.apply((x, X))
    assert y.creator is node
    assert node.label == "Product"
    assert node.inputs[0] is x.node
    assert [(n.shape, n.dtype, n.requires_grad) for n in node.inputs] == [
        ((2,), X.dtype, True),
        ((2,), X.dtype, False),
    ]
    assert not any(isinstance(n, Variable) for n in node.inputs)


def test_backward_is_asked_only_for_what_is_needed():
    a, b = Variable(X), Variable(2 * X)
    (y,) = Product().apply((a, b))
    assert minichain.grad([y], [b])[0].array.tolist() == X.tolist()
    assert y.creator.asked == (1,)
    F.sum(y).backward()
    assert y.creator.asked == (0, 1)
    (y,) = Product().apply((a, X))
    F.sum(y).backward()
    assert y.creator.asked == (0,)


def test_several_outputs_run_backward_once_with_none_for_the_unused():
    node = SinCos()
    sin, cos = node.apply((Variable(X),))
    F.sum(sin * cos).backward()
    F.sum(cos).backward()
    assert node.seen == [[True, True], [False, True]]


@pytest.mark.parametrize("kept", [0, 1])
def test_a_dropped_retained_output_stays_differentiable(kept):
    check_grad(lambda x: SinCos().apply((x,))[kept] * 2, X, order=4)


def test_applying_twice_is_an_error():
    node = Product()
    node.apply((X, X))
    with pytest.raises(RuntimeError, match="Product has already been applied"):
        node.apply((X, X))


@pytest.mark.parametrize(
    ("rule", "error", "says"),
    [
        (lambda gy: gy, TypeError, "must return a tuple"),
        (lambda gy: None, TypeError, "must return a tuple"),
        (lambda gy: (), ValueError, "0 gradients"),
        (lambda gy: (gy, gy), ValueError, "2 gradients"),
        (lambda gy: (gy.array,), TypeError, "ndarray"),
        (lambda gy: (F.reshape(gy, (2, 1)),), ValueError, r"\(2, 1\).*\(2,\)"),
        (lambda gy: (F.cast(gy, "f"),), ValueError, "float32.*float64"),
    ],
)
def test_what_backward_returns_is_checked(rule, error, says):
    x = Variable(X)
    with pytest.raises(error, match=f"Returns.backward.*{says}"):
        F.sum(x + Returns(rule).apply((x,))[0]).backward()
    assert x.grad is None
    assert minichain.config.enable_backprop


def test_check_type_forward_runs_first_and_its_error_shows_the_shapes():
    class Picky(FunctionNode):
        def check_type_forward(self, in_types):
            raise InvalidType(f"{in_types.size()} inputs, the first {in_types[0].ndim}-d")

    with pytest.raises(InvalidType, match=r"Picky.*\(2, 3, 4\).*\(2,\).*2 inputs, the first 3-d"):
        Picky().apply((np.ones((2, 3, 4)), X))


def test_missing_pieces_are_named():
    class Forgetful(Product):
        def forward(self, inputs):
            return (inputs[0] * inputs[1],)

    class ForwardOnly(FunctionNode):
        def forward(self, inputs):
            return inputs

    class NoTuple(FunctionNode):
        def forward(self, inputs):
            return inputs[0]

    with pytest.raises(RuntimeError, match="Forgetful.*retain_inputs"):
        F.sum(Forgetful().apply((Variable(X), X))[0]).backward()
    with pytest.raises(NotImplementedError, match="ForwardOnly defines no backward"):
        F.sum(ForwardOnly().apply((Variable(X),))[0]).backward()
    with pytest.raises(NotImplementedError, match="neither forward"):
        FunctionNode().apply((X,))
    with pytest.raises(TypeError, match="NoTuple.forward must return a tuple"):
        NoTuple().apply((X,))
    with pytest.raises(TypeError, match=r"apply\(\(x,\)\)"):
        Product().apply(Variable(X))


def test_a_numpy_scalar_result_becomes_an_array():
    (y,) = Product().apply((np.array(2.0), np.array(3.0)))
    assert type(y.array) is np.ndarray


def test_nodes_share_no_state_through_the_class():
    F.sum(SinCos().apply((Variable(X),))[0] * Product().apply((Variable(X), X))[0]).backward()
    assert not FunctionNode.retained_inputs
    assert not FunctionNode.retained_outputs
    assert not FunctionNode.outputs
