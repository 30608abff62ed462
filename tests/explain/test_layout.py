"""On random graphs, boxes stay apart and inside their column, and no edge crosses a box."""

import numpy as np
import pytest

import minichain
import minichain.functions as F
from minichain import explain
from minichain.explain.arrows import arrow
from minichain.explain.layout import Layout
from tests.explain.support import relu_twice, variable

UNARY = [F.sin, F.tanh, F.relu, F.sum, lambda a: F.split_axis(F.stack([a, a]), 2, 0)[1][0]]
BINARY = [lambda a, b: a + b, lambda a, b: a * b, lambda a, b: F.forget(lambda a: a * b, a)]


def random_drawings(seed):
    rng = np.random.default_rng(seed)
    x = variable([0.5, -1], "x")
    with explain.trace() as steps:
        values = [x, variable([2, 1], "w" * rng.integers(1, 30))]
        for _ in range(rng.integers(1, 7)):
            a, b = (values[i] for i in rng.integers(len(values), size=2))
            unary = rng.random() < 0.5
            values.append(rng.choice(UNARY)(a) if unary else rng.choice(BINARY)(a, b))
        roots = [F.sum(values[-1] * F.sin(x))]
        for _ in range(2):
            (gx,) = minichain.grad([roots[-1]], [x], enable_double_backprop=True)
            roots.append(F.sum(gx * gx) if seed % 2 else gx)
    return explain.draw(*roots, max_operations=5 + 10 * seed), steps.draw()


def points_along(path):
    line = np.array(arrow(*path).line)
    t = np.linspace(0, 1, 40)[:, None, None]
    a, b, c, d = line[0:-1:3], line[1::3], line[2::3], line[3::3]
    points = (1 - t) ** 3 * a + 3 * (1 - t) ** 2 * t * b + 3 * (1 - t) * t**2 * c + t**3 * d
    return points.reshape(-1, 1, 2)


@pytest.mark.sweep(2)
@pytest.mark.parametrize("seed", range(20))
def test_nothing_overlaps(seed):
    for drawing in random_drawings(seed):
        layout = Layout(drawing._diagram)
        areas = np.array(list(layout.boxes.values()))
        low, high = areas[:, :2], areas[:, :2] + areas[:, 2:]
        overlaps = ((low[:, None] < high) & (low < high[:, None])).all(axis=-1)
        assert overlaps.sum() == len(areas)  # each with itself alone
        for box, area in layout.boxes.items():
            column = layout.columns[box.order]
            assert abs(area.x - column.x) + area.width / 2 < column.width / 2
            assert abs(area.y - column.y) + area.height / 2 < column.height / 2

        assert len(layout.paths) == len(drawing._diagram.edges)
        for edge, path in layout.paths:
            points = points_along(path)
            assert not ((low + 0.1 < points) & (points < high - 0.1)).all(axis=-1).any()
            for box, (x, y) in (edge.source, path.points[0]), (edge.target, path.points[-1]):
                area = layout.boxes[box]
                outside = abs(x - area.x) - area.width / 2, abs(y - area.y) - area.height / 2
                assert max(outside) == pytest.approx(0, abs=1e-6)  # on its border


def test_a_gradient_node_is_level_with_its_operation_and_runs_the_other_way():
    layout = Layout(explain.draw(*relu_twice())._diagram)
    y = {box.title: area.y for box, area in layout.boxes.items()}
    assert y["x"] == y["gx"] < y["ReLU"] == y["ReLUGrad2"] == y["Heaviside"] < y["y"] == y["gy"]


def test_a_longer_chain_is_no_wider():
    widths = []
    for length in 40, 120:  # both are long enough for x's gradient to be added up in subtotals
        x = y = variable(np.ones(9))
        for _ in range(length):
            y = F.tanh(y) * x
        (gx,) = minichain.grad([y], [x], enable_double_backprop=True)
        widths.append(Layout(explain.draw(y, gx, max_operations=999)._diagram).width)
    assert widths[1] < 1.1 * widths[0]
