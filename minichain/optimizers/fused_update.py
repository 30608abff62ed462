"""Under ``jit(f, fuse=True)``: an optimizer's hooks and all of its rules, as one native call.

The formulas are those that eager mode uses. Whatever changes from step to step, such as the
learning rate, is an input of the program, so that nothing is built again.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from minichain.backend.arrays import peek
from minichain.checks.frames import is_ours
from minichain.core.access import give_array, stored_gradient, values_of
from minichain.core.function_node import Arrays, FunctionNode
from minichain.optimizers.update_rule import ElementwiseRule
from minichain.parameter import Parameter
from minichain.programs.program import Program, SlotType, Step
from minichain.programs.runner import Runner, runner
from minichain.transforms.jit.fusing import fused


class _Rule(NamedTuple):
    """All of a rule that decides the formula."""

    kind: type[ElementwiseRule]
    is_fine: bool
    #: Its numbers, but with a float's position among the inputs in the place of that float.
    numbers: tuple[Any, ...]


class Update(FunctionNode, kind="other"):
    """Takes the numbers, the weights, the gradients and the states.

    Returns each enabled rule's weight and state, and then the gradients if hooks have changed them.
    """

    def __init__(self, hooks: Sequence[Any], rules: Sequence[Any]) -> None:
        #: The classes of the hooks. For each Parameter, None or its _Rule and its state's names.
        self.hooks, self.rules = hooks, rules

    def forward(self, inputs: Arrays) -> Arrays:
        numbers, count, outputs = inputs[0], len(self.rules), []
        ws, gs, states = (
            inputs[1 : count + 1],
            inputs[count + 1 : 2 * count + 1],
            inputs[2 * count + 1 :],
        )
        for position, hook in enumerate(self.hooks):
            gs = hook.changed(ws, gs, numbers[position])
        remaining = iter(states)
        for w, g, entry in zip(ws, gs, self.rules, strict=True):
            if entry is not None:
                (kind, is_fine, places), names = entry
                state = {name: next(remaining).copy() for name in names}
                own = [numbers[x] if type(x) is int else x for x in places]
                outputs += [kind.moved(w, g, state, is_fine, own), *state.values()]
        return *outputs, *gs[: count * bool(self.hooks)]


def can_fuse(params: Sequence[Parameter], hooks: Sequence[Any]) -> bool:
    """Whether all is minichain's own, and on the CPU. A user's code may do anything."""
    for param in params:
        rule, w = param.update_rule, peek(param)
        if type(w) is not np.ndarray or not _is_built_in(type(rule)) or rule._hooks:
            return False
        if stored_gradient(param) is None:
            return False
        for state in rule.state.values():
            if type(state) is not np.ndarray or state.shape != w.shape:
                return False
    return all(is_ours(hook) and hasattr(hook, "changed") for hook in hooks)


@lru_cache(maxsize=64)
def _is_built_in(rule: type) -> bool:
    return issubclass(rule, ElementwiseRule) and is_ours(object.__new__(rule))


def update_together(params: Sequence[Any], hooks: Sequence[Any]) -> None:
    """Do what the hooks and then each Parameter's rule would."""
    numbers = [hook.number for hook in hooks]
    rules: list[Any] = []
    states: list[Any] = []
    shared: Any = None
    for param in params:
        if not (rule := param.update_rule).enabled:
            rules.append(None)
            continue
        rule.t += 1
        if not rule.state:
            rule.init_state(param)
        # Most rules have the same numbers as the one before, and those take time to work out.
        if shared != (shared := rule.likeness()):
            formula = _Rule(type(rule), rule.is_fine(), _placed(rule.numbers(), numbers))
        rules.append((formula, tuple(rule.state)))
        states += rule.state.values()
    gradients = map(peek, map(stored_gradient, params))
    arrays = np.array(numbers, np.float64), *map(values_of, params), *gradients, *states
    kinds = tuple([(x.shape, x.dtype) for x in arrays])
    outputs = iter(_built(tuple(map(type, hooks)), tuple(rules), kinds)(arrays))
    for param in params:
        if (rule := param.update_rule).enabled:
            give_array(param, next(outputs))
            rule.state.update(zip(rule.state, outputs))  # noqa: B905
    for param, gradient in zip(params, outputs):  # noqa: B905
        param.grad = gradient


def _placed(own: Sequence[Any], numbers: list[float]) -> tuple[Any, ...]:
    places = []
    for x in own:
        if x is None or type(x) is bool:
            places.append(x)
        else:
            places.append(len(numbers))
            numbers.append(x)
    return tuple(places)


@lru_cache(maxsize=32)
def _built(hooks: tuple[Any, ...], rules: tuple[Any, ...], kinds: tuple[Any, ...]) -> Runner:
    count, given = len(rules), [SlotType(shape, dtype, False) for shape, dtype in kinds]
    ws, gs, states = (
        given[1 : count + 1],
        given[count + 1 : 2 * count + 1],
        iter(given[2 * count + 1 :]),
    )
    made = []
    for w, entry in zip(ws, rules, strict=True):
        made += [] if entry is None else [w, *(next(states) for _ in entry[1])]
    made += gs * bool(hooks)
    slots = range(len(given) + len(made))
    step = Step(Update(hooks, rules), tuple(slots[: len(given)]), tuple(slots[len(given) :]))
    return runner(fused(Program(step.reads, {}, [step], step.writes, given + made)))
