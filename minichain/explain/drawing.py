"""``draw``: a picture of the graph behind some Variables."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from minichain.backend.arrays import peek
from minichain.checks.forward import uninitialized
from minichain.core.backprop import reachable
from minichain.core.variable import Variable
from minichain.explain.builder import WIDEST, Builder
from minichain.explain.diagram import Box, Diagram
from minichain.explain.dot import to_dot
from minichain.explain.program_diagram import program_diagram
from minichain.explain.svg import to_svg
from minichain.explain.text import pass_name, table
from minichain.programs.program import Listing
from minichain.transforms.jit import Jit


class Drawing:
    """A picture of a graph, as :func:`draw` returns. It keeps no array alive.

    A notebook displays it, ``print`` gives it as text, and :meth:`save` writes it.
    """

    def __init__(self, diagram: Diagram) -> None:
        self._diagram = diagram

    def to_dot(self) -> str:
        """Return the picture in Graphviz's DOT language."""
        return to_dot(self._diagram)

    def to_svg(self) -> str:
        """Return the picture as SVG, which follows the reader's light or dark theme."""
        return to_svg(self._diagram)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a ``.svg``, ``.png`` or ``.dot`` file. PNG needs the ``plot`` extra.

        In a PNG, a character that the font lacks shows as ``?``.
        """
        suffix = Path(path).suffix.lower()
        if suffix == ".svg":
            content = self.to_svg().encode()
        elif suffix in (".dot", ".gv"):
            content = self.to_dot().encode()
        elif suffix == ".png":
            from minichain.explain.png import to_png  # imports matplotlib

            content = to_png(self._diagram)
        else:
            raise ValueError(f"a drawing saves as .svg, .png or .dot, not as {os.fspath(path)!r}")
        Path(path).write_bytes(content)

    def _repr_svg_(self) -> str:
        return self.to_svg()

    def __repr__(self) -> str:
        boxes, edges = self._diagram.boxes, self._diagram.edges
        creators: dict[Box, Box] = {}
        arguments: dict[Box, list[str]] = {box: [] for box in boxes}
        for source, target, kind in edges:
            if target.kind != "operation":
                creators[target] = source
            elif kind != "tie":
                arguments[target].append(source.title + ".array" * (kind == "array"))
        rows = [["pass", "name", "made by", "value", "notes"]]
        for box in boxes:
            if box.kind != "operation":
                call, details = "", box.remarks
                if creator := creators.get(box):
                    call = f"{creator.title}({', '.join(arguments[creator])})"
                    details += creator.details
                rows.append([pass_name(box.order), box.title, call, box.value, "; ".join(details)])
        return "\n".join([table(rows, "<<<<<"), *self._diagram.notes])


def draw(*variables: Any, max_operations: int = 100) -> Drawing:
    """Draw the graph behind ``variables``, with one column for each pass.

    An operation that a backward applied is tied to the operation whose backward it was.
    A value shows its name, dtype and shape, its elements if it has at most 6, and who
    retains it. Give gradients made with ``enable_double_backprop=True`` to see the
    graph that backward built.

    Only what ``variables`` were computed from is shown. A gradient without a graph is a single
    box, and "freed" marks a value that nothing kept. Each backward pass runs the opposite way to
    the pass that it differentiates.

    Unnamed values are ``v1``, ``v2`` and so on, and a second ``W`` is ``W #2``. Names are cut at
    28 characters, and are never read as markup. An operation shows at most 12 inputs.

    Args:
        variables: Where the picture ends. Or one program: a compiled function ``f``, or
            ``f.program()``.
        max_operations: A larger graph is cut, with a note, to this many operations:
            those nearest to ``variables``.

    >>> from minichain import explain
    >>> x = minichain.Variable(np.array(0.0), name="x")
    >>> y = F.exp(x)
    >>> (gx,) = minichain.grad([y], [x], enable_double_backprop=True)
    >>> y.name, gx.name = "y", "gx"
    >>> print(explain.draw(gx))
    pass            name  made by     value  notes
    forward         x                 0      float64 ()
    forward         y     Exp(x)      1      float64 (); retained by Exp, Mul
    first backward  v1                1      float64 (), constant; retained by Mul
    first backward  gx    Mul(v1, y)  1      float64 (); for Exp
    """
    if max_operations < 1:
        raise ValueError(f"max_operations must be at least 1, got {max_operations}")
    if len(variables) == 1 and isinstance(given := variables[0], Jit | Listing):
        listing = given.program() if isinstance(given, Jit) else given
        return Drawing(program_diagram(listing.program, max_operations))
    require_variables("draw", variables)

    roots = {x.node: peek(x) for x in variables}
    shown = dict(list(roots.items())[: max(max_operations, WIDEST)])
    builder = Builder()
    builder.add_graph(shown, max_operations)
    builder.name_values()
    notes, n_shown = builder.diagram.notes, len(builder.operations)
    if len(shown) < len(roots):
        notes.append(f"Cut to the first {len(shown):,} of {len(roots):,} Variables.")
    if n_shown < (total := len(reachable(roots)[0])):
        notes.append(f"Cut to the nearest {n_shown:,} of {total:,} operations.")
    return Drawing(builder.diagram)


def require_variables(caller: str, variables: Sequence[Variable]) -> None:
    """Refuse anything but one or more Variables with arrays."""
    if not variables:
        raise TypeError(f"{caller} needs a Variable, as in {caller}(y)")
    for x in variables:
        if not isinstance(x, Variable):
            raise TypeError(
                f"{caller} takes Variables, as in {caller}(y, x.grad_var) or {caller}(*ys), "
                f"not {type(x).__name__}"
            )
        if peek(x) is None:
            raise uninitialized(x)
