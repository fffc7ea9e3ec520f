"""From a `Decoder` to the graphs and the settings that `runtime/decoder.mjs` takes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ..._errors import NotSupportedError, ValidationError
from ..._graph.data_types import Array
from ..._graph.nodes import Graph
from ..._graph.signature import evaluate_shape
from ..._graph.sizes import Dimension
from ..._passes.specialization import specialize
from ..processing import evaluated
from .paged_cache import CacheLayout, store_graph
from .source import Decoder
from .step import step_graph

LEAST_CONTEXT = 8

_PAGE = 32  # The positions in the cache's page, which is also the most tokens that one step reads.
_FIRST_ROOM = 512 - _PAGE
_GROWTH = 4
_TOLERANCE = 1e-3


class Decoding(NamedTuple):
    graphs: dict[str | None, Graph]  # "decoder", and "store" for its cache.
    settings: dict[str, object]  # For the JavaScript class `Decoder`.
    dims: dict[str, int]  # The sizes of a first prompt, for `load`.
    context: int


def convert_decoder(decoder: Decoder, context: int) -> Decoding:
    """Rewrite a decoder to use a paged KV cache that holds `context` tokens."""
    page = min(_PAGE, context // 2)
    length, past = Dimension("length", 1, page), Dimension("past", 1, context - 1)
    source = decoder.graph(length, past)
    try:
        specialize(source, {past.name: context - 1, length.name: 1})
    except ValidationError:  # If a model slices a table of masks, as GPT-Neo does, PyTorch rules out its last row.
        context -= 1
    pasts = [value.shape for name, value in source.inputs.items() if name.startswith("past.")]
    entries = [evaluate_shape((heads, size), {}) for _, heads, _, size in pasts]
    layout = CacheLayout(entries, page, Dimension("room", 1, context - page))
    rooms = _rooms(context, page)
    return Decoding(
        {"decoder": step_graph(source, layout, length, past), "store": store_graph(layout)},
        {"page": page, "rooms": rooms},
        {"length": page, "room": rooms[0], "next_room": rooms[0]},
        context,
    )


def _rooms(context: int, page: int) -> list[int]:
    """The capacities that the past grows through. A larger one slows each step, and on WebNN each costs a build."""
    rooms = [_FIRST_ROOM]
    while 2 * (rooms[-1] + page) <= context:
        rooms.append(_GROWTH * (rooms[-1] + page) - page)
    return [*rooms[:-1], context - page]


def check_decoding(
    decoding: Decoding, tokens: Sequence[int], expected: Array, what: str, others: Mapping[str, Array] | None = None
) -> None:
    """Refuse a model that does not give its own logits, `expected`, after reading five tokens through the cache.

    The rewrite relies on the model to take padding on the left. `others` has any further inputs of the step.
    """
    step, store = decoding.graphs["decoder"], decoding.graphs["store"]
    room = {"room": 4, "next_room": 4}
    cache = {
        name: np.zeros(evaluate_shape(value.shape, room), np.float32)
        for name, value in store.inputs.items()
        if name != "sources"
    }

    def read(start: int, end: int) -> dict[str, Array]:
        numbers = {"input_ids": [tokens[start:end]], "start": [start], "page_start": [start], "last": [end - start - 1]}
        feeds = {name: np.array(x, np.int32) for name, x in numbers.items()}
        return evaluated(step, room | {"length": end - start}, {**feeds, **cache, **(others or {})})

    cache["page"] = read(0, 3)["next_page"]
    stored = evaluated(store, room, {**cache, "sources": np.array([4, 5, 6, 0], np.int32)})
    cache |= {name.removeprefix("next_"): x for name, x in stored.items()}
    if not np.abs(read(3, 5)["logits"] - expected).max() <= _TOLERANCE * np.abs(expected).max():
        raise NotSupportedError(
            f"{what} gives other results with a KV cache of fixed room. It may not be causal, or may not take padding"
        )
