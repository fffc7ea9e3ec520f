"""Refusing the programs whose meaning PyTorch's ONNX exporter would silently change."""

from __future__ import annotations

from collections.abc import Iterator

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import OutputKind
from torch.fx.experimental.symbolic_shapes import guard_or_false

from .._errors import NotSupportedError, abridged
from .failures import inexpressible

_STRIDED = torch.ops.aten.as_strided, torch.ops.aten.as_strided_scatter


def refuse_results(name: str, functional: ExportedProgram) -> None:
    """The exporter drops writes to arguments and buffers, and returns complex numbers as pairs."""
    values = [node.meta.get("val") for node in functional.graph.output_node().all_input_nodes]
    if any(isinstance(value, torch.Tensor) and value.is_complex() for value in values):
        raise NotSupportedError(f"{name} returns complex numbers, which WebNN lacks; return their view_as_real()")
    if written := [x.target for x in functional.graph_signature.output_specs if x.kind != OutputKind.USER_OUTPUT]:
        raise NotSupportedError(
            f"{name} writes to {', '.join(abridged(written, 3))}, but a graph only returns results. If it is in "
            "training mode, call eval() on it; otherwise return the new values, and write to a clone() of an argument"
        )


def refuse_operators(name: str, graph: torch.fx.Graph) -> None:
    calls = [node for node in graph.nodes if isinstance(node.target, torch._ops.OpOverload) and node.users]
    if reasons := [(node, reason) for node in calls for reason in _reasons(node)]:
        raise inexpressible(name, reasons)


def _reasons(node: torch.fx.Node) -> Iterator[str]:
    declared = node.target._schema.arguments
    given = {x.name: x.default_value for x in declared if x.has_default_value()}
    given |= dict(zip((x.name for x in declared), node.args, strict=False)) | dict(node.kwargs)
    if torch.Tag.nondeterministic_seeded in node.target.tags:
        is_training = given.get("train", given.get("training", True)) is not False
        rates = [given[key] for key in ("p", "dropout", "dropout_p") if key in given]
        if is_training and rates != [0]:
            yield "it draws random numbers. If the module is in training mode, call eval() on it"
    ignored = [key for key in ("divisor_override", "label_smoothing") if given.get(key)]
    if given.get("align_corners") is False:  # A whole scale follows from the sizes, which the exporter does use.
        ignored += [key for key, scale in given.items() if key.startswith("scales") and scale and scale % 1]
    if given.get("align_corners") and node.target.overloadpacket.__name__.endswith("_aa"):
        ignored.append("align_corners")  # Only a call of the ATen operator itself is left with these by now.
    if node.target.overloadpacket is torch.ops.aten.allclose and given["equal_nan"]:
        ignored.append("equal_nan")
    yield from (f"PyTorch's ONNX exporter ignores its {key}={given[key]}" for key in ignored)
    if node.target.overloadpacket in _STRIDED:
        value = node.args[0].meta["val"]
        if not value.is_contiguous() or not guard_or_false(value.storage_offset() == 0):
            yield "it depends on how a view lies in memory; call clone(memory_format=torch.contiguous_format) first"
