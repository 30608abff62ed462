"""A diagram as SVG."""

from html import escape

from minichain.explain.arrows import DOT, arrow
from minichain.explain.diagram import Box, Diagram, Edge
from minichain.explain.layout import Layout, Point, Rectangle, Route
from minichain.explain.palette import DARK, LIGHT, Theme, colour_index
from minichain.explain.text import pass_name

# Every rule starts from this class, so that an SVG inside a page leaves the page alone.
ROOT = "minichain-graph"
SHAPES = """
text {font: 11px ui-monospace, Menlo, Consolas, "DejaVu Sans Mono", monospace; white-space: pre}
.title {font-size: 14px; font-weight: 700}
.box text, .column text {text-anchor: middle}
.box rect {stroke-width: 1.2}
.constant rect {stroke-dasharray: 4 3}
.retained rect {stroke-width: 3}
.edge .line {fill: none; stroke-width: 1.5}
.tie .line {stroke-dasharray: 6 4}
.array .line {stroke-dasharray: 0.1 4.5; stroke-width: 2.2; stroke-linecap: round}
"""


def to_svg(diagram: Diagram) -> str:
    layout = Layout(diagram)
    parts = [_column(order, rectangle) for order, rectangle in layout.columns.items()]
    parts += [_edge(edge, path) for edge, path in layout.paths]
    parts += [_box(box, rectangle) for box, rectangle in layout.boxes.items()]
    for kind, path in layout.samples.items():
        parts.append(f'<g class="key edge {kind}">{_arrow(path, kind)}</g>')
    parts += [_text(place, caption) for place, caption in layout.captions]
    width, height = layout.width, layout.height
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" class="{ROOT}" role="img" '
            f'aria-label="computational graph" width="{width:.0f}" height="{height:.0f}" '
            f'viewBox="0 0 {width:.0f} {height:.0f}">',
            f"<style>\n{_scoped(SHAPES + _colours(LIGHT))}",
            f"@media (prefers-color-scheme: dark) {{\n{_scoped(_colours(DARK))}\n}}\n</style>",
            _rect(Rectangle(0, 0, width, height), 16, ' class="paper"'),
            *parts,
            "</svg>\n",
        ]
    )


def _colours(theme: Theme) -> str:
    rules = [
        f".paper, .box rect {{fill: {theme.paper}}}",
        f"text {{fill: {theme.muted}}}",
        f".title {{fill: {theme.ink}}}",
        f".operation text {{fill: {theme.paper}}}",
        f".key .line, .key .head {{stroke: {theme.muted}}}",
        f".key .head {{fill: {theme.muted}}}",
    ]
    for i, (strong, faint) in enumerate(theme.passes):
        rules += [
            f".pass{i}.column rect {{fill: {faint}}}",
            f".pass{i}.column text, .pass{i}.operation rect, .pass{i} .head {{fill: {strong}}}",
            f".pass{i}.box rect, .pass{i} .line {{stroke: {strong}}}",
        ]
    return "\n".join(rules)


def _scoped(rules: str) -> str:
    pairs = [rule.split(" {") for rule in rules.splitlines() if rule]
    return "\n".join(
        f"{', '.join(f'.{ROOT} {one}' for one in selectors.split(', '))} {{{body}"
        for selectors, body in pairs
    )


def _column(order: int, area: Rectangle) -> str:
    heading = _text(area.heading, pass_name(order), "title")
    return f'<g class="column pass{colour_index(order)}">{_rect(area, 10)}{heading}</g>'


def _box(box: Box, area: Rectangle) -> str:
    classes = f"box {box.kind} pass{colour_index(box.order)}{' retained' * bool(box.keepers)}"
    parts = [_rect(area, 14 if box.kind == "operation" else 3)]
    for i, line in enumerate(box.lines):
        parts.append(_text(area.baseline(i), line, "detail" if i else "title"))
    return f'<g class="{classes}" data-box="{box.id}">{"".join(parts)}</g>'


def _edge(edge: Edge, path: Route) -> str:
    source, target, kind = edge
    return (
        f'<g class="edge {kind} pass{colour_index(target.order)}" '
        f'data-source="{source.id}" data-target="{target.id}">{_arrow(path, kind)}</g>'
    )


def _arrow(path: Route, kind: str) -> str:
    line, head, (x, y) = arrow(*path)
    if kind == "tie":
        end = f'<circle class="head" cx="{x:.1f}" cy="{y:.1f}" r="{DOT}"/>'
    else:
        end = f'<path class="head" d="M{_pairs(*head)}Z"/>'
    return f'<path class="line" d="M{_pairs(line[0])}C{_pairs(*line[1:])}"/>{end}'


def _rect(area: Rectangle, radius: int, extra: str = "") -> str:
    return (
        f'<rect{extra} x="{area.left:.1f}" y="{area.top:.1f}" '
        f'width="{area.width:.1f}" height="{area.height:.1f}" rx="{radius}"/>'
    )


def _text(place: Point, text: str, kind: str = "detail") -> str:
    x, y = place
    return f'<text class="{kind}" x="{x:.1f}" y="{y:.1f}">{escape(text)}</text>'


def _pairs(*points: Point) -> str:
    return " ".join(f"{x:.1f},{y:.1f}" for x, y in points)
