"""The table of lowering rules, which says how the engine runs each operator and in which data types."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from ..._graph.data_types import DataType
from ..._graph.nodes import Accuracy, Node
from .emitter import Emitter

Emit: TypeAlias = Callable[[Emitter, Node], str | Sequence[str]]
Carriers: TypeAlias = Mapping[DataType, DataType]

# The CPU has few float16 kernels, and we promise float32 accumulation, so float16 is computed in float32.
HALF: Carriers = {"float16": "float32"}
# For kernels that only copy, add or multiply, a signed type can carry the bits of an unsigned one.
WRAPPING: Carriers = {**HALF, "uint32": "int32", "uint64": "int64"}


@dataclass(frozen=True, slots=True)
class Lowering:
    emit: Emit
    carriers: Carriers  # The types that the kernel lacks, each with the one to compute it in.
    when: Callable[[Node], bool]  # Where this is false the operator is decomposed.
    boolean: bool  # Whether `emit` gives an ONNX bool.


# By operator, device and accuracy. None stands for any.
_LOWERINGS: dict[tuple[str, str | None, Accuracy | None], Lowering] = {}


def lowering_for(op: str, device: str | None = None, accuracy: Accuracy | None = None) -> Lowering | None:
    """The most specific rule. One for the device comes before one for the accuracy."""
    for key in ((op, device, accuracy), (op, device, None), (op, None, accuracy)):
        if lowering := _LOWERINGS.get(key):
            return lowering
    return _LOWERINGS.get((op, None, None))


def lowers(
    *ops: str,
    carriers: Carriers = HALF,
    when: Callable[[Node], bool] = lambda node: True,
    boolean: bool = False,
    device: str | None = None,
    accuracy: Accuracy | None = None,
) -> Callable[[Emit], Emit]:
    """Add a rule. It may be only for one `device`, only for nodes of one `accuracy`, or both."""

    def register(emit: Emit) -> Emit:
        _LOWERINGS.update({(op, device, accuracy): Lowering(emit, carriers, when, boolean) for op in ops})
        return emit

    return register


def direct(op_type: str, *attributes: str) -> Emit:
    """An ONNX operator that takes the same operands in the same order, and these options as attributes."""
    return lambda e, node: e(op_type, *(e[x] for x in node.inputs), **{name: node.options[name] for name in attributes})


def is_float(node: Node) -> bool:
    return node.inputs[0].data_type == "float32"
