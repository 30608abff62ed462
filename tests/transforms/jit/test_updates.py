"""A whole training step under jit, the optimizer's update and its hooks included."""

import copy
import warnings

import numpy as np
import pytest

import minichain
import minichain.functions as F
import minichain.links as L
from minichain import optimizers
from minichain.optimizer_hooks import GradientClipping, WeightDecay
from minichain.optimizers import fused_update
from tests.native.support import needs_compiler, retreats
from tests.transforms.support import falls_back, recordings

both = pytest.mark.parametrize("fuse", [False, pytest.param(True, marks=needs_compiler)])
OPTIMIZERS = {
    "SGD": optimizers.SGD,
    "MomentumSGD": optimizers.MomentumSGD,
    "AdaGrad": optimizers.AdaGrad,
    "RMSprop": optimizers.RMSprop,
    "eps inside": lambda: optimizers.RMSprop(eps_inside_sqrt=True),
    "RMSpropGraves": optimizers.RMSpropGraves,
    "Adam": optimizers.Adam,
    "AdamW": lambda: optimizers.AdamW(eta=0.5, weight_decay_rate=0.1),
    "AMSBound": lambda: optimizers.Adam(amsgrad=True, adabound=True),
}


class Model(minichain.Chain):
    """It has attributes with an optimizer's names, and uses getattr."""

    def __init__(self):
        super().__init__()
        self.eps, self.t, self.activation = 0.5, 2, "tanh"
        with self.init_scope():
            self.first, self.last, self.unused = L.Linear(None, 5), L.Linear(5, 3), L.Linear(1, 1)

    def forward(self, x):
        return self.last(getattr(F, self.activation)(self.first(x) * self.eps + self.t))


def train(wrap, make, between=lambda optimizer, n: None, hooks=(), steps=12):
    """Return all that training has changed, and how many calls were recorded."""
    minichain.seed(0)
    model = Model()
    optimizer = make().setup(model)
    for hook in copy.deepcopy(hooks):
        optimizer.add_hook(hook)

    @wrap
    def step(x, t):
        loss = F.softmax_cross_entropy(model(x), t)
        model.cleargrads()
        loss.backward()
        optimizer.update()
        return loss

    losses = []
    with recordings() as runs:
        for n in range(steps):
            between(optimizer, n)
            losses.append(step(np.random.randn(6, 4).astype("f"), np.arange(6) % 3).item())
    assert getattr(step, "fallback_reason", None) is None
    found = [losses, [optimizer.t]]
    for param in model.params():
        rule = param.update_rule
        found += [param.array, param.grad, [rule.t], *rule.state.values()]
    return found, len(runs)


def check(fuse, *arguments, **options):
    expected, _ = train(lambda f: f, *arguments, **options)
    with retreats() as again:
        found, recorded = train(lambda f: minichain.jit(f, fuse=fuse), *arguments, **options)
    for a, b in zip(found, expected, strict=True):
        np.testing.assert_allclose(a, b, 1e-4 * fuse, 1e-6 * fuse, strict=True)
    assert recorded == 3  # the lazy link's first call, and then twice
    return again


def schedule(optimizer, n):
    setattr(optimizer, "alpha" if isinstance(optimizer, optimizers.Adam) else "lr", 0.1 / (n + 1))


@both
@pytest.mark.parametrize("name", OPTIMIZERS)
def test_each_optimizer_with_a_changing_rate(name, fuse):
    fused_update._built.cache_clear()
    assert check(fuse, OPTIMIZERS[name], schedule) == []
    assert fused_update._built.cache_info().misses == fuse


class Halving:
    name, call_for_each_param = "Halving", True

    def __call__(self, rule, param):
        param.grad[...] *= 0.5 + 0.01 * rule.t


@both
@pytest.mark.parametrize("hooks", [[], [Halving()]], ids=["ours", "with a user's"])
def test_hooks(hooks, fuse):
    def between(optimizer, n):
        optimizer._hooks["WeightDecay"][0].rate = 0.01 * n

    hooks = [WeightDecay(0.1), *hooks, GradientClipping(0.4)]
    assert check(fuse, optimizers.MomentumSGD, between, hooks) == []


