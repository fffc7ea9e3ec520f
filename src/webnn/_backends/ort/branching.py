"""Choosing between two lowerings at run time."""

from __future__ import annotations

from collections.abc import Callable

from onnx import TensorProto, helper

from ..._formats.onnx.emitter import Emitter
from ..._graph.nodes import Node
from ..._graph.sizes import Size


def branch(e: Emitter, node: Node, size: Size, unless_zero: Callable[[], str], if_zero: Callable[[], str]) -> str:
    """An If on a dynamic size. Each function emits the node in one of the branches."""
    for value in node.inputs:
        e[value]  # A value that was first emitted inside one branch would be missing outside it.
    condition, branches = e.once("Cast", e.sizes([size]), to=TensorProto.BOOL), {}
    for name, emit in (("then_branch", unless_zero), ("else_branch", if_zero)):
        with e.subgraph() as branches[name]:
            branches[name].output.append(helper.make_empty_tensor_value_info(emit()))
    return e("If", condition, **branches)
