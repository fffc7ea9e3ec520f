"""A KV cache of fixed capacity, which a step reads but does not copy.

WebNN cannot write to a part of a tensor. So a step writes only to the *page*, one small tensor with the newest
positions of every layer, and a second graph stores each full page in the *past*, which has a tensor for each key and
value. The past holds the positions before `page_start`, and the page those from there on. Their *slots* are numbered in
that order. The *room* is the number of slots in the past.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from ..._graph.nodes import Graph, Value
from ..._graph.sizes import Dimension, Shape, Size
from ..._operators.builder import Builder
from ..._operators.composites.group_query_attention import LOWEST


class CacheLayout(NamedTuple):
    entries: Sequence[tuple[int, ...]]  # The number of heads and their size, for each key and value.
    page: int
    room: Dimension  # The slots of the past.

    def shapes(self, slots: Size) -> list[Shape]:
        return [(1, heads, slots, size) for heads, size in self.entries]

    @property
    def page_sizes(self) -> list[int]:
        return [heads * self.page * size for heads, size in self.entries]

    def inputs(self) -> dict[str, Value]:
        past = {f"past.{index}": Value(shape, "float32") for index, shape in enumerate(self.shapes(self.room))}
        return {"page": Value((sum(self.page_sizes),), "float32"), **past}

    def split_page(self, b: Builder[Value], page: Value) -> list[Value]:
        return list(map(b.reshape, b.split(page, self.page_sizes), self.shapes(self.page)))


def store_graph(layout: CacheLayout) -> Graph:
    """The graph that moves a page into the past, whose room may change. `sources` has the old slot of each new one."""
    b = Builder[Value]()
    next_room = Dimension("next_room", 1, layout.room.max_size)
    b.dimensions.update({x.name: x for x in (layout.room, next_room)})
    inputs = {"sources": Value((next_room,), "int32"), **layout.inputs()}
    outputs = {
        f"next_past.{index}": b.gather(b.concat([inputs[f"past.{index}"], page], 2), inputs["sources"], axis=2)
        for index, page in enumerate(layout.split_page(b, inputs["page"]))
    }
    return b.finish(inputs, outputs)


class PagedCache:
    """The cache during a step that reads `length` tokens from position `start`. They must all fall within the page."""

    def __init__(self, b: Builder[Value], layout: CacheLayout, length: Dimension) -> None:
        self._b, self._layout, self._length = b, layout, length
        self.inputs = {name: Value((1,), "int32") for name in ("start", "page_start")} | layout.inputs()
        self.slots = layout.room + layout.page
        self.part_sizes = layout.room, layout.page
        self._past = [self.inputs[f"past.{index}"] for index in range(len(layout.entries))]
        self._page = layout.split_page(b, self.inputs["page"])
        self._written: dict[int, Value] = {}
        # The bounds let a browser that lacks int64 compute positions in int32.
        most = layout.room.max_size
        self._page_start = b.clamp(self.inputs["page_start"], min_value=0, max_value=most)
        self.start = b.clamp(self.inputs["start"], min_value=0, max_value=(most or 0) + layout.page)
        self.positions = b.add(self.start, self._count(length))
        self._slot_positions = b.concat(
            [self._count(layout.room), b.add(self._page_start, self._count(layout.page))], 0
        )

    def has_written(self, index: int) -> bool:
        return index in self._written

    def write(self, index: int, new: Value) -> None:
        """Put the tokens' keys or values, of shape [1, heads, length, size], in the page."""
        b, page = self._b, self._layout.page
        row = b.sub(b.add(self._count(page), self._page_start), self.start)
        sources = b.where(b.lesser(row, self._number(0)), self._count(page), b.add(row, self._number(page)))
        sources = b.min(sources, self._number(page + self._length - 1))
        self._written[index] = b.gather(b.concat([self._page[index], b.to(new, "float32")], 2), sources, axis=2)

    def parts(self, index: int) -> list[Value]:
        """The past and the page of an entry that was written."""
        return [self._past[index], self._written[index]]

    def filled(self) -> Value:
        """Which slots hold a position that has been read, or is read in this step."""
        b, slots, room = self._b, self._count(self.slots), self._number(self._layout.room)
        end = b.where(b.lesser(slots, room), self._page_start, b.add(self.start, self._number(self._length)))
        return b.lesser(self._slot_positions, end)

    def next_page(self) -> Value:
        b = self._b
        return b.concat([b.reshape(self._written[i], [size]) for i, size in enumerate(self._layout.page_sizes)], 0)

    def attend(
        self, query: Value, key: int, value: int, scale: float, bias: Value | None = None, softcap: float = 0
    ) -> Value:
        """Causal attention to two entries that were written. `bias` has a term for the score of each slot."""
        b = self._b
        query = b.mul(b.to(query, "float32"), b.scalar(scale, "float32"))
        scores = b.concat([b.grouped_matmul(query, b.permuted(x, [0, 1, 3, 2])) for x in self.parts(key)], 3)
        if softcap:
            scores = b.mul(b.tanh(b.div(scores, b.like(softcap, scores))), b.like(softcap, scores))
        visible = b.logical_and(self.filled(), b.greater_or_equal(self._distances(), self._number(0)))
        mask = b.where(visible, b.like(0, scores) if bias is None else bias, b.like(LOWEST, scores))
        weights = b.split(b.softmax(b.add(scores, mask), 3), self.part_sizes, axis=3)
        return b.add(*map(b.grouped_matmul, weights, self.parts(value)))

    def window(self, size: int) -> Value:
        """The bias with which each token sees only the newest `size` positions."""
        b = self._b
        is_inside = b.lesser(self._distances(), self._number(size))
        return b.where(is_inside, b.scalar(0, "float32"), b.scalar(-math.inf, "float32"))

    # A model that was written for a growing cache sees this one as padded on the left, as in a batch of prompts. In
    # that order the tokens of the step come last, and every distance between two positions is kept.

    def padding_mask(self) -> Value:
        return self._b.greater_or_equal(self._count(self.slots), self._padding())

    def padded_past(self, index: int) -> Value:
        """An entry's past in the padded order. This copies the whole entry, which `attend` does not."""
        whole = self._b.concat([self._past[index], self._page[index]], 2)
        return self._b.gather(whole, self._padded_slots(self.slots - self._length), axis=2)

    def in_padded_order(self, by_slot: Value) -> Value:
        """Reorder the last axis, from the order of the slots to the padded order."""
        return self._b.gather(by_slot, self._padded_slots(self.slots), axis=len(by_slot.shape) - 1)

    def by_slot(self, padded: Value) -> Value:
        """The inverse of `in_padded_order`, for the slots that are filled."""
        b = self._b
        places = b.min(b.add(self._slot_positions, self._padding()), self._number(self.slots - 1))
        return padded if padded.shape[-1] == 1 else b.gather(padded, places, axis=len(padded.shape) - 1)

    def _padded_slots(self, count: Size) -> Value:
        b = self._b
        positions = b.max(b.sub(self._count(count), self._padding()), self._number(0))
        in_page = b.add(b.sub(positions, self._page_start), self._number(self._layout.room))
        return b.where(b.lesser(positions, self._page_start), positions, in_page)

    def _padding(self) -> Value:
        return self._b.sub(self._number(self.slots - self._length), self.start)

    def _distances(self) -> Value:
        return self._b.sub(self._b.reshape(self.positions, [1, 1, self._length, 1]), self._slot_positions)

    def _count(self, size: Size) -> Value:
        return self._b.range(0, size, data_type="int32")

    def _number(self, size: Size) -> Value:
        return self._b.size(size, "int32")
