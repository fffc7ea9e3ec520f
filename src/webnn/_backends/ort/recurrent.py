"""Lowering rules for GRU and LSTM."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from onnx import TensorProto, helper

from ..._graph.nodes import Node
from .emitter import Emitter
from .table import lowers

_DIRECTIONS = {"forward": "forward", "backward": "reverse", "both": "bidirectional"}


def _weights(e: Emitter, node: Node, order: str) -> list[str]:
    """The two weights and the two biases, with their gates in the given order."""
    layout, size = node.options["layout"], node.options["hidden_size"]

    def arranged(name: str) -> str:
        if name not in node.operands:
            return e.filled([node.output.shape[0], len(order) * size], 0)
        if layout == order:
            return e[node.operands[name]]
        gates = e.several(len(layout), "Split", e[node.operands[name]], axis=1, num_outputs=len(layout))
        return e("Concat", *(gates[layout.index(gate)] for gate in order), axis=1)

    return [arranged(name) for name in ("weight", "recurrent_weight", "bias", "recurrent_bias")]


def _run(e: Emitter, node: Node, order: str, states: Sequence[str], **attributes: Any) -> list[str]:
    options = node.options
    weight, recurrent_weight, *biases = _weights(e, node, order)
    sequence, *last = e.several(
        1 + len(states),
        node.op.upper(),
        *(e[node.inputs[0]], weight, recurrent_weight, e("Concat", *biases, axis=1), ""),
        *(e[node.operands[name]] if name in node.operands else "" for name in states),
        hidden_size=options["hidden_size"],
        direction=_DIRECTIONS[options["direction"]],
        activations=[name.capitalize() for name in options["activations"]]
        * (2 if options["direction"] == "both" else 1),
        **attributes,
    )
    return [*last, sequence] if options["return_sequence"] else last


@lowers("gru")
def _gru(e: Emitter, node: Node) -> list[str]:
    return _run(e, node, "zrn", ["initial_hidden_state"], linear_before_reset=int(node.options["reset_after"]))


@lowers("lstm")
def _lstm(e: Emitter, node: Node) -> list[str]:
    states = ["initial_hidden_state", "initial_cell_state"]
    if "peephole_weight" not in node.operands:
        return _run(e, node, "iofg", states)
    # ONNX's output gate peeps at the new cell state, and WebNN's at the previous one, so this is a loop of our own.
    operands = [*_weights(e, node, "iofg"), e[node.operands["peephole_weight"]]]
    operands += [e[node.operands[name]] if name in node.operands else e.filled(node.output.shape, 0) for name in states]
    passes = [
        _peephole_pass(e, node, backward, *(e("Gather", operand, e.literal(index), axis=0) for operand in operands))
        for index, backward in enumerate({"forward": [0], "backward": [1], "both": [0, 1]}[node.options["direction"]])
    ]
    return [
        e("Concat", *(e("Unsqueeze", results[index], e.literal([axis])) for results in passes), axis=axis)
        for index, axis in enumerate([0, 0, 1][: len(node.outputs)])
    ]


def _peephole_pass(e: Emitter, node: Node, backward: int, *operands: str) -> list[str]:
    """One direction of an LSTM. Returns the last hidden state, the last cell state and every hidden state."""
    weight, recurrent_weight, bias, recurrent_bias, peephole_weight, *initial = operands
    gate, candidate, squash = (name.capitalize() for name in node.options["activations"])
    projected = e("Add", e("MatMul", e[node.inputs[0]], e("Transpose", weight)), e("Add", bias, recurrent_bias))
    recurrent = e("Transpose", recurrent_weight)
    peepholes = e.several(3, "Split", peephole_weight, num_outputs=3)
    with e.subgraph() as body:
        hidden, cell, step = e.fresh(), e.fresh(), e.fresh()
        *sums, g = e.several(4, "Split", e("Add", step, e("MatMul", hidden, recurrent)), axis=1, num_outputs=4)
        i, o, f = (e(gate, e("Add", x, e("Mul", peephole, cell))) for x, peephole in zip(sums, peepholes, strict=True))
        new_cell = e("Add", e("Mul", f, cell), e("Mul", i, e(candidate, g)))
        new_hidden = e("Mul", o, e(squash, new_cell))
        results = new_hidden, new_cell, e("Identity", new_hidden)
        for field, names in ((body.input, (hidden, cell, step)), (body.output, results)):
            field.extend(helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in names)
    directions = {"scan_input_directions": [backward], "scan_output_directions": [backward]}
    return e.several(3, "Scan", *initial, projected, body=body, num_scan_inputs=1, **directions)
