"""What ``F.forget`` becomes while jit records: a smaller program, which backward runs again."""

from dataclasses import replace
from typing import Any, Self

from minichain.core.function_node import Arrays, FunctionNode, Gradients, Indexes, Variables, clock
from minichain.core.traits import unapplied
from minichain.core.variable import Variable, VariableNode
from minichain.programs.program import Program
from minichain.programs.runner import apply_steps, runner
from minichain.programs.simplify import simplified
from minichain.tracing.function_recorder import FunctionRecorder
from minichain.tracing.skeleton import Skeleton, Stage


class Recompute(FunctionNode, kind="other"):
    """Retains only its inputs. From those, a second program gives what the graph would have."""

    _runs_other_nodes = True

    def __init__(self, results: Program, saved: Program, stage: Stage) -> None:
        run = runner(results)
        self._parts = lambda: (run, saved, stage)  # a search for held arrays passes this by

    def forward(self, inputs: Arrays) -> Arrays:
        self.retain_inputs(range(len(inputs)))
        return tuple(self._parts()[0](inputs))

    def backward(self, indexes: Indexes, grad_outputs: Variables) -> Gradients:
        _, program, stage = self._parts()
        saved = apply_steps(program, self.get_retained_inputs())
        return stage.pull_back(self.inputs, tuple(saved), indexes, grad_outputs)


class ForgottenBlock:
    """The steps that a recorder writes down inside this ``with`` block."""

    def __init__(self, recorder: FunctionRecorder) -> None:
        self._recorder, self._start = recorder, next(clock)
        self._first_step, self._first_slot = len(recorder.steps), len(recorder.types)
        self._given: dict[VariableNode, Variable] = {}

    def __enter__(self) -> Self:
        self._recorder.open_blocks.append(self)
        return self

    def __exit__(self, *exception: object) -> None:
        self._recorder.open_blocks.pop()

    def note(self, variables: Variables) -> None:
        """Keep those that come into the block from outside it, as a random key does."""
        fetched = {slot for _, slot in self._recorder.sources}
        for x in variables:
            slot = self._recorder.tag_of(x)
            if x.requires_grad if slot is None else slot < self._first_slot or slot in fetched:
                self._given[x.node] = x

    def folded(self, outputs: Variables) -> Variables:
        """Compute the block's outputs again, with one node in the place of all its steps."""
        recorder, start = self._recorder, self._start
        for block in recorder.open_blocks:
            block.note(outputs)
        given = self._given.values()
        inputs = [x for x in given if not (x.creator and x.creator.serial > start)]
        inputs += [x for x in given if recorder.varies(x) and not any(x is y for y in inputs)]
        if recorder.objection or not all(y.creator and y.requires_grad for y in outputs):
            return outputs
        nodes = [y.node for y in outputs]
        if len(set(nodes)) < len(nodes) or any(n.creator.serial < start for n in nodes):
            return outputs  # one of them is no new value, so there is nothing to stand in for

        skeleton = Skeleton(recorder, [x.node for x in inputs], nodes, start, staged=False)
        stage, numbers = skeleton.stages[0], dict(skeleton.sources)
        stage.inputs = [numbers.get(i, -1) for i in range(len(inputs))]
        stage.outputs = skeleton.results
        steps = recorder.steps[self._first_step :]
        results, arguments = [*map(recorder.slot, outputs)], [*map(recorder.slot, inputs)]
        program = Program(arguments, recorder.constants, steps, results, recorder.types)
        saved = replace(program, results=skeleton.saved_slots())
        node = Recompute(simplified(program), simplified(saved), stage)
        # The steps stay, for a side effect may need some. With one more setting they differ from
        # those that backward repeats, so no pass will merge the two and keep their values alive.
        for i, step in enumerate(steps, self._first_step):
            marked: Any = unapplied(step.function)
            marked.forgotten = True
            recorder.steps[i] = step._replace(function=marked)
        return node.apply(inputs)
