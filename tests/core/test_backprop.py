import numpy as np
import pytest

import minichain
import minichain.functions as F
from minichain import Variable, as_variable, grad
from tests.core.nodes import Product, Returns

pytestmark = pytest.mark.usefixtures("replays_at_once")


def scalar(value):
    return Variable(np.array(float(value)))


def test_backward_adds_to_leaves_until_cleared():
    x = scalar(3)
    y = x * x
    y.backward()
    y.backward()
    assert x.grad == 12
    x.cleargrad()
    y.backward()
    assert x.grad == 6


def test_retain_grad_keeps_intermediates_without_counting_them_twice():
    x = scalar(3)
    h = x * 2
    y = h * h
    y.backward()
    assert h.grad is None
    y.backward(retain_grad=True)
    y.backward(retain_grad=True)
    assert (h.grad, x.grad) == (12, 72)


def test_a_seed_starts_a_non_scalar():
    x = Variable(np.ones(3))
    y = x * 2
    with pytest.raises(ValueError, match=r"shape \(3,\)"):
        y.backward()
    y.grad = np.array([1.0, 2.0, 3.0])
    y.backward()
    assert x.grad.tolist() == [2, 4, 6]


def test_a_node_waits_for_all_of_its_users():
    x = y = scalar(1)
    for _ in range(60):  # 2**60 paths
        y = y + y
    y.backward()
    assert x.grad == 2.0**60


def test_grad_var_can_be_differentiated_again_and_again():
    x = scalar(2)
    y, found = x**4, []
    for _ in range(4):
        x.cleargrad()
        y.backward(enable_double_backprop=True)
        y = x.grad_var
        found.append(y.item())
    assert found == [32, 48, 48, 24]


def test_accumulated_gradients_stay_differentiable():
    x = scalar(2)
    (x**3).backward(enable_double_backprop=True)
    (x**2).backward(enable_double_backprop=True)
    assert grad([x.grad_var], [x])[0].item() == 14


def test_grad_leaves_grad_alone_unless_asked():
    x, unused = scalar(3), scalar(1)
    h = x * 2
    gx, none = grad([h * h], [x, unused])
    assert (gx.item(), none, x.grad, h.grad) == (24, None, None, None)
    grad([h * h], [x], set_grad=True, retain_grad=True)
    assert (x.grad, h.grad) == (24, 12)
    assert grad([h], [x], grad_inputs=[scalar(10)])[0].item() == 12


def test_grad_of_intermediates_repeats_and_the_output_itself():
    x = scalar(3)
    h = x * 2
    y = h * x
    assert [g.item() for g in grad([y], [h, x, h, y])] == [3, 12, 3, 1]
    assert [g.item() for g in grad([y, h], [h, x])] == [4, 14]


def test_grad_is_differentiable_in_its_seed():
    x, gy = scalar(3), scalar(5)
    (gx,) = grad([x * x], [x], [gy], enable_double_backprop=True)
    assert grad([gx], [gy])[0].item() == 6


def test_grad_skips_branches_that_reach_no_input():
    x, w = scalar(3), scalar(2)
    (never,) = Returns(lambda gy: pytest.fail("this branch leads only to w")).apply((w,))
    (y,) = Product().apply((x, never))
    assert grad([y], [x])[0].item() == 2
    assert y.creator.asked == (0,)


@pytest.mark.parametrize("record", [False, True])
def test_each_gradient_is_its_own_writable_array(record):
    a, b = Variable(np.ones(2)), Variable(np.ones(2))
    h = a + b
    F.sum(h).backward(retain_grad=True, enable_double_backprop=record)
    seed = np.ones(2)
    returned = grad([h], [a, b, a], [seed], enable_double_backprop=record)
    arrays = [a.grad, b.grad, h.grad, seed, *[g.array for g in returned]]
    for array in arrays:
        array *= 2
    assert np.array(arrays).tolist() == [[2, 2]] * 7


def test_rebinding_an_array_leaves_an_old_graph_as_it_was():
    x = scalar(3)
    h = F.exp(x - 3)
    y = x**3 + h
    x.array, h.array = np.array(100.0), np.array(100.0)
    (gx,) = grad([y], [x], enable_double_backprop=True)
    assert (gx.item(), grad([gx], [x])[0].item()) == (28, 19)


def test_a_gradient_made_without_the_flag_cannot_be_differentiated():
    x = scalar(3)
    (gx,) = grad([x**3], [x])
    with pytest.raises(RuntimeError, match="enable_double_backprop"):
        grad([gx], [x])
    with pytest.raises(RuntimeError, match="enable_double_backprop"):
        (gx * gx).backward()
    with pytest.raises(RuntimeError, match=r"(?s)enable_double_backprop.*unchain"):
        (x + gx * gx).backward()
    assert grad([x * gx.array], [x])[0].item() == 27


def test_unchain_backward_cuts_the_past():
    x = scalar(3)
    early = x * 2
    h = early * 5
    y = h * x
    h.unchain_backward()
    y.backward()
    assert (h.creator, early.creator) == (None, None)
    assert (x.grad, h.grad) == (30, 3)


def test_constants_get_no_gradient():
    x, c = scalar(3), as_variable(np.array(2.0))
    (x * c).backward()
    assert (x.grad, c.grad) == (2, None)
    with pytest.raises(ValueError, match="constant"):
        grad([x * c], [c])


def test_bad_calls_are_explained():
    x, n = Variable(np.ones(3)), Variable(np.array(3, np.int32), name="n")
    with pytest.raises(TypeError, match=r"grad\(\[y\], \[x\]\)"):
        grad(x, [x])
    with pytest.raises(ValueError, match="length 1"):
        grad([x], [x], [None, None])
    with pytest.raises(ValueError, match=r"\(3, 1\).*\(3,\)"):
        grad([x], [x], [np.ones((3, 1))])
    with pytest.raises(TypeError, match="n is int32"):
        grad([x], [n])
    with pytest.raises(TypeError, match="int32"):
        (n * n).backward()


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("record", [False, True])
@pytest.mark.parametrize(("dtype", "weight"), [("e", 1), ("e", 0.7), ("f", 0.7), ("d", 0.7)])
def test_a_value_used_thousands_of_times_gets_an_accurate_sum(dtype, weight, record, compiled):
    def f(x):
        total = F.sum(F.stack([x * 1] * 1500 + [x] * 1500) * weight)
        return grad([total], [x], enable_double_backprop=record)[0]

    f = minichain.jit(f) if compiled else f
    expected = 3000 * float(np.array(weight, dtype))
    for _ in range(2):
        found = f(Variable(np.ones((), dtype))).item()
        assert found == pytest.approx(expected, rel=4 * float(np.finfo(dtype).eps) * (weight != 1))
