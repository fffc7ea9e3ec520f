"""A sequence-to-sequence model as its authors wrote it, and the part of its decoder that need run only once."""

from __future__ import annotations

import abc

from ..._graph.data_types import Array
from ..._graph.nodes import Graph, Value, live_graph
from ..._graph.sizes import Dimension
from ..decoding.source import Decoder


class EncoderDecoder(Decoder):
    """The decoder's graph also takes the encoder's `states`."""

    states: Value  # The graph's input for the encoder's states. Set it before calling `graph`.

    @abc.abstractmethod
    def encoder_graph(self, example: Array, length: Dimension | None) -> Graph:
        """The encoder, for features like the example. If there is a `length`, it is their second axis."""

    @abc.abstractmethod
    def encode(self, features: Array) -> Array:
        """The states of the original encoder. Later calls of `logits` attend to them."""


def split_off_cross_attention(step: Graph) -> tuple[Graph, Graph]:
    """What depends only on the `states`, and the rest of a step. The first gives the second its inputs `cross.N`."""
    inputs = dict(step.inputs)
    encoded, changing = {inputs.pop("states")}, set(inputs.values())
    handed_over: dict[Value, str] = {}
    for node in step.nodes:
        if not changing.isdisjoint(node.inputs):
            changing.update(node.outputs)
            for value in filter(encoded.__contains__, node.inputs):
                handed_over.setdefault(value, f"cross.{len(handed_over)}")
        elif not encoded.isdisjoint(node.inputs):
            encoded.update(node.outputs)
    cross = {name: value for value, name in handed_over.items()}
    rest = [node for node in step.nodes if encoded.isdisjoint(node.outputs)]
    return (
        live_graph({"states": step.inputs["states"]}, step.constants, step.nodes, cross),
        live_graph(inputs | cross, step.constants, rest, step.outputs),
    )