@both
def test_freezing_own_settings_and_new_hooks_between_calls(fuse):
    def between(optimizer, n):
        model = optimizer.target
        model.last.disable_update() if n in (4, 5) else model.last.enable_update()
        if n == 6:
            model.first.b.update_rule.hyperparam.alpha = 0.5
        if n == 8:
            optimizer.add_hook(WeightDecay(0.3))
        if n == 10:
            model.last.W.update_rule.add_hook(Halving())

    check(fuse, optimizers.Adam, between)


@both
@pytest.mark.parametrize("name", ["Adam", "AdaGrad"])
def test_a_square_beyond_float32_widens_the_state(name, fuse):
    def run(wrap):
        model = L.Linear(2, 1, nobias=True, initialW=1)
        optimizer = OPTIMIZERS[name]().setup(model)
        step = wrap(lambda x: optimizer.update(lambda: F.sum(model(x))))
        for size in 1, 1, 1, 1, 1e25, 1, 1:
            step(np.float32([[size, 1]]))
        return model.W.array, *model.W.update_rule.state.values()

    for a, b in zip(run(lambda f: minichain.jit(f, fuse=fuse)), run(lambda f: f), strict=True):
        np.testing.assert_array_equal(a, b, strict=True)
    assert b.dtype == np.float64


@both
def test_two_optimizers_with_freezing_inside_the_step(fuse):
    def run(wrap):
        a, b = (L.Linear(1, 1, initialW=w) for w in (2, 3))
        first, second = optimizers.SGD().setup(minichain.ChainList(a, b)), optimizers.SGD().setup(b)

        @wrap
        def step(x):
            one, other = F.sum(b(a(x)) ** 2), F.sum(b(x))
            b.disable_update()
            first.update(lambda: one)
            b.enable_update()
            second.update(lambda: other)

        for _ in range(6):
            step(np.ones((1, 1), "f"))
        assert getattr(step, "fallback_reason", None) is None
        return a.W.item(), b.W.item()

    assert run(lambda f: minichain.jit(f, fuse=fuse)) == pytest.approx(run(lambda f: f), 1e-6)


def line_and_optimizer():
    model = L.Linear(1, 1, nobias=True, initialW=1)
    return model, optimizers.SGD(1).setup(model), np.ones((1, 1), "f")


def test_a_step_that_reads_the_rate_follows_it():
    model, optimizer, x = line_and_optimizer()
    step = minichain.jit(lambda: optimizer.update(lambda: F.sum(model(x)) * optimizer.lr))
    for optimizer.lr in 1, 1, 1, 1, 2, 2, 2, 1:
        step()
    assert model.W.item() == 1 - 5 - 3 * 4 and step.fallback_reason is None


@pytest.mark.parametrize(
    ("inside", "reason", "weight"),
    [
        (lambda optimizer: 1 + (optimizer.t > 2), "changes `SGD.t`", -6),
        (lambda optimizer: setattr(optimizer, "lr", 2) or 1, "an optimizer's settings", -9),
        (lambda optimizer: optimizer.new_epoch() or 1, "changes `SGD.epoch`", -4),
        (
            lambda optimizer: optimizer.add_hook(print) or optimizer.remove_hook("print") or 1,
            "an optimizer's hooks",
            -4,
        ),
    ],
)
def test_a_step_that_does_more_with_its_optimizer_runs_eagerly(inside, reason, weight):
    model, optimizer, x = line_and_optimizer()

    def step():
        optimizer.update(lambda: F.sum(model(x)) * inside(optimizer))

    falls_back(step, reason, *[[]] * 5)
    assert model.W.item() == weight


def test_a_hook_sees_what_the_step_has_stored():
    model, x, seen = L.Classifier(L.Linear(1, 2)), np.ones((1, 1), "f"), []
    optimizer = optimizers.SGD(1).setup(model)
    optimizer.add_hook(lambda optimizer: seen.append(optimizer.target.loss.item()))
    step = minichain.jit(lambda: optimizer.update(model, x, np.zeros(1, int)) or model.loss)
    assert [step().item() for _ in range(6)] == seen and step.fallback_reason is None


