"""Lowering rules for GRU and LSTM: the engine's kernel where it is right, and a loop over the cell elsewhere."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from onnx import TensorProto, helper

from ..._graph.nodes import Node, Value
from ..._passes.driver import Rewriter, fragment
from .emitter import Emitter
from .rules import lowers

_STATES = {"gru": ["hidden_state"], "lstm": ["hidden_state", "cell_state"]}
_ONNX_GATES = {"gru": "zrn", "lstm": "iofg"}
ONNX_DIRECTIONS = {"forward": "forward", "backward": "reverse", "both": "bidirectional"}


@lowers("gru", "lstm")
def _recurrent(e: Emitter, node: Node) -> list[str]:
    """The kernels clip what goes into a gate, which turns NaN into a number. So they get finite data only."""
    if _has_peephole(node):
        return _loops(e, node)
    kernel_inputs = _kernel_inputs(e, node)
    total = e("Sum", *(e("ReduceSum", e[value], keepdims=0) for value in node.inputs))
    with e.subgraph() as exact:
        _declare(exact.output, _loops(e, node))
    with e.subgraph() as fast:
        _declare(fast.output, _kernel(e, node, kernel_inputs))
    return e.several(len(node.outputs), "If", e("IsNaN", e("Sub", total, total)), then_branch=exact, else_branch=fast)


def without_branch(e: Emitter, node: Node) -> list[str]:
    """The rule for a provider that cannot run the branch. It does not keep every NaN."""
    return _loops(e, node) if _has_peephole(node) else _kernel(e, node, _kernel_inputs(e, node))


def _has_peephole(node: Node) -> bool:
    """With a peephole the kernel differs: ONNX's output gate sees the new cell state, and WebNN's the previous one."""
    return "peephole_weight" in node.operands


def _declare(field: Any, names: Iterable[str]) -> None:
    field.extend(helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in names)


def _kernel_inputs(e: Emitter, node: Node) -> list[str]:
    layout, order = node.options["layout"], _ONNX_GATES[node.op]

    def arranged(name: str) -> str:
        if name not in node.operands:
            return e.filled(node.operands["weight"].shape[:2], 0)
        if layout == order:
            return e[node.operands[name]]
        gates = e.several(len(layout), "Split", e[node.operands[name]], axis=1, num_outputs=len(layout))
        return e("Concat", *(gates[layout.index(gate)] for gate in order), axis=1)

    biases = e("Concat", arranged("bias"), arranged("recurrent_bias"), axis=1)
    initial = (node.operands.get(f"initial_{name}") for name in _STATES[node.op])
    states = ("" if value is None else e[value] for value in initial)
    return [e[node.inputs[0]], arranged("weight"), arranged("recurrent_weight"), biases, "", *states]


def kernel_attributes(node: Node, cell: str) -> dict[str, Any]:
    options = node.options
    attributes = {
        "hidden_size": options.get("hidden_size") or node.operands["recurrent_weight"].shape[2],
        "direction": ONNX_DIRECTIONS[options["direction"]],
        "activations": [name.capitalize() for name in options["activations"]] * len(_directions(node)),
    }
    if cell == "gru":
        attributes["linear_before_reset"] = int(options["reset_after"])
    return attributes


def _kernel(e: Emitter, node: Node, inputs: list[str]) -> list[str]:
    attributes = kernel_attributes(node, node.op)
    sequence, *last = e.several(1 + len(_STATES[node.op]), node.op.upper(), *inputs, **attributes)
    return [*last, sequence] if node.options["return_sequence"] else last


def _directions(node: Node) -> list[bool]:
    """For each direction, whether it runs backward."""
    return {"forward": [False], "backward": [True], "both": [False, True]}[node.options["direction"]]


def _loops(e: Emitter, node: Node) -> list[str]:
    loops = [_loop(e, node, index, backward) for index, backward in enumerate(_directions(node))]
    direction_axes = [0] * len(_STATES[node.op]) + ([1] if node.options["return_sequence"] else [])
    return [
        e("Concat", *(e("Unsqueeze", results[index], e.literal([axis])) for results in loops), axis=axis)
        for index, axis in enumerate(direction_axes)
    ]


def _loop(e: Emitter, node: Node, index: int, backward: bool) -> list[str]:
    """One direction. Returns the last states, then the hidden state of every step."""
    shape, states = node.output.shape[1:], _STATES[node.op]
    names = {key: e("Gather", e[x], e.literal(index), axis=0) for key, x in node.operands.items() if key != "input"}
    initial = [names.pop(f"initial_{state}", "") or e.filled(shape, 0) for state in states]
    names |= {key: e.fresh() for key in (*states, "input")}
    operands = {key: Value(shape if key in states else node.operands[key].shape[1:], "float32") for key in names}
    options = {key: x for key, x in node.options.items() if key not in ("steps", "direction", "return_sequence")}
    cell = Node(f"{node.op}_cell", operands, options, (), node.label, origin=node.origin or node)
    with e.subgraph() as body:
        for key, value in operands.items():
            e.define(value, names[key], declare=False)
        results = [e[value] for value in e.lower(fragment(Rewriter.repeat, cell))]
        _declare(body.input, (names[key] for key in (*states, "input")))
        _declare(body.output, [*results, e("Identity", results[0])])
    directions = {"scan_input_directions": [int(backward)], "scan_output_directions": [int(backward)]}
    return e.several(len(states) + 1, "Scan", *initial, e[node.inputs[0]], body=body, num_scan_inputs=1, **directions)
