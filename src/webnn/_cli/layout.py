"""A layered drawing of a directed acyclic graph, after Sugiyama. Its work is linear in the size of the picture."""

from __future__ import annotations

import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field

_GAP, _LANE = 14, 4
_SWEEPS = 4


@dataclass(eq=False)
class Spot:
    """A node, or a dummy node where the edges from one node pass through a row."""

    row: int
    width: float
    x: float = 0  # The position of its centre.
    above: list[Spot] = field(default_factory=list)
    below: list[Spot] = field(default_factory=list)


def lay_out(widths: Sequence[float], sources: Sequence[Sequence[int]]) -> list[list[Spot]]:
    """For each node, a list of spots: the node's own, then a dummy for each further row that its edges cross.

    `sources` lists the predecessors of each node, in topological order. The edges from one node share their dummies;
    otherwise the mask that every layer of a transformer reads would fill the picture.
    """
    rows = _rows(sources)
    trails = [[Spot(row, width)] for row, width in zip(rows, widths, strict=True)]
    for target, read in enumerate(sources):
        for trail in (trails[source] for source in read):
            while trail[-1].row < rows[target] - 1:
                trail.append(Spot(trail[-1].row + 1, _LANE))
                _link(trail[-2], trail[-1])
            _link(trail[rows[target] - 1 - trail[0].row], trails[target][0])
    layers: list[list[Spot]] = [[] for _ in range(max(rows) + 1)]
    spots = [spot for trail in trails for spot in trail]
    for spot in spots:
        layers[spot.row].append(spot)
    for sweep in range(2 * _SWEEPS + 1):
        upward = sweep % 2 == 1
        for layer in reversed(layers) if upward else layers:
            _place(layer, upward)
    left = min(spot.x - spot.width / 2 for spot in spots)
    for spot in spots:
        spot.x -= left
    return trails


def _link(upper: Spot, lower: Spot) -> None:
    upper.below.append(lower)
    lower.above.append(upper)


def _rows(sources: Sequence[Sequence[int]]) -> list[int]:
    """Each node goes just above its first reader, so that a side input is drawn where it is used."""
    rows: list[int] = []
    for read in sources:
        rows.append(max((rows[source] + 1 for source in read), default=0))
    lowest: dict[int, int] = {}
    for node in reversed(range(len(rows))):
        rows[node] = lowest.get(node, rows[node])
        for source in sources[node]:
            lowest[source] = min(lowest.get(source, rows[node]), rows[node] - 1)
    return rows


def _place(layer: list[Spot], upward: bool) -> None:
    """Put each spot as near to the middle of its neighbours as it can be without overlap: an isotonic regression."""
    wanted = {spot: statistics.fmean(x.x for x in (spot.below if upward else spot.above) or [spot]) for spot in layer}
    layer.sort(key=wanted.__getitem__)
    offsets, edge = [], 0.0
    blocks: list[tuple[float, int]] = []  # Runs of spots that touch: the sum of their ideal shifts, and their count.
    for spot in layer:
        offsets.append(edge + spot.width / 2)
        edge += spot.width + _GAP
        total, count = wanted[spot] - offsets[-1], 1
        while blocks and blocks[-1][0] / blocks[-1][1] > total / count:
            before = blocks.pop()
            total, count = total + before[0], count + before[1]
        blocks.append((total, count))
    shifts = (total / count for total, count in blocks for _ in range(count))
    for spot, offset, shift in zip(layer, offsets, shifts, strict=True):
        spot.x = offset + shift
