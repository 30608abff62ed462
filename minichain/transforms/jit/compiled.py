"""One recorded call of a function, ready to be made again with other values."""

from collections.abc import Sequence
from typing import Any

from minichain.backend.memory import memory_id
from minichain.core.access import unshared, unwrap_inputs
from minichain.core.config import config
from minichain.core.variable import Variable
from minichain.programs.buffers import has_own_memory
from minichain.programs.program import Program
from minichain.programs.runner import Runner, runner
from minichain.tracing.recording import Recording
from minichain.tracing.stand_ins import ArrayArgument
from minichain.tracing.transcript import Transcript
from minichain.transforms.jit.fusing import fused
from minichain.transforms.jit.graph import connect


class Compiled:
    """A recording whose program has been made into a runner."""

    def __init__(self, name: str, recording: Recording, fuse: bool) -> None:
        #: What the recorded run did, until a second one has agreed with it.
        self.unconfirmed: Transcript | None = recording.transcript
        self.recording = recording._replace(transcript=None)  # type: ignore[arg-type]
        self._name, outputs = name, recording.results.outputs
        self._in_graph = [i for i, output in enumerate(outputs) if output.requires_grad]
        #: How many calls have passed its guards, and after many, a quicker form of those.
        self.replays = 0
        self.shortcut: Any = None
        self._built: dict[bool, tuple[Program, Runner, bool]] = {}
        self.prepare(fuse)

    def run(self, inputs: Sequence[Any]) -> tuple[Any, Sequence[Any]]:
        """Return the function's result, and the arguments of its side effects."""
        _, guards, sources, _, results, skeleton, _, _ = self.recording
        arrays, exposed = unwrap_inputs(inputs, guards.used)
        for source, arguments in sources:
            arrays.append(source(*arguments))
        # config.debug looks for a stale program, and fused code would also differ by rounding.
        fuse = self.fuses and not config.debug
        program, run, may_share = self._built.get(fuse) or self._build(fuse)
        computed, saved = run(arrays), []
        if len(computed) > (count := len(results.outputs)):
            computed, saved = computed[:count], computed[count:]
        if may_share:  # the user may write into a result, so it must have its memory to itself
            taken = {*program.constant_memory, *map(memory_id, arrays), *map(memory_id, saved)}
            computed = unshared(computed, taken)
        outputs = results.wrapped(computed)
        if self._in_graph:
            in_graph = map(outputs.__getitem__, self._in_graph)
            connect(skeleton, self._name, inputs, in_graph, saved, exposed)
        if results.stores_arguments:
            inputs = [x if isinstance(x, Variable) else ArrayArgument(x) for x in inputs]
        return results.assemble([*inputs, *outputs, *results.fixed])

    def perform(self, arguments: Sequence[Any]) -> None:
        """Repeat the function's side effects, with the arguments that :meth:`run` gave."""
        for action, own in zip(self.recording.effects, arguments, strict=True):
            action(*own)

    def prepare(self, fuse: bool) -> None:
        """From now on run the program, and its backward passes, with fusion or without."""
        self.fuses = fuse
        for stage in self.recording.skeleton.stages:
            stage.optimized = fused if fuse else None

    @property
    def program(self) -> Program:
        return (self._built.get(self.fuses) or self._build(self.fuses))[0]

    def _build(self, fuse: bool) -> tuple[Program, Runner, bool]:
        """A first recording never runs, so nothing is built until it is needed."""
        program = fused(self.recording.program) if fuse else self.recording.program
        outputs = program.results[: len(self.recording.results.outputs)]
        self._built[fuse] = program, runner(program), not has_own_memory(program, outputs)
        return self._built[fuse]
