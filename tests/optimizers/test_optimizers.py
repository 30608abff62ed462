import copy

import numpy as np
import pytest

import minichain
from minichain import Chain, Link, Parameter, optimizers
from minichain import functions as F
from minichain import links as L

ALL = [getattr(optimizers, name) for name in optimizers.__all__]


def scalar(value, dtype=np.float64):
    link = Link()
    link.add_param("w", (), dtype, value)
    return link


@pytest.mark.parametrize(
    ("optimizer", "expected"),
    [
        (optimizers.SGD(0.1), 10 - 0.6),
        (optimizers.MomentumSGD(0.1, 0.5), 10 - 0.3 - 0.45),
        (optimizers.RMSprop(0.1, 0.75, eps=0), 10 - 0.1 / 0.25**0.5 - 0.1 / 0.4375**0.5),
        (optimizers.RMSprop(1, 0, eps=7, eps_inside_sqrt=True), 10 - 2 * 3 / 4),
        (optimizers.Adam(0.1, eps=0), 10 - 0.2),
        (optimizers.AdamW(1, eps=0, eta=0.5, weight_decay_rate=0.2), (10 * 0.9 - 0.5) * 0.9 - 0.5),
    ],
)
def test_two_steps_on_a_slope_of_three(optimizer, expected):
    link = scalar(10)
    optimizer.setup(link)
    for _ in range(2):
        optimizer.update(lambda: 3 * link.w)
    assert link.w.item() == pytest.approx(expected, rel=1e-12)


def test_a_parameter_under_two_names_takes_one_step():
    link = Link()
    with link.init_scope():
        link.a = link.b = Parameter(np.array(10.0))
    optimizers.SGD(lr=1).setup(link).update(lambda: link.a + 2 * link.b)
    assert link.a.item() == 7


@pytest.mark.parametrize("make", ALL)
def test_a_step_leaves_an_existing_graph_right(make):
    link = scalar(3)
    y = link.w * link.w
    make(0.5).setup(link).update(lambda: link.w * 1)
    assert link.w.item() != 3
    assert minichain.grad([y], [link.w])[0].item() == 6


@pytest.mark.parametrize("make", ALL)
@pytest.mark.parametrize("dtype", [np.float16, np.float32])
@pytest.mark.parametrize("slope", [0, 1e-4, 1])
def test_dtype_stays_and_tiny_gradients_do_not_explode(make, dtype, slope):
    link = scalar(1, dtype)
    make(np.float64(0.01)).setup(link).update(lambda: slope * link.w)
    assert type(link.w.array) is np.ndarray and link.w.dtype == dtype
    assert 0.89 < link.w.item() <= 1


def test_settings_for_one_parameter_and_for_all():
    model = Chain(a=scalar(0), b=scalar(0))
    optimizer = optimizers.SGD(1).setup(model)
    model.a.w.update_rule.hyperparam.lr = 5
    optimizer.lr = 2
    optimizer.update(lambda: model.a.w + model.b.w)
    assert (model.a.w.item(), model.b.w.item()) == (-5, -2)


@pytest.mark.parametrize("before_setup", [True, False])
def test_freezing(before_setup):
    link, optimizer = scalar(1), optimizers.SGD(1)
    steps = [link.disable_update, lambda: optimizer.setup(link)]
    for step in steps if before_setup else reversed(steps):
        step()
    optimizer.update(lambda: link.w * 1)
    assert link.w.item() == 1 and not link.update_enabled
    link.enable_update()
    optimizer.update(lambda: link.w * 1)
    assert link.w.item() == 0


def test_two_optimizers_on_one_link_keep_their_own_rules():
    link = scalar(0)
    momentum, plain = optimizers.MomentumSGD(1, 0.5).setup(link), optimizers.SGD(100).setup(link)
    for optimizer in momentum, plain, momentum:
        optimizer.update(lambda: link.w * 1)
    assert link.w.item() == -1 - 100 - 1.5


def test_links_added_after_setup_are_trained():
    model = Chain(a=scalar(0))
    optimizer = optimizers.SGD(1).setup(model)
    model.add_link("b", scalar(0))
    optimizer.update(lambda: model.b.w * 1)
    assert model.b.w.item() == -1


def test_a_deep_copy_goes_on_like_the_original():
    optimizer = optimizers.Adam().setup(scalar(1))
    optimizer.update(lambda: optimizer.target.w**2)
    twin = copy.deepcopy(optimizer)
    for each in optimizer, twin:
        each.update(lambda link: link.w**2, each.target)
    assert twin.target.w.item() == optimizer.target.w.item()


def test_hooks_run_in_order_around_the_step():
    link, seen = scalar(1), []
    optimizer = optimizers.SGD(1).setup(link)
    optimizer.add_hook(lambda _: seen.append(("post", link.w.item())), "after", "post")
    optimizer.add_hook(lambda _: seen.append(("pre", link.w.item())), "before")
    link.w.update_rule.add_hook(lambda rule, w: seen.append(("rule", rule.t)))
    optimizer.update(lambda: link.w * 1)
    assert seen == [("pre", 1), ("rule", 1), ("post", 0)]
    with pytest.raises(KeyError, match="already"):
        optimizer.add_hook(print, "before")


def test_mistakes_are_explained():
    with pytest.raises(RuntimeError, match="setup"):
        optimizers.SGD().update()
    with pytest.raises(AttributeError, match="alpha"):
        optimizers.Adam().lr = 0.1
    ready = optimizers.AdamW().setup(slope := L.PReLU())
    for settings in ready, ready.hyperparam, slope.W.update_rule.hyperparam:
        with pytest.raises(AttributeError, match="'weight_decay', only .*weight_decay_rate"):
            settings.weight_decay = 0.1
    with pytest.raises(TypeError, match="no lossfun"):
        ready.update(alpha=0.1)
    with pytest.raises(ValueError, match="timing"):
        ready.call_hooks("before")
    model = Chain()
    model.layer = L.Linear(1, 1)
    with pytest.raises(ValueError, match="layer holds .* inside `with self.init_scope"):
        optimizers.SGD().setup(model)
    optimizer = optimizers.SGD().setup(model.layer)
    with pytest.raises(TypeError, match="takes a function"):
        optimizer.update(F.sum(model.layer.W))
    model.layer.W = model.layer.W * 2
    with pytest.raises(TypeError, match="/W was replaced by a plain Variable"):
        optimizer.update()


def test_freezing_holds_for_every_optimizer_of_a_parameter():
    link = scalar(10.0)
    first, second = optimizers.SGD(1).setup(link), optimizers.SGD(1).setup(link)
    link.disable_update()
    for optimizer in first, second, first:
        optimizer.update(lambda: link.w * 1)
    assert link.w.item() == 10
    link.enable_update()
    for optimizer in second, first:
        optimizer.update(lambda: link.w * 1)
    assert link.w.item() == 8


def test_ada_grads_sum_may_outgrow_float32():
    link = scalar(0, np.float32)
    optimizer = optimizers.AdaGrad(1).setup(link)
    for _ in range(4):
        optimizer.update(lambda: 1.5e19 * link.w)
    assert link.w.item() == pytest.approx(-sum(n**-0.5 for n in (1, 2, 3, 4)))


def test_graves_variance_of_a_steady_gradient_is_not_negative():
    link = Link(w=50)
    link.w.array = np.zeros(50, np.float32)
    optimizer = optimizers.RMSpropGraves(alpha=0.3).setup(link)
    for _ in range(30):
        optimizer.update(lambda: F.sum(link.w * np.linspace(100, 900, 50)))
    assert (link.w.array < 0).all()
