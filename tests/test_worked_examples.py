"""Small whole uses of the library, each with a result that can be worked out by hand."""

import numpy as np
import pytest

import minichain
import minichain.functions as F
import minichain.links as L
from minichain import Variable, explain
from minichain.curvature import Hessian
from minichain.serializers import load_npz, save_npz


def lines(printed):
    return [" ".join(line.split()) for line in str(printed).splitlines()]


def test_the_jacobian_of_a_hessian_holds_third_derivatives():
    def rosenbrock(p):
        return (1 - p[0]) ** 2 + 100 * (p[1] - p[0] ** 2) ** 2

    third = minichain.jacobian(lambda p: minichain.hessian(rosenbrock, p), np.ones(2))
    assert third.array[0, 0].tolist() == [2400, -400]


def test_cross_entropy_has_a_gradient_where_the_probability_rounds_to_1():
    x = Variable(np.array([[18, 0]], np.float32))
    (gx,) = minichain.grad([F.softmax_cross_entropy(x, np.array([0]))], [x])
    assert gx.array[0, 0] == pytest.approx(-np.exp(-18), rel=1e-5, abs=0)


def test_argmax_indexes_variables_and_python_sequences():
    x = Variable(np.array([4.0, 1.0, 2.0]))
    assert (x[np.argmax(x)].item(), "abc"[np.argmax(x)]) == (4, "a")


def test_missing_data_leaves_the_gradient_finite():
    data = np.array([1.0, np.nan, 2.0])
    assert minichain.vjp(lambda w: np.nansum(w * data), 2.0).item() == 3


def test_a_matrix_that_only_rounding_makes_invertible_is_refused():
    with pytest.raises(np.linalg.LinAlgError, match="singular to float64 precision"):
        F.solve(np.array([[0.1, 0.2, 0.3], [0.4, 0.5, 0.6], [0.7, 0.8, 0.9]]), np.ones(3))


def test_least_squares_with_a_column_that_is_the_sum_of_the_others():
    groups = np.array([[1.0, 1, 0], [1, 1, 0], [1, 0, 1], [1, 0, 1]])
    solution, _, rank, _ = np.linalg.lstsq(groups, Variable(np.array([1.0, 2, 4, 5])))
    assert int(rank) == 2
    np.testing.assert_allclose(solution.array, [2, -0.5, 2.5])


def test_polar_has_a_gradient_at_a_rotation():
    gradient = minichain.vjp(lambda a: F.polar(a).U[1, 0], np.array([[0.6, -0.8], [0.8, 0.6]]))
    np.testing.assert_allclose(gradient.array, [[-0.24, -0.18], [0.18, -0.24]])


def test_attention_to_a_nan_reaches_only_the_queries_that_see_it():
    q, v = np.ones((3, 4)), np.array([[1.0], [3.0], [np.nan]])
    masked = F.attention(q, q, v, mask=np.array([True, True, False]))
    np.testing.assert_allclose(masked.array[:, 0], [2, 2, 2])
    np.testing.assert_allclose(F.attention(q, q, v, causal=True).array[:, 0], [1, 2, np.nan])


def test_attention_over_padded_sequences_in_another_dtype():
    layer = L.MultiHeadAttention(16, n_heads=4).astype(np.float64)
    x, memory = np.ones((2, 5, 16), np.float32), np.ones((2, 7, 16), np.float32)
    is_real = np.arange(7) < np.array([[7], [4]])
    y = layer(x, memory, mask=is_real[:, None])
    assert (y.shape, y.dtype) == ((2, 5, 16), np.float64)


def test_one_layer_loads_from_the_file_of_a_whole_model(tmp_path):
    model, layer = minichain.Chain(hidden=L.Linear(4, 3), out=L.Linear(3, 2)), L.Linear(2)
    save_npz(tmp_path / "model.npz", model)
    load_npz(tmp_path / "model.npz", layer, path="out/")
    assert np.array_equal(layer.W.array, model.out.W.array)


