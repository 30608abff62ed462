"""One recorded call of a function, ready to be made again with other values."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from minichain.backend.device import load_cupy
from minichain.backend.memory import memory_id
from minichain.core.access import unshared, unwrap_inputs
from minichain.core.variable import Variable
from minichain.programs.program import Program
from minichain.programs.runner import runner
from minichain.tracing.recording import Recording
from minichain.tracing.results import Output
from minichain.tracing.stand_ins import ArrayArgument
from minichain.tracing.transcript import Transcript
from minichain.transforms.jit.graph import connect


class Compiled:
    """A recording whose program has been made into a runner."""

    def __init__(self, name: str, recording: Recording, fuse: bool) -> None:
        #: What the recorded run did, until a second one has agreed with it.
        self.unconfirmed: Transcript | None = recording.transcript
        self.recording = recording._replace(transcript=None)  # type: ignore[arg-type]
        self._name, outputs = name, recording.results.outputs
        self._in_graph = [i for i, output in enumerate(outputs) if output.requires_grad]
        self.prepare(fuse)

    def run(self, inputs: Sequence[Any]) -> tuple[Any, Sequence[Any]]:
        """Return the function's result, and the arguments of its side effects."""
        _, guards, sources, effects, results, skeleton, *_ = self.recording
        arrays, exposed = unwrap_inputs(inputs, guards.used)
        for source, arguments in sources:
            arrays.append(source(*arguments))
        computed, count = self._run(arrays), len(results.outputs)
        saved = computed[count:]
        # The user may write into a result, so it must share no memory with anything else.
        taken = {*self.program.constant_memory, *map(memory_id, arrays), *map(memory_id, saved)}
        outputs = [*map(Output.wrap, results.outputs, unshared(computed[:count], taken))]
        if self._in_graph:
            in_graph = [outputs[i] for i in self._in_graph]
            connect(skeleton, self._name, inputs, in_graph, saved, exposed)
        if effects:
            inputs = [x if isinstance(x, Variable) else ArrayArgument(x) for x in inputs]
        return results.rebuilt(inputs, outputs)

    def perform(self, arguments: Sequence[Any]) -> None:
        """Repeat the function's side effects, with the arguments that :meth:`run` gave."""
        for action, own in zip(self.recording.effects, arguments, strict=True):
            action(*own)

    def prepare(self, fuse: bool) -> None:
        """From now on run the program, and its backward passes, with fusion or without."""
        self.program = fused_for_gpu(self.recording.program) if fuse else self.recording.program
        self._run = runner(self.program)
        for stage in self.recording.skeleton.stages:
            stage.optimized = fused_for_gpu if fuse else None


def fused_for_gpu(program: Program, on_cpu_too: bool = False) -> Program:
    is_on_gpu = any(slot.on_gpu for slot in program.types)
    if not (is_on_gpu or on_cpu_too):
        return program
    from minichain.programs.fusion import fused  # few need it, and imports take time

    return fused(program, load_cupy() if is_on_gpu else np)
