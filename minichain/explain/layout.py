"""Coordinates for a diagram's boxes, and paths for its edges that cross no box.

A short edge within a lane curves from row to row. Any other leaves its box sideways, runs up
or down the gutter beside the lane of its target, and enters sideways. Where another box
is in the way, it uses the gap between two rows.
"""

from collections import Counter, defaultdict
from itertools import pairwise
from typing import NamedTuple

from minichain.explain.diagram import Box, Diagram, Edge
from minichain.explain.lanes import Lane, Slot, arrange, assign_rows, thread
from minichain.explain.text import columns, pass_name

# Sizes in pixels. The font has a fixed width, so text can be measured without it.
TITLE_CELL, DETAIL_CELL, LINE = 8.5, 6.7, 15
MARGIN, PADDING, HEADING, GAP, TRACK = 12, 16, 42, 26, 7
# Where edges meet the side of a box, from its middle, in order of use.
PORTS = (0, 8, -8, 4, -4)
# In rows. Longer edges would each widen the lane; in the gutter they can share a line.
LONGEST_CURVE = 9
LEGEND = {"tie": "what its backward applied", "array": "used as a plain array"}

Point = tuple[float, float]


class Rectangle(NamedTuple):
    left: float
    top: float
    width: float
    height: float

    @property
    def x(self) -> float:
        return self.left + self.width / 2

    @property
    def y(self) -> float:
        return self.top + self.height / 2

    @property
    def heading(self) -> Point:
        return self.x, self.top + 25

    def baseline(self, line: int) -> Point:
        """Return where the middle of a box's line of text goes."""
        return self.x, self.top + (22 + LINE * line if line else 21)


class Route(NamedTuple):
    points: list[Point]
    #: Whether to join the points with curves, or with lines that turn at right angles.
    curved: bool


class Tracks:
    """Parallel lines in one gutter or gap. Edges from one box may share a line."""

    def __init__(self) -> None:
        self.lines: list[list[tuple[Box, float, float]]] = []

    def take(self, owner: Box, *ends: float) -> int:
        """Reserve a stretch on the first line that has it free, and return its number."""
        low, high = min(ends), max(ends)
        number = next(
            number
            for number, line in enumerate([*self.lines, []])
            if all(other is owner or high < start or end < low for other, start, end in line)
        )
        if number == len(self.lines):
            self.lines.append([])
        self.lines[number].append((owner, low, high))
        return number

    def offset(self, number: int) -> float:
        """Return how far a line lies from the middle."""
        return (number - (len(self.lines) - 1) / 2) * TRACK


class End(NamedTuple):
    """How an edge gets from one of its boxes to the gutter."""

    box: Box
    #: 1 if the gutter is to the right, else -1.
    side: int
    #: The row below the gap to use, or None to go straight.
    gap: int | None
    track: int