def test_vmap_over_columns_with_a_shared_argument():
    by_column = minichain.vmap(lambda x, w: F.sum(x * w), in_axes=(1, None))
    assert by_column(np.eye(2), np.array([3.0, 4.0])).array.tolist() == [3, 4]


def test_the_tall_jacobian_of_a_curve():
    s = np.linspace(0, 1, 5000)
    J = minichain.jacobian(lambda p: p[0] * F.exp(-p[1] * s), np.array([2.0, 0.5]))
    np.testing.assert_allclose(J.array.T, [np.exp(-s / 2), -2 * s * np.exp(-s / 2)])


def test_a_branch_on_a_value_makes_jit_eager():
    f = minichain.jit(lambda x: x * 2 if F.sum(x) > 0 else x * 3)
    with pytest.warns(Warning, match="reads the value of a Variable, or branches on it"):
        assert (f(np.array(1.0)).item(), f(np.array(-1.0)).item()) == (2, -3)


def test_the_listing_of_a_fused_program():
    slope = minichain.jit(lambda x: minichain.grad([F.sum(F.sin(x) * F.sin(x))], [x])[0])
    slope(Variable(np.array([0.5, 1.0])))
    assert lines(slope.program(fuse=True))[2:] == [
        "t0 = Fused(v0, c0) # float64 (2,); free v0",
        "| float64 in0, float64 in1 -> float64 out0",
        "| double r0 = sin(in0);",
        "| double r1 = in1 * r0;",
        "| double r2 = cos(in0);",
        "| double r3 = r1 * r2;",
        "| double r4 = r3 + r3;",
        "| out0 = r4;",
        "NoNans(t0) # a check",
        "return t0",
    ]


def test_a_hessian_product_replays_only_what_depends_on_the_vector():
    x = Variable(np.array([1.0, 2.0]))
    H = Hessian(lambda: F.sum(F.sin(x)), [x])
    np.testing.assert_allclose(H @ np.ones(2), -np.sin(x.array))
    steps = [line.split(" #")[0] for line in lines(H.program()) if " = " in line]
    assert steps == ["t0 = Mul(v0, c0)", "t1 = Mul(t0, c1)"]


def test_a_drawing_as_text():
    x, gy = Variable(np.array([-1.0, 2.0]), name="x"), Variable(np.array([3.0, 4.0]), name="gy")
    y = F.relu(x)
    (gx,) = minichain.grad([y], [x], [gy], enable_double_backprop=True)
    y.name, gx.name = "y", "gx"
    assert lines(explain.draw(y, gx))[1:] == [
        "forward x [-1, 2] float64 (2,)",
        "forward y ReLU(x) [0, 2] float64 (2,); retained by ReLU, ReLUGrad2",
        "first backward gy [3, 4] float64 (2,)",
        "first backward gx ReLUGrad2(y.array, gy) [0, 4] float64 (2,); for ReLU",
    ]


def test_an_array_that_two_operations_retain_counts_once():
    x = Variable(np.zeros((100, 100)))
    assert lines(explain.retained_bytes(F.sum(F.exp(F.relu(x) * x))))[1:] == [
        "Mul 1 160,000",
        "ReLU 1 80,000",
        "Exp 1 80,000",
        "Sum 1 0",
        "whole graph 4 240,000",
    ]


def test_computing_on_with_an_overwritten_result_names_the_line():
    y = F.exp(Variable(np.ones(3)))
    y.array[0] = 0
    with pytest.raises(RuntimeError, match=r"was taken at .*, line \d+ and written into"):
        F.sum(y)


def test_a_node_that_defines_forward_cpu():
    class Cube(minichain.FunctionNode):
        def forward_cpu(self, inputs):
            self.retain_inputs((0,))
            return (inputs[0] ** 3,)

        def backward(self, indexes, grad_outputs):
            (x,) = self.get_retained_inputs()
            return (3 * x**2 * grad_outputs[0],)

    assert minichain.hessian(lambda x: Cube().apply((x,))[0], 2.0).item() == 12
