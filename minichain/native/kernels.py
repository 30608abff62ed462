"""Fusion on a GPU: each run of elementwise steps becomes one generated kernel.

On small arrays, a GPU spends its time launching kernels. In a fused one, the values between
the steps also stay in registers, and never reach memory.
"""

import zlib
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

from minichain.backend.arrays import Shape
from minichain.backend.kernels import Kernel
from minichain.core.function_node import Arrays, FunctionNode
from minichain.native.formulas import C_TYPES, Formula, literal
from minichain.programs.program import Program, SlotType, Step

#: CUDA promises a kernel 4 kB of arguments. An array takes 16 bytes, and 16 for each axis.
ARGUMENT_BYTES = 4096
# CuPy 14 includes this only if an argument is float16. CuPy 13 has it in another header.
_FLOAT16 = "#if __has_include(<cupy/float16.cuh>)\n#include <cupy/float16.cuh>\n#endif\n"


class Line(FunctionNode, kind="elementwise"):
    """One formula, on its way into a kernel. None among the operands is the next input."""

    def __init__(self, formula: Formula, operands: tuple[Any, ...], dtype: Any) -> None:
        self.formula, self.operands, self.dtype = formula, operands, dtype


class Scheduler:
    """Holds lines back until a step needs one, so that as many as possible share its kernel.

    A kernel loops over one shape. It takes every waiting line of that shape, and the smaller
    ones that only those use, which it computes anew for each element.
    """

    def __init__(self, program: Program) -> None:
        self.types, self.steps = program.types, list[Step]()
        #: The lines that are held back, by the slot that each fills.
        self.waiting: dict[int, Step] = {}
        #: For each slot, the slots of the lines that read it. None is any other reader.
        self.readers: dict[Any, set[int | None]] = defaultdict(set)
        for slot in program.results:
            self.readers[slot].add(None)
        for step in program.steps:
            for slot in step.reads:
                self.readers[slot].add(step.writes[0] if isinstance(step.function, Line) else None)
        for step in program.steps:
            if not isinstance(step.function, Line):
                self._compute(step.reads)
                self.steps.append(step)
                continue
            if self._is_too_much([*self.waiting.values(), step]):
                self._compute([*self.waiting][::-1])
            self.waiting[step.writes[0]] = step
        self._compute([*self.waiting][::-1])

    def _is_too_much(self, lines: list[Step]) -> bool:
        slots = {slot for line in lines for slot in (*line.reads, *line.writes)}
        rank = max(len(self.types[slot].shape) for slot in slots)
        return (len(slots) + 1) * 16 * (rank + 1) > ARGUMENT_BYTES

    def _compute(self, slots: Sequence[int]) -> None:
        for slot in slots:
            if slot in self.waiting:
                self._launch(self.types[slot].shape)

    def _launch(self, shape: Shape) -> None:
        while True:
            group: set[int | None] = set()
            for slot in reversed(self.waiting):
                if self.types[slot].shape == shape or not group.isdisjoint(self.readers[slot]):
                    group.add(slot)
            outputs = [s for s in self.waiting if s in group and not self.readers[s] <= group]
            smaller = [slot for slot in outputs if self.types[slot].shape != shape]
            if not smaller:
                break
            self._compute(smaller[-1:])  # others need it too, in its own shape
        lines = [self.waiting.pop(slot) for slot in [*self.waiting] if slot in group]
        self.steps.append(_as_one_step(lines, outputs, self.types))


class Assignment(NamedTuple):
    """A line of a kernel. An operand is the name of a value, or a NumPy scalar."""

    name: str
    dtype: Any
    formula: Formula
    operands: tuple[Any, ...]

    def __str__(self) -> str:
        ctype = C_TYPES[self.dtype]
        operands = [x if isinstance(x, str) else literal(x) for x in self.operands]
        expression = self.formula.written_for(operands, ctype)
        if ctype == "float16" and self.formula.name != "astype":
            expression = f"(float16)({expression})"  # it computes in float
        return f"{ctype} {self.name} = {expression};"


class Generated(Kernel):
    """A kernel of several lines."""

    # Each line is rounded, as in eager mode. Otherwise a * b - a * b need not be 0.
    options = ("--fmad=false",)

    def __init__(self, inputs: list[Any], lines: list[Assignment], outputs: list[str]) -> None:
        self.lines, self.outputs = lines, outputs
        dtypes = {line.name: line.dtype for line in lines}
        reads = ", ".join(f"{dtype} in{i}" for i, dtype in enumerate(inputs))
        writes = ", ".join(f"{dtypes[name]} out{i}" for i, name in enumerate(outputs))
        body = "\n".join([*map(str, lines), *(f"out{i} = {x};" for i, x in enumerate(outputs))])
        body = "int exponent;\n" * ("frexp" in body) + body
        self.source = f"{reads} -> {writes}\n{body}"
        name = f"fused_{zlib.crc32(self.source.encode()):08x}"
        preamble = _FLOAT16 * ("float16" in body)
        super().__init__("ElementwiseKernel", name, reads, writes, body, preamble=preamble)

    # Equal runs, as in the layers of a network, share one compiled kernel.

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Generated) and self.source == other.source

    def __hash__(self) -> int:
        return hash(self.source)


class Fused(FunctionNode, kind="other"):
    """A generated kernel, as a step of a program. It is never part of a graph."""

    def __init__(self, kernel: Generated) -> None:
        self.kernel, self._generated_source = kernel, kernel.source

    def forward(self, inputs: Arrays) -> Arrays:
        outputs = self.kernel(*inputs)
        return outputs if type(outputs) is tuple else (outputs,)


def _as_one_step(steps: list[Step], outputs: list[int], types: Sequence[SlotType]) -> Step:
    names = {step.writes[0]: f"r{i}" for i, step in enumerate(steps)}
    inputs = [*dict.fromkeys(slot for step in steps for slot in step.reads if slot not in names)]
    names.update((slot, f"in{i}") for i, slot in enumerate(inputs))
    lines = []
    for line, reads, (slot,), *_ in steps:
        assert isinstance(line, Line)
        unused = iter(reads)
        operands = tuple(names[next(unused)] if x is None else x for x in line.operands)
        lines.append(Assignment(names[slot], line.dtype, line.formula, operands))
    kernel = Generated([types[slot].dtype for slot in inputs], lines, [names[s] for s in outputs])
    return Step(Fused(kernel), tuple(inputs), tuple(outputs), (), steps[-1].order)