class Layout:
    """A diagram's ``columns``, ``boxes``, ``paths`` and footer, in ``width`` by ``height``."""

    def __init__(self, diagram: Diagram) -> None:
        self.slots = assign_rows(diagram)
        # Lanes that run the usual way for their pass come first.
        lanes = {slot.lane for slot in self.slots.values()}
        self.lanes = sorted(lanes, key=lambda l: (l.order, l.direction * (-1) ** (l.order + 1)))
        self.rows: dict[int, list[Slot]] = defaultdict(list)
        for box, slot in self.slots.items():
            slot.width = _size(box)[0]
            self.rows[slot.row].append(slot)

        chains = [
            (edge, thread(self.slots[edge.source], self.slots[edge.target]))
            for edge in diagram.edges
            if self._in_lane(edge)
        ]
        everything = [*self.slots.values(), *(s for _, chain in chains for s in chain[1:-1])]
        widths = {l: arrange([s for s in everything if s.lane == l]) for l in self.lanes}

        # Gutter i is to the left of lane i, and gap i is above row i.
        self.gutters: dict[int, Tracks] = defaultdict(Tracks)
        self.gaps: dict[int, Tracks] = defaultdict(Tracks)
        crossing = [edge for edge in diagram.edges if not self._in_lane(edge)]
        plans = [(edge, self._plan(edge)) for edge in crossing]

        self._set_heights()
        self._set_widths(widths)
        self.boxes = {box: self._rectangle(box) for box in diagram.boxes}
        self.ports: dict[tuple[Box, int], list[Box]] = defaultdict(list)
        self.drawn: Counter[tuple[Slot, Slot]] = Counter()
        self.paths = [(edge, self._route(edge, *plan)) for edge, plan in plans]
        self.paths += [(edge, self._curve(edge, chain)) for edge, chain in chains]
        self._add_footer(diagram)

    def _in_lane(self, edge: Edge) -> bool:
        source, target = self.slots[edge.source], self.slots[edge.target]
        rows = (target.row - source.row) * source.lane.direction
        return source.lane == target.lane and 0 < rows <= LONGEST_CURVE

    def _plan(self, edge: Edge) -> tuple[End, End, int, int]:
        source, target = self.slots[edge.source], self.slots[edge.target]
        lane = self.lanes.index(target.lane)
        gutter = lane if self.lanes.index(source.lane) < lane else lane + 1
        start = self._end(edge.source, edge.source, gutter, below=target.row > source.row)
        end = self._end(edge.source, edge.target, gutter, below=source.row > target.row)
        return start, end, gutter, self.gutters[gutter].take(edge.source, source.row, target.row)

    def _end(self, owner: Box, box: Box, gutter: int, below: bool) -> End:
        slot = self.slots[box]
        here, there = (self.lanes.index(slot.lane), slot.x), (gutter - 0.5, 0.0)
        low, high = sorted([here, there])
        side = 1 if there > here else -1
        if not any(low < (self.lanes.index(s.lane), s.x) < high for s in self.rows[slot.row]):
            return End(box, side, None, 0)
        gap = slot.row + below
        return End(box, side, gap, self.gaps[gap].take(owner, low[0], high[0]))

    def _set_heights(self) -> None:
        heights: dict[int, float] = defaultdict(float)
        for box, slot in self.slots.items():
            heights[slot.row] = max(heights[slot.row], _size(box)[1])
        self.gap_y: dict[int, float] = {}
        self.row_y: dict[int, tuple[float, float]] = {}  # top and bottom
        y: float = MARGIN + HEADING
        first, last = min(heights, default=0), max(heights, default=0)
        for row in range(first, last + 2):
            gap = (GAP if first < row <= last else 0) + TRACK * len(self.gaps[row].lines)
            self.gap_y[row] = y + gap / 2
            self.row_y[row] = y + gap, y + gap + heights[row]
            y = self.row_y[row][1]
        self.height = y + PADDING + MARGIN

    def _set_widths(self, widths: dict[Lane, float]) -> None:
        self.gutter_x: dict[int, float] = {}
        self.lane_x: dict[Lane, float] = {}
        #: The background of each pass.
        self.columns: dict[int, Rectangle] = {}
        x: float = 0
        for i in range(len(self.lanes) + 1):
            gutter = MARGIN + TRACK * len(self.gutters[i].lines)
            self.gutter_x[i] = x + gutter / 2
            x += gutter
            for lane in self.lanes[i : i + 1]:
                width = max(widths[lane], TITLE_CELL * len(pass_name(lane.order))) + 2 * PADDING
                self.lane_x[lane] = x + (width - widths[lane]) / 2
                left = self.columns[lane.order].left if lane.order in self.columns else x
                x += width
                self.columns[lane.order] = Rectangle(
                    left, MARGIN, x - left, self.height - 2 * MARGIN
                )
        self.width = x

    def _rectangle(self, box: Box) -> Rectangle:
        slot, (width, height) = self.slots[box], _size(box)
        x, y = self.lane_x[slot.lane] + slot.x, sum(self.row_y[slot.row]) / 2
        return Rectangle(x - width / 2, y - height / 2, width, height)

    def _curve(self, edge: Edge, chain: list[Slot]) -> Route:
        step = chain[0].lane.direction
        points: list[Point] = []
        for earlier, later in pairwise(chain):
            points.append((self._fan(earlier, later, earlier.after), self._y(earlier, step)))
            points.append((self._fan(later, earlier, later.before), self._y(later, -step)))
        source, target = self.boxes[edge.source], self.boxes[edge.target]
        start = points[0][0], source.y + step * source.height / 2
        end = points[-1][0], target.y - step * target.height / 2
        return Route([start, *points, end], curved=True)

    def _y(self, slot: Slot, side: int) -> float:
        return self.row_y[slot.row][side > 0]

    def _fan(self, slot: Slot, other: Slot, neighbours: list[Slot]) -> float:
        """Spread the edges that meet one side of a box, in the order of their other ends."""
        places = sorted(neighbour.x for neighbour in neighbours)
        # x * x has two edges between the same boxes, and each needs a place of its own.
        rank = places.index(other.x) + self.drawn[slot, other]
        self.drawn[slot, other] += 1
        spacing = min(16, slot.width / (len(places) + 1))
        return self.lane_x[slot.lane] + slot.x + (rank - (len(places) - 1) / 2) * spacing

    def _route(self, edge: Edge, start: End, end: End, gutter: int, track: int) -> Route:
        x = self.gutter_x[gutter] + self.gutters[gutter].offset(track)
        points = self._reach(edge.source, start, x) + self._reach(edge.source, end, x)[::-1]
        return Route(points, curved=False)

    def _reach(self, owner: Box, end: End, gutter_x: float) -> list[Point]:
        """Return the points from a box to the gutter."""
        box = self.boxes[end.box]
        users = self.ports[end.box, end.side]
        if owner not in users:
            users.append(owner)
        port = PORTS[users.index(owner) % len(PORTS)]
        if end.gap is None:
            return [(box.x + end.side * box.width / 2, box.y + port), (gutter_x, box.y + port)]
        x = box.x + end.side * (box.width / 2 - 18) + port
        y = self.gap_y[end.gap] + self.gaps[end.gap].offset(end.track)
        return [(x, box.top + box.height * (y > box.y)), (x, y), (gutter_x, y)]

    def _add_footer(self, diagram: Diagram) -> None:
        """Make room below the graph for the legend's samples, their captions, and the notes."""
        self.samples: dict[str, Route] = {}
        self.captions: list[tuple[Point, str]] = []
        x, y = MARGIN + 6.0, self.height + 8
        for kind, meaning in LEGEND.items():
            if any(edge.kind == kind for edge in diagram.edges):
                self.samples[kind] = Route([(x, y - 4), (x + 36, y - 4)], curved=False)
                self.captions.append(((x + 44, y), meaning))
                x += 68 + DETAIL_CELL * len(meaning)
        for note in diagram.notes:
            y += 20 * bool(self.captions)
            self.captions.append(((MARGIN + 6, y), note))
        for (x, y), caption in self.captions:
            self.width = max(self.width, x + DETAIL_CELL * columns(caption) + MARGIN)
            self.height = y + MARGIN


def _size(box: Box) -> tuple[float, float]:
    title, *details = box.lines
    width = max([TITLE_CELL * columns(title), *(DETAIL_CELL * columns(line) for line in details)])
    return max(width + 24, 88), 32 + LINE * len(details)
