"""Under ``jit(f, fuse=True)``: an optimizer's hooks and all of its rules, as one native call.

The formulas are those that eager mode uses. Whatever changes from step to step, such as the
learning rate, is an input of the program, so that nothing is built again.
"""

from collections.abc import Sequence
from functools import lru_cache
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from minichain.backend.arrays import Array, Shape, peek
from minichain.checks.frames import is_ours
from minichain.core.access import give_array, stored_gradient, values_of
from minichain.core.function_node import Arrays, FunctionNode
from minichain.optimizers.update_rule import ElementwiseRule
from minichain.parameter import Parameter
from minichain.programs.program import Program, SlotType, Step
from minichain.programs.runner import Runner, runner
from minichain.transforms.jit.fusing import fused

# A call makes new weights and states beside the old ones, so a larger model takes several.
_BYTES_AT_ONCE = 2**22


class _Rule(NamedTuple):
    """All of a rule that decides the formula."""

    kind: type[ElementwiseRule]
    is_fine: bool
    #: Its numbers, but with a float's position among the inputs in the place of that float.
    numbers: tuple[Any, ...]


class _Entry(NamedTuple):
    """One Parameter. A frozen one has no rule."""

    rule: _Rule | None
    #: Those of its state.
    names: tuple[str, ...]
    shape: Shape
    dtype: Any
    state_dtype: Any


class Update(FunctionNode, kind="other"):
    """Takes the numbers, and then each Parameter's weight, gradient and state.

    Returns each one's new weight and state, and then the gradients if hooks have changed them.
    """

    def __init__(self, hooks: Sequence[Any], entries: Sequence[_Entry]) -> None:
        self.hooks, self.entries = hooks, entries

    def forward(self, inputs: Arrays) -> Arrays:
        numbers, remaining, outputs = inputs[0], iter(inputs[1:]), []
        parts = [[*islice(remaining, 2 + len(entry.names))] for entry in self.entries]
        ws, gs = [own[0] for own in parts], [own[1] for own in parts]
        for position, hook in enumerate(self.hooks):
            gs = hook.changed(ws, gs, numbers[position])
        for (rule, names, *_), (w, _, *arrays), g in zip(self.entries, parts, gs, strict=True):
            if rule is not None:
                state = {name: x.copy() for name, x in zip(names, arrays, strict=True)}
                own = [_picked(numbers, place) for place in rule.numbers]
                outputs += [rule.kind.moved(w, g, state, rule.is_fine, own), *state.values()]
        return *outputs, *gs * bool(self.hooks)


def can_fuse(params: Sequence[Parameter], hooks: Sequence[Any]) -> bool:
    """Whether all is minichain's own, and on the CPU. A user's code may do anything."""
    for param in params:
        rule, w = param.update_rule, peek(param)
        if type(w) is not np.ndarray or type(rule) not in ElementwiseRule.built_in or rule._hooks:
            return False
        for x in rule.state.values():
            if type(x) is not np.ndarray or x.shape != w.shape:
                return False
    if not hooks:
        return True
    return not _are_large(params) and all(is_ours(x) and hasattr(x, "changed") for x in hooks)


def _are_large(params: Sequence[Parameter]) -> bool:
    return len(params) > 1 and sum([x.nbytes for x in map(peek, params)]) > _BYTES_AT_ONCE


def update_together(params: Sequence[Any], hooks: Sequence[Any]) -> None:
    """Do what the hooks and then each Parameter's rule would. All must have gradients."""
    if _are_large(params):
        update_together(params[: len(params) // 2], hooks)
        return update_together(params[len(params) // 2 :], hooks)
    numbers, arrays, entries = [hook.number for hook in hooks], list[Any](), list[Any]()
    shared: Any = None
    for param in params:
        rule, w = param.update_rule, values_of(param)
        arrays += w, peek(stored_gradient(param))
        if not rule.enabled:
            entries.append((None, (), w.shape, w.dtype, None))
            continue
        rule.t += 1
        if not rule.state:
            rule.init_state(param)
        # Most rules have the same numbers as the one before, and those take time to work out.
        if shared != (shared := rule.likeness()):
            formula = _Rule(type(rule), rule.is_fine(), _placed(rule.numbers(), numbers))
        arrays += rule.state.values()
        entries.append((formula, (*rule.state,), w.shape, w.dtype, arrays[-1].dtype))
    run = _built((*map(type, hooks),), (*entries,), len(numbers))
    outputs = iter(run([np.array(numbers, np.float64), *arrays]))
    for param in params:
        if (rule := param.update_rule).enabled:
            give_array(param, next(outputs))
            for name in rule.state:
                rule.state[name] = next(outputs)
    for param in params if hooks else ():
        param.grad = next(outputs)


def _placed(own: Sequence[Any], numbers: list[float]) -> tuple[Any, ...]:
    places: list[Any] = []
    for x in own:
        if x is None or type(x) is bool:
            places.append(x)
        elif type(x) is np.ndarray:  # such as a rate for each element
            places.append((len(numbers), len(numbers) + x.size, x.shape))
            numbers += x.ravel().tolist()
        else:
            places.append(len(numbers))
            numbers.append(x)
    return tuple(places)


def _picked(numbers: Array, place: Any) -> Any:
    if type(place) is tuple:
        return numbers[place[0] : place[1]].reshape(place[2])
    return numbers[place] if type(place) is int else place


@lru_cache(maxsize=256)
def _built(hooks: tuple[type, ...], plain_entries: tuple[Any, ...], n_numbers: int) -> Runner:
    entries = [_Entry(*entry) for entry in plain_entries]
    given, made, gradients = [SlotType((n_numbers,), np.dtype(np.float64), False)], [], []
    for rule, names, shape, dtype, state_dtype in entries:
        weight = SlotType(shape, dtype, False)
        state = [SlotType(shape, state_dtype, False)] * len(names)
        given += [weight, weight, *state]
        made += [weight, *state] * (rule is not None)
        gradients += [weight] * bool(hooks)
    types = [*given, *made, *gradients]
    reads, writes = tuple(range(len(given))), tuple(range(len(given), len(types)))
    return runner(
        fused(Program(reads, {}, [Step(Update(hooks, entries), reads, writes)], writes, types))
    )