@both
def test_a_bad_label_changes_nothing(fuse):
    model, x = L.Linear(1, 2), np.ones((1, 1), "f")
    optimizer = optimizers.Adam().setup(model)
    step = minichain.jit(
        lambda t: optimizer.update(lambda: F.softmax_cross_entropy(model(x), t)), fuse=fuse
    )
    for _ in range(4):
        step(np.array([1]))
    before = model.W.array.tolist()
    with pytest.raises(minichain.InvalidType, match="got 2"):
        step(np.array([2]))
    assert (optimizer.t, model.W.array.tolist()) == (4, before)


def test_vmap_updates_once_for_each_example():
    model, optimizer, _ = line_and_optimizer()

    def step(x):
        optimizer.update()
        return x

    model.W.grad = np.ones((1, 1), "f")
    (batched := minichain.vmap(step))(np.ones(3))
    assert model.W.item() == -2 and "updates an optimizer" in batched.fallback_reason


@needs_compiler
def test_a_large_model_is_updated_a_few_parameters_at_a_time(monkeypatch):
    monkeypatch.setattr(fused_update, "_BYTES_AT_ONCE", 100)
    fused_update._built.cache_clear()
    check(True, optimizers.Adam, hooks=[GradientClipping(0.4)])
    assert fused_update._built.cache_info().misses > 1


def in_both_modes(make, calls=8):
    """Return the compiled step, once its results and its weight have been eager mode's."""
    found = []
    for wrap in lambda f: f, minichain.jit:
        minichain.seed(0)
        model, optimizer, x = line_and_optimizer()
        step, between = make(lambda: optimizer.update(lambda: F.sum(model(x))), optimizer)  # noqa: B023
        step = wrap(step)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "jit runs this function eagerly")
            results = [between(n) or step(x).item() for n in range(calls)]
        found.append([*results, model.W.item()])
    assert found[0] == found[1]
    return step


def test_a_hooks_setting_that_holds_only_during_the_update():
    def make(update, optimizer):
        optimizer.add_hook(decay := WeightDecay(0))

        def step(x):
            decay.rate = 0.5
            update()
            decay.rate = 0
            return x

        return step, lambda n: None

    assert "an optimizer's hooks" in in_both_modes(make).fallback_reason


@pytest.mark.parametrize("added_at", [0, 4])
def test_a_users_hook_that_changes_what_the_step_reads_later(added_at):
    def make(update, optimizer):
        state = {"k": 1.0}

        def between(n):
            if n == added_at:
                optimizer.add_hook(lambda o: state.update(k=2.0) if o.t == 7 else None)

        return lambda x: update() or x * state["k"], between

    assert "computes more after an update" in in_both_modes(make).fallback_reason


def test_a_users_hook_that_reads_a_switch():
    def make(update, optimizer):
        def hook(optimizer):
            optimizer.target.W.grad *= 1 + minichain.config.train

        def step(x):
            with minichain.using_config("train", False):
                return update() or x

        optimizer.add_hook(hook)
        return step, lambda n: None

    assert "changes a setting" in in_both_modes(make).fallback_reason


def test_noisy_gradients_and_zerograds_compile():
    def make(update, optimizer):
        def noise(optimizer):
            optimizer.target.W.grad += np.float32(np.random.randn())

        def step(x):
            model.zerograds()
            F.sum(F.dropout(model(x))).backward()
            return optimizer.update() or x

        model = optimizer.target
        optimizer.add_hook(noise)
        return step, lambda n: None

    assert in_both_modes(make).fallback_reason is None


@both
def test_a_rate_for_each_element(fuse):
    def between(optimizer, n):
        optimizer.target.last.b.update_rule.hyperparam.lr = np.float32([0.1, 0.2, n / 10])

    check(fuse, optimizers.SGD, between)
