"""Compiled graphs."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from .._backends.devices import Device
from .._errors import InvalidStateError, ValidationError
from .._formats.spilling import spill
from .._graph.data_types import Array
from .._graph.descriptor import MLOperandDescriptor, parse_sequence
from .._graph.listing import listing
from .._graph.nodes import Graph, Value
from .._graph.sizes import MAX_DIMENSION, whole_number
from .executable import Executable, check_names
from .resource import Resource

if TYPE_CHECKING:
    from .context import MLContext

Owners: TypeAlias = Mapping[Value, Callable[[Array], None]]


class MLGraph(Resource):
    """A compiled graph, made by `MLGraphBuilder.build`. `str(graph)` lists its nodes, marking any left to the CPU."""

    __slots__ = ("_context", "_devices", "_executable", "_inputs", "_outputs")

    _context: MLContext
    _devices: list[Device]
    _executable: Executable | None
    _inputs: dict[str, MLOperandDescriptor]
    _outputs: dict[str, MLOperandDescriptor]

    def __init__(self) -> None:
        raise ValidationError("an MLGraph is made by MLGraphBuilder.build()")

    @property
    def inputs(self) -> dict[str, MLOperandDescriptor]:
        """The inputs that the outputs depend on, in the order declared."""
        return dict(self._inputs)

    @property
    def outputs(self) -> dict[str, MLOperandDescriptor]:
        """The outputs, in the order given to `build`."""
        return dict(self._outputs)

    @property
    def devices(self) -> list[Device]:
        """Every device that runs a part of the graph: the context's, and the CPU if nodes were left to it.

        With "high-performance" or bfloat16, a faster engine may take the place of the context's device.
        """
        if (executable := self._executable) is not None:
            self._devices = executable.devices
        return list(self._devices)

    def compute_shapes(self, input_shapes: Mapping[str, Sequence[int]]) -> dict[str, tuple[int, ...]]:
        """The shape of each output, given that of each input. It refuses the shapes that a run would refuse."""
        executable = executable_of("compute_shapes", self)
        check_names("compute_shapes", "input", input_shapes, executable.inputs)
        shapes = []
        for name in self._inputs:
            what = f"compute_shapes: the shape of {name!r}"
            sizes = parse_sequence(input_shapes[name], what)
            shapes.append(tuple(whole_number(size, f"a size in {what}", 0, MAX_DIMENSION) for size in sizes))
        return dict(zip(self._outputs, executable.plan("compute_shapes", tuple(shapes)).output_shapes, strict=True))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the graph and its weights to one file, which `webnn.load` reads on any device."""
        from .._formats.atomic import parse_path
        from .._formats.graphs import write_graph

        write_graph("save", parse_path("save: path", path), executable_of("save", self).graph)

    def destroy(self) -> None:
        """Refuse further runs, and free the graph once its queued dispatches have run."""
        self._executable = None

    def __str__(self) -> str:
        executable = self._executable
        return repr(self) if executable is None else listing(executable.graph, executable.program.running().on_cpu)

    def __repr__(self) -> str:
        inputs, outputs = (", ".join(f"{k!r}: {v}" for k, v in side.items()) for side in (self._inputs, self._outputs))
        state = "destroyed" if self._executable is None else f"on {self._context.device.name}"
        return f"<MLGraph ({inputs}) -> ({outputs}), {state}>"


def compile_graph(what: str, context: MLContext, source: Graph, owners: Owners | None = None) -> MLGraph:
    """Large constants may move to a mapped file. Their `owners` get the new arrays, so that the old ones are freed."""
    constants: Any = source.constants
    spill(constants)
    for value, owner in (owners or {}).items():
        if value in constants:
            owner(constants[value])
    return new_graph(what, context, Executable(what, source, context._backend))


def new_graph(what: str, context: MLContext, executable: Executable) -> MLGraph:
    """The user's handle to an executable."""
    graph = object.__new__(MLGraph)
    graph._context, graph._executable, graph._devices = context, executable, executable.devices
    graph._inputs = {name: value.descriptor for name, value in executable.inputs.items()}
    graph._outputs = {name: value.descriptor for name, value in executable.outputs.items()}
    return context._timeline.adopt(what, graph)


def executable_of(what: str, graph: MLGraph) -> Executable:
    """Raises if the graph was destroyed, or its context lost."""
    if (executable := graph._executable) is None:
        graph._context._timeline.check(what)
        raise InvalidStateError(f"{what}: the graph was destroyed")
    return executable


def is_destroyed(graph: MLGraph) -> bool:
    return graph._executable is None


def context_of_graph(graph: MLGraph) -> MLContext:
    return graph._context
