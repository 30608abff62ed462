"""After many calls the guards are generated code. It must say no to whatever they would."""

import gc
import weakref
from types import SimpleNamespace

import numpy as np
import pytest

import minichain
import minichain.functions as F
from minichain import Variable, grad


class Setting:
    """A function, a call of it, and all that it reads."""

    factor = 2

    def __init__(self):
        self.w, self.x = Variable(np.ones(2)), np.ones(2)
        self.options = SimpleNamespace(sizes=[1, 2], table={"a": 1}, long=[*range(40)])
        self.options.array = np.ones(2)
        self.arguments = [self.x, {"v": Variable(np.ones(2)), "n": 3}, np.ones(2)]
        options, scale = self.options, 1.0

        def f(x, rest, other, shift=0):
            total = sum(options.sizes) + sum(options.table.values()) + sum(options.long)
            number = total * scale * Setting.factor * getattr(options, "new", 1) + shift
            y = F.sum(held[0] * x * rest["v"] * options.array * rest["n"] + other) * number
            return y, *grad([y], [held[0]])

        held = self.held = [self.w]
        self.f, self.cell = f, f.__closure__[f.__code__.co_freevars.index("scale")]


CHANGES = {
    "a shape": lambda s: s.arguments.__setitem__(0, np.ones((3, 2))),
    "a dtype": lambda s: s.arguments.__setitem__(0, np.ones(2, "f")),
    "an array for a Variable": lambda s: s.arguments[1].update(v=np.ones(2)),
    "a constant": lambda s: s.arguments[1].update(v=Variable(np.ones(2), requires_grad=False)),
    "a name": lambda s: s.arguments[1].update(v=Variable(np.ones(2), name="v")),
    "a gradient": lambda s: s.arguments[1].update(v=grad([s.w * s.w], [s.w])[0]),
    "a computed value": lambda s: s.arguments[1].update(v=s.w * 3),
    "a number": lambda s: s.arguments[1].update(n=4),
    "a number's type": lambda s: s.arguments[1].update(n=3.0),
    "another key": lambda s: s.arguments[1].update(more=0),
    "another argument": lambda s: s.arguments.append(1),
    "one array twice": lambda s: s.arguments.__setitem__(2, s.x),
    "a weight as an argument": lambda s: s.arguments[1].update(v=s.w),
    "a weight's shape": lambda s: setattr(s.w, "array", np.ones((1, 2))),
    "a longer list of weights": lambda s: s.held.append(s.w),
    "a closure": lambda s: setattr(s.cell, "cell_contents", 2.0),
    "a default": lambda s: setattr(s.f, "__defaults__", (1,)),
    "a new attribute": lambda s: setattr(s.options, "new", 2),
    "an item": lambda s: s.options.sizes.__setitem__(0, 5),
    "a length": lambda s: s.options.sizes.append(5),
    "an item of a long list": lambda s: s.options.long.__setitem__(-1, 0),
    "a long list's length": lambda s: s.options.long.append(1),
    "a dict's value": lambda s: s.options.table.update(a=2),
    "an array's value": lambda s: s.options.array.fill(3),
}


def warmed_up(setting):
    compiled = minichain.jit(setting.f)
    for _ in range(40):
        compiled(*setting.arguments)
    assert is_short(compiled, setting)
    return compiled


def is_short(compiled, setting):
    return compiled._cache.like_the_latest((tuple(setting.arguments), {})) is not None


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_takes_the_long_way(change):
    setting = Setting()
    compiled = warmed_up(setting)
    CHANGES[change](setting)
    assert not is_short(compiled, setting)


def test_a_class_attribute_and_a_switch(monkeypatch):
    setting = Setting()
    compiled = warmed_up(setting)
    with minichain.using_config("train", False):
        assert not is_short(compiled, setting)
    monkeypatch.setattr(Setting, "factor", 3)
    assert not is_short(compiled, setting)


def test_new_values_take_the_short_way_and_old_ones_are_freed():
    setting = Setting()
    compiled, old = warmed_up(setting), weakref.ref(setting.arguments[2])
    setting.arguments = [np.full(2, 2.0), {"v": Variable(np.arange(2.0)), "n": 3}, np.zeros(2)]
    setting.held[0] = Variable(np.full(2, 5.0))
    assert is_short(compiled, setting)
    for found, expected in zip(
        compiled(*setting.arguments), setting.f(*setting.arguments), strict=True
    ):
        np.testing.assert_array_equal(found.array, expected.array)
    gc.collect()
    assert old() is None
