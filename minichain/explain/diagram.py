"""A graph as boxes and edges of plain text, which keep no array or function alive."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from minichain.explain.text import columns, printable

Kind = Literal["operation", "value", "constant"]


@dataclass(eq=False)
class Box:
    """An operation or a value."""

    id: int
    kind: Kind
    #: The pass that made it: 0 for forward, 1 for the first backward, and so on.
    order: int
    title: str
    value: str = ""
    details: list[str] = field(default_factory=list)
    #: The operations that hold this array for their backward.
    keepers: list["Box"] = field(default_factory=list)
    #: The values whose complete gradient this is. Only a trace knows.
    gradient_of: list["Box"] = field(default_factory=list)

    @property
    def lines(self) -> list[str]:
        """The text of the box, from top to bottom."""
        if not self.value:
            return [self.title, *self.remarks]
        equation = f"{self.title} = {self.value}"
        head = [equation] if columns(equation) <= 30 else [self.title, self.value]
        return head + self.remarks

    @property
    def remarks(self) -> list[str]:
        """All that is said besides the title and the value."""
        lines = list(self.details)
        for relation, others in ("gradient of", self.gradient_of), ("retained by", self.keepers):
            if others:
                names = ", ".join(dict.fromkeys(other.title for other in others))
                lines.append(f"{relation} {printable(names)}")
        return lines


class Edge(NamedTuple):
    source: Box
    target: Box
    #: ``flow`` is an edge of the graph. A ``tie`` runs from an operation to one that its
    #: backward applied. ``array`` leaves a value that is used as a plain array: a constant.
    kind: Literal["flow", "tie", "array"] = "flow"


@dataclass
class Diagram:
    """The boxes, each after those that it is computed from."""

    boxes: list[Box] = field(default_factory=list)
    edges: list[Edge] = field(default_factory=list)
    #: What was left out.
    notes: list[str] = field(default_factory=list)

    def add_box(self, kind: Kind, order: int, title: str) -> Box:
        self.boxes.append(Box(len(self.boxes), kind, order, title))
        return self.boxes[-1]
