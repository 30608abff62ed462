"""Turn a recorded program into the boxes of a diagram."""

from minichain.backend.arrays import describe
from minichain.explain.builder import WIDEST
from minichain.explain.diagram import Box, Diagram, Edge
from minichain.explain.text import printable, small_value
from minichain.programs.program import Program


def program_diagram(program: Program, limit: int) -> Diagram:
    """Draw the first ``limit`` steps. Slots have the names that the program's text gives them."""
    diagram, names = Diagram(), program.names()
    boxes: dict[int, Box] = {}

    def box_of(slot: int, order: int) -> Box:
        if slot not in boxes:
            array = program.constants.get(slot)
            box = boxes[slot] = diagram.add_box(
                "value" if array is None else "constant", order, names[slot]
            )
            box.value = "" if array is None else small_value(array)
            roles = {"given": program.arguments, "constant": program.constants}
            roles |= {"returned": program.results}  # type: ignore[dict-item]
            remarks = [role for role, slots in roles.items() if slot in slots]
            box.details.append(", ".join([describe(program.types[slot]), *remarks]))
        return boxes[slot]

    for step in program.steps[:limit]:
        sources = [box_of(slot, step.order) for slot in step.reads[:WIDEST]]
        operation = diagram.add_box("operation", step.order, printable(step.function.label))
        diagram.edges += [Edge(source, operation) for source in sources]
        diagram.edges += [Edge(operation, box_of(s, step.order)) for s in step.writes[:WIDEST]]
        if source := step.function._generated_source:
            operation.details.append(f"{len(source.splitlines())} lines of generated code")
        if max(len(step.reads), len(step.writes)) > WIDEST:
            operation.details.append(f"{len(step.reads):,} inputs, {len(step.writes):,} outputs")
    if len(program.steps) > limit:
        diagram.notes.append(f"Cut to the first {limit:,} of {len(program.steps):,} steps.")
    else:
        for slot in program.results[:limit]:
            if slot is not None:
                box_of(slot, 0)
    return diagram
