"""Places a graph's boxes and arrows in columns, left to right, with few crossings."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from statistics import fmean

BOX_HEIGHT = 48
_COLUMN_GAP = 46
_ROW_GAP = 16
_LANE_HEIGHT = 2
_MARGIN = 20
_SWEEPS = 6
_MIN_WIDTH_TO_FILL = 1100
# A longer arrow passes behind the boxes, so that the work follows the graph's size.
_MAX_COLUMNS_ROUTED = 12

Slot = tuple[str, int]
"""A node in its own column, or the lane that its arrows share through a later column."""
Point = tuple[float, float]


@dataclass
class Layout:
    """Holds a drawing's size, each box's top left corner and each arrow's path."""

    box_width: int
    width: float = 0
    height: float = 0
    corners: dict[str, Point] = field(default_factory=dict)
    arrows: dict[tuple[str, str], str] = field(default_factory=dict)
    """Holds an SVG path for each edge."""


def lay_out(inputs: Mapping[str, Sequence[str]], box_width: int) -> Layout:
    """Lay out a graph whose `inputs` are upstream first, with unconnected parts in rows."""
    layout = Layout(box_width)
    parts = [_Part(part, box_width) for part in _connected_parts(inputs)]
    room = max([_MIN_WIDTH_TO_FILL, *(part.width for part in parts)])
    left = top = bottom = float(_MARGIN)
    for part in parts:
        if left + part.width > room + _MARGIN:
            left, top = _MARGIN, bottom + 2 * _ROW_GAP
        part.draw(layout, left, top)
        bottom = max(bottom, top + part.height)
        layout.width = max(layout.width, left + part.width + _MARGIN)
        left += part.width + _COLUMN_GAP
    layout.height = bottom + _MARGIN
    return layout


def _connected_parts(inputs: Mapping[str, Sequence[str]]) -> list[dict[str, Sequence[str]]]:
    """Split a graph into its connected components, the largest first."""
    neighbours = {node: list(sources) for node, sources in inputs.items()}
    for node, sources in inputs.items():
        for source in sources:
            neighbours[source].append(node)
    roots: dict[str, str] = {}
    parts: dict[str, dict[str, Sequence[str]]] = defaultdict(dict)
    for node, sources in inputs.items():
        waiting = [node]
        while waiting:
            if (reached := waiting.pop()) not in roots:
                roots[reached] = node
                waiting += neighbours[reached]
        parts[roots[node]][node] = sources
    return sorted(parts.values(), key=len, reverse=True)


class _Part:
    def __init__(self, inputs: Mapping[str, Sequence[str]], box_width: int) -> None:
        self._box_width, self._pitch = box_width, box_width + _COLUMN_GAP
        self._column_of = _columns_of(inputs)
        self._routes = {(a, b): self._route(a, b) for b, sources in inputs.items() for a in sources}
        # Starting in the order of their names keeps each folder together.
        ranks = {node: float(rank) for rank, node in enumerate(sorted(inputs))}
        self._middles = {slot: ranks[slot[0]] for slot in self._column_of.items()}
        before: dict[Slot, list[Slot]] = defaultdict(list)
        after: dict[Slot, list[Slot]] = defaultdict(list)
        for a, b in dict.fromkeys(s for route in self._routes.values() for s in pairwise(route)):
            self._middles[b] = ranks[b[0]]
            before[b].append(a)
            after[a].append(b)
        columns: list[list[Slot]] = [[] for _ in range(max(self._column_of.values()) + 1)]
        for slot in self._middles:
            columns[slot[1]].append(slot)
        for sweep in range(2 * _SWEEPS + 1):
            for column in reversed(columns) if sweep % 2 else columns:
                self._settle(column, after if sweep % 2 else before)
        around = {slot: before[slot] + after[slot] for slot in self._middles}
        for column in columns * _SWEEPS:  # One-sided sweeps untangle; these straighten.
            self._settle(column, around)
        top = min(middle - self._height(slot) / 2 for slot, middle in self._middles.items())
        self._middles = {slot: middle - top for slot, middle in self._middles.items()}
        self.height = max(middle + self._height(slot) / 2 for slot, middle in self._middles.items())
        self.width = len(columns) * self._pitch - _COLUMN_GAP

    def draw(self, layout: Layout, left: float, top: float) -> None:
        def entrance(slot: Slot) -> Point:
            return round(left + slot[1] * self._pitch), round(top + self._middles[slot])

        for slot in self._column_of.items():
            x, y = entrance(slot)
            layout.corners[slot[0]] = x, y - BOX_HEIGHT // 2
        for edge, route in self._routes.items():
            layout.arrows[edge] = "".join(self._path(list(map(entrance, route))))

    def _path(self, entrances: Sequence[Point]) -> Iterator[str]:
        for step, ((left, y), (next_x, next_y)) in enumerate(pairwise(entrances)):
            x, bend = left + self._box_width, _COLUMN_GAP // 2
            yield f"H{x}" if step else f"M{x} {y}"
            yield f"C{x + bend} {y} {next_x - bend - 6} {next_y} {next_x - 6} {next_y}"

    def _route(self, source: str, reader: str) -> list[Slot]:
        first, last = self._column_of[source], self._column_of[reader]
        crossed = range(first + 1, last) if last - first <= _MAX_COLUMNS_ROUTED else ()
        return [(source, first), *((source, column) for column in crossed), (reader, last)]

    def _height(self, slot: Slot) -> int:
        return BOX_HEIGHT if self._column_of[slot[0]] == slot[1] else _LANE_HEIGHT

    def _settle(self, column: list[Slot], neighbours: Mapping[Slot, list[Slot]]) -> None:
        """Put each slot as level with its neighbours as the others in its column allow."""
        wished = {s: fmean([self._middles[n] for n in neighbours.get(s) or [s]]) for s in column}
        column.sort(key=wished.__getitem__)
        offsets = [0.0]
        for above, below in pairwise(map(self._height, column)):
            offsets.append(offsets[-1] + (above + below) / 2 + _ROW_GAP)
        # Slots that would overlap move as one block, to the mean of their wishes.
        blocks: list[tuple[float, int]] = []
        for slot, offset in zip(column, offsets, strict=True):
            total, count = wished[slot] - offset, 1
            while blocks and blocks[-1][0] / blocks[-1][1] > total / count:
                total, count = total + blocks[-1][0], count + blocks.pop()[1]
            blocks.append((total, count))
        shifts = (total / count for total, count in blocks for _ in range(count))
        for slot, offset, shift in zip(column, offsets, shifts, strict=True):
            self._middles[slot] = offset + shift


def _columns_of(inputs: Mapping[str, Sequence[str]]) -> dict[str, int]:
    """Put each node one column past its last input, and a source just before its first reader."""
    columns: dict[str, int] = {}
    read_in = defaultdict(list)
    for node, sources in inputs.items():
        earlier = [source for source in sources if source in columns]
        columns[node] = max((columns[source] + 1 for source in earlier), default=0)
        for source in earlier:
            read_in[source].append(columns[node])
    return columns | {node: min(read) - 1 for node, read in read_in.items() if not inputs[node]}
