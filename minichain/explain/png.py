"""A diagram as PNG: the same picture as the SVG, painted by matplotlib."""

import io
import math
from typing import Any

from minichain.explain.arrows import DOT, arrow
from minichain.explain.diagram import Diagram
from minichain.explain.layout import Layout, Point, Rectangle, Route
from minichain.explain.palette import LIGHT, colour_index
from minichain.explain.text import columns, pass_name

try:
    from matplotlib import font_manager, patches, path, style
    from matplotlib.figure import Figure
except ImportError as error:
    raise ImportError(
        'Saving as PNG needs matplotlib: run pip install ".[plot]" in a clone of minichain, '
        "or save as .svg, which needs nothing."
    ) from error

FONT = "DejaVu Sans Mono"  # comes with matplotlib
LINE_STYLES: dict[str, Any] = {"flow": "-", "tie": (0, (4, 2.7)), "array": (0, (1, 1.6))}


def to_png(diagram: Diagram) -> bytes:
    layout = Layout(diagram)
    width, height = layout.width, layout.height
    # Twice the size of the SVG, unless that would be more than image viewers can open.
    scale = min(2, 30_000 / max(width, height), math.sqrt(50e6 / (width * height)))
    content = io.BytesIO()
    with style.context("default"):
        canvas = Canvas(width, height)
        for order, area in layout.columns.items():
            strong, faint = LIGHT.passes[colour_index(order)]
            canvas.rectangle(area, 10, facecolor=faint, linewidth=0)
            canvas.text(area.heading, pass_name(order), strong, title=True)
        for edge, route in layout.paths:
            canvas.arrow(route, edge.kind, LIGHT.passes[colour_index(edge.target.order)].strong)
        for box, area in layout.boxes.items():
            strong, solid = LIGHT.passes[colour_index(box.order)].strong, box.kind == "operation"
            canvas.rectangle(
                area,
                14 if solid else 3,
                facecolor=strong if solid else LIGHT.paper,
                edgecolor=strong,
                linewidth=3 if box.keepers else 1.2,
                linestyle=(0, (2, 1.5)) if box.kind == "constant" else "-",
            )
            for i, line in enumerate(box.lines):
                colour = LIGHT.paper if solid else LIGHT.muted if i else LIGHT.ink
                canvas.text(area.baseline(i), line, colour, title=i == 0)
        for kind, route in layout.samples.items():
            canvas.arrow(route, kind, LIGHT.muted)
        for place, caption in layout.captions:
            canvas.text(place, caption, LIGHT.muted, align="left")
        canvas.figure.savefig(content, format="png", dpi=72 * scale)
    return content.getvalue()


class Canvas:
    """A figure that measures in the layout's pixels, with y running down."""

    def __init__(self, width: float, height: float) -> None:
        self.figure = Figure((width / 72, height / 72))
        self.axes = self.figure.add_axes((0, 0, 1, 1), xlim=(0, width), ylim=(height, 0))
        self.axes.set_axis_off()
        self.glyphs = {
            weight: font_manager.get_font(
                font_manager.findfont(font_manager.FontProperties(family=FONT, weight=weight))
            ).get_charmap()
            for weight in ("normal", "bold")
        }

    def rectangle(self, area: Rectangle, radius: float, **look: Any) -> None:
        shape = f"round,pad=0,rounding_size={radius}"
        self.axes.add_artist(patches.FancyBboxPatch(area[:2], *area[2:], shape, **look))

    def arrow(self, route: Route, kind: str, colour: str) -> None:
        line, head, middle = arrow(*route)
        curve = path.Path(line, [path.Path.MOVETO] + [path.Path.CURVE4] * (len(line) - 1))
        self.axes.add_artist(
            patches.PathPatch(curve, fill=False, color=colour, lw=1.5, ls=LINE_STYLES[kind])
        )
        end = patches.Circle(middle, DOT) if kind == "tie" else patches.Polygon(head)
        end.set(color=colour, linewidth=0)
        self.axes.add_artist(end)

    def text(
        self, place: Point, text: str, colour: str, title: bool = False, align: str = "center"
    ) -> None:
        weight = "bold" if title else "normal"
        self.axes.text(
            *place,
            "".join(c if ord(c) in self.glyphs[weight] else "?" * columns(c) for c in text),
            color=colour,
            family=FONT,
            size=14 if title else 11,
            weight=weight,
            horizontalalignment=align,
            parse_math=False,
        )
