"""``trace``: each step of forward and backward, as a table or as a page."""

import os
from html import escape
from pathlib import Path
from typing import Self

from minichain.explain.builder import WIDEST
from minichain.explain.diagram import Diagram
from minichain.explain.drawing import Drawing
from minichain.explain.page import to_html
from minichain.explain.steps import Shown, StepLog
from minichain.explain.text import pass_name, table


class Trace:
    """The steps taken inside a ``with`` block, as :func:`trace` returns.

    ``print`` gives a table, a notebook displays the page, and :meth:`save` writes it.
    Once the block has ended, a trace keeps no array alive.

    The page needs no network. The arrow keys, Page Up, Page Down, Home and End step through it,
    and a click on a pass or a box goes to its step. + and - zoom, Z switches between the whole
    graph and the current step, T between light and dark, and F to full screen.
    """

    def __init__(self, max_steps: int) -> None:
        if max_steps < 1:
            raise ValueError(f"max_steps must be at least 1, got {max_steps}")
        self._log = StepLog(max_steps)
        self._used = False

    def __enter__(self) -> Self:
        if self._used:
            raise RuntimeError("a trace records one with block: call explain.trace() again")
        self._used = True
        self._log.__enter__()
        return self

    def __exit__(self, *exception: object) -> None:
        self._log.__exit__(*exception)

    def draw(self) -> Drawing:
        """Draw all that ran. Unlike :func:`draw`, this shows freed values and unrecorded passes."""
        return Drawing(self._diagram())

    def to_html(self) -> str:
        """Return one self-contained page that steps through the trace."""
        return to_html(self._diagram(), self._log.steps)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the page to an ``.html`` file."""
        if Path(path).suffix.lower() not in (".html", ".htm"):
            raise ValueError(
                f"a trace saves as .html, not as {os.fspath(path)!r}. "
                "For a picture, use .draw().save(path)."
            )
        Path(path).write_bytes(self.to_html().encode())

    def _repr_html_(self) -> str:
        # A frame of its own keeps the page's styles and keys apart from the notebook's.
        return (
            f'<iframe title="minichain trace" sandbox="allow-scripts" allow="fullscreen *" '
            f'style="width: 100%; height: 620px; border: 0" srcdoc="{escape(self.to_html())}">'
            "</iframe>"
        )

    def __repr__(self) -> str:
        notes = self._diagram().notes
        rows = [["step", "pass", "action", "in", "out", "waiting"]]
        for number, step in enumerate(self._log.steps, start=1):
            action = "  " * (step.kind in ("apply", "sum")) + step.action
            waiting = [entry.subject.title for entry in step.waiting[:WIDEST]]
            waiting += ["…"] * (step.n_waiting > len(waiting))
            values = _listed(step.given), _listed(step.made)
            rows.append([str(number), pass_name(step.order), action, *values, ", ".join(waiting)])
            notes += [f"Step {number}: {step.remark}"] * bool(step.remark)
        return "\n".join([table(rows, "><<<<<"), *notes])

    def _diagram(self) -> Diagram:
        log = self._log
        log.builder.name_values()
        diagram, n_kept = log.builder.diagram, len(log.steps)
        notes = []
        if not n_kept:
            notes.append("Nothing has run inside this trace's with block.")
        if log.n_skipped:
            total = n_kept + log.n_skipped
            notes.append(f"Cut to the first {n_kept:,} of {total:,} steps: see max_steps.")
        return Diagram(list(diagram.boxes), list(diagram.edges), notes)


def _listed(entries: list[Shown]) -> str:
    shown = [f"{entry.name} = {entry.value}" for entry in entries[:WIDEST]]
    return "; ".join(shown + ["…"] * (len(entries) > WIDEST))


def trace(max_steps: int = 1000) -> Trace:
    """Record each step of forward and backward that this thread takes in a ``with`` block.

    A step is an operation, a call of a backward, or a gradient that arrives at a value.
    Each notes what went in, what came out, and which gradients are waiting. Steps after
    the first ``max_steps`` are only counted. If the block raises, the steps so far are kept.

    Name your Variables before the block ends. If a gradient is None, the last step of its pass
    says why.

    >>> from minichain import explain
    >>> x = minichain.Variable(np.array(3.0), name="x")
    >>> with explain.trace() as steps:
    ...     y = -x
    ...     y.name = "y"
    ...     y.backward()
    >>> print(steps)
    step  pass            action        in          out          waiting
       1  forward         Neg           x = 3       y = -3
       2  first backward  start from y              grad y = 1   y
       3  first backward  Neg.backward  grad y = 1  grad x = -1
       4  first backward    Neg         v1 = 1      v2 = -1
       5  first backward  store grad x              grad x = -1  x
       6  first backward  done                      grad x = -1
    """
    return Trace(max_steps)
