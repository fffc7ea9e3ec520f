"""Activations that are quantized to 16 bits.

WebNN has no such integers. But in a QDQ model only DequantizeLinear reads them, so they never need to be stored.
"""

from __future__ import annotations

import functools
from collections.abc import Mapping

import numpy as np
import onnx
from onnx import TensorProto

from ._protos import domain_of, names_read
from ._registry import MICROSOFT
from ._tensor import ImportBuilder, Tensor

_LEAST: dict[int, int] = {TensorProto.UINT16: 0, TensorProto.INT16: -(2**15)}


class SixteenBitPairs:
    """Follows the import of one graph. The QuantizeLinear of a pair gives the floats that the pair would."""

    def __init__(self, b: ImportBuilder, graph: onnx.GraphProto, relied_on: set[Tensor]) -> None:
        """`relied_on` gets the tensors whose shapes a WebNN node is built for."""
        self._b, self._graph, self._relied_on = b, graph, relied_on
        self._rounded: set[str] = set()

    def convert(self, node: onnx.NodeProto, given: Mapping[str, Tensor]) -> list[Tensor]:
        """The node's result if it is half of such a pair, and otherwise nothing."""
        if _is(node, "DequantizeLinear") and node.input[0] in self._rounded:
            return [given[node.input[0]]]
        if not _is(node, "QuantizeLinear"):
            return []
        x, scale, zero = (given[name].known for name in node.input)
        if zero.element not in _LEAST or zero.data is None or zero.data.size != 1 or not self._is_undone(node):
            return []
        is_plain = x.element == scale.element == TensorProto.FLOAT and x.ranked and x.key is not None
        if not is_plain or scale.data is None or scale.data.size != 1:
            return []
        self._relied_on.add(x)
        self._rounded.add(node.output[0])
        step, offset = self._b.known(np.reshape(scale.data, ())), zero.data.item() - _LEAST[zero.element]
        return [self._b.adopt(self._b.round_to_16_bits(x, step, zero_point=offset))]

    def _is_undone(self, node: onnx.NodeProto) -> bool:
        """Whether all that reads the node's result dequantizes it, with the same scale and zero point."""
        name = node.output[0]
        return all(info.name != name for info in self._graph.output) and all(
            _is(reader, "DequantizeLinear") and reader.input[:] == [name, *node.input[1:]]
            for reader in self._readers.get(name, ())
        )

    @functools.cached_property
    def _readers(self) -> dict[str, list[onnx.NodeProto]]:
        readers: dict[str, list[onnx.NodeProto]] = {}
        for node in self._graph.node:
            for name in names_read(node):
                readers.setdefault(name, []).append(node)
        return readers


def _is(node: onnx.NodeProto, op_type: str) -> bool:
    """Whether it is this operator, with a zero point, and with no attribute that matters to a single scale."""
    if node.op_type != op_type or domain_of(node) not in ("", MICROSOFT):
        return False
    is_whole = len(node.input) == 3 and all(node.input) and len(node.output) == 1
    return is_whole and all(attribute.name in ("axis", "saturate") or not attribute.i for attribute in node.attribute)
