"""Separating a graph's computation from the views and Python numbers around it, which only PyTorch can make.

The code after a graph break may write through a view, so a result that is a view must share its memory as it would
without compilation.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Container, Iterable
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node
from torch.fx.experimental.symbolic_shapes import statically_known_true


def with_core(module: GraphModule, make_runner: Callable[[GraphModule], Callable[..., Any]]) -> GraphModule:
    """The same graph, with its computation moved into a core, which it calls through the runner."""
    nodes, output = list(module.graph.nodes), module.graph.output_node()
    head: set[Node] = set()
    for node in nodes:  # Dynamo passes a Python float that varies as a float64 tensor, which the graph then converts.
        inputs = node.all_input_nodes
        if node.op == "placeholder" or (inputs and all(x in head and _is_float(x) for x in inputs)):
            head.add(node)
    computed = {node for node in nodes if node not in head and not _is_bookkeeping(node)} - {output}
    outside = _ancestors([output], computed)
    results = [node for node in nodes if node in outside and node in computed]
    inside = _ancestors(results, head)
    arguments = [node for node in nodes if node in inside and node in head]

    core = Graph()
    copies = {node: core.placeholder(node.name) for node in arguments}
    for node, placeholder in copies.items():
        placeholder.meta = node.meta
    _copy(core, (node for node in nodes if node in inside and node not in head), copies)
    core.output([copies[node] for node in results])

    outer, copies = Graph(), {}
    _copy(outer, (node for node in nodes if node in head), copies)
    if results:
        runner = make_runner(GraphModule(module, core))

        def run_core(*values: object) -> Any:
            return runner(*values)

        call = outer.call_function(run_core, tuple(copies[node] for node in arguments))
        copies |= {node: outer.call_function(operator.getitem, (call, at)) for at, node in enumerate(results)}
    _copy(outer, (node for node in nodes if node in outside and node not in copies), copies)
    return GraphModule(module, outer)


def _is_float(node: Node) -> bool:
    value = node.meta.get("val")
    return isinstance(value, torch.Tensor) and value.dtype == torch.float64 and value.ndim == 0


def _is_bookkeeping(node: Node) -> bool:
    """Whether the node only makes a view, a Python number or an empty tensor."""
    if node.target is operator.getitem:
        return _is_bookkeeping(node.args[0])
    value = node.meta.get("val")
    if node.op == "get_attr" or isinstance(value, int | float | torch.SymInt | torch.SymFloat | torch.SymBool):
        return True
    is_empty = isinstance(value, torch.Tensor) and statically_known_true(value.numel() == 0)
    return is_empty or getattr(node.target, "is_view", False)


def _ancestors(roots: Iterable[Node], ends: Container[Node]) -> set[Node]:
    """The roots and what they read, up to and including the ends."""
    found, waiting = set(), list(roots)
    while waiting:
        if (node := waiting.pop()) not in found:
            found.add(node)
            waiting += [] if node in ends else node.all_input_nodes
    return found


def _copy(graph: Graph, nodes: Iterable[Node], copies: dict[Node, Node]) -> None:
    for node in nodes:
        copies[node] = graph.node_copy(node, copies.__getitem__)
