"""Running the graphs that calibration makes for its own use."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import TypeAlias

import numpy as np

from .._contexts import create_context
from .._errors import ValidationError, subject
from .._graph.data_types import Array
from .._graph.nodes import Graph, Value, live_graph, without_unused_inputs
from .._runtime.context import MLContext, backend_of
from .._runtime.graph import compile_graph
from .batches import Batch, Spool

Run: TypeAlias = Callable[[Batch], dict[Value, Array]]


def measuring_context(like: MLContext | None) -> MLContext:
    """Measurements are in true float32 on the CPU, whatever device and precision the result is for."""
    backend = like and backend_of(like)
    threads, isolated = (backend.settings.threads, backend.isolated) if backend else (None, False)
    return create_context(device="cpu", threads=threads, isolated=isolated)


@contextlib.contextmanager
def computing(context: MLContext, graph: Graph, values: Iterable[Value]) -> Iterator[Run]:
    """A function from a batch to any of a graph's tensors."""
    wanted, inputs = dict.fromkeys(values), {value: name for name, value in graph.inputs.items()}
    outputs = {str(number): value for number, value in enumerate(wanted) if value not in inputs}
    with contextlib.ExitStack() as stack:
        compiled = None
        if outputs:
            part = without_unused_inputs(live_graph(graph.inputs, graph.constants, graph.nodes, outputs))
            compiled = stack.enter_context(compile_graph("quantize", context, part))

        def run(batch: Batch) -> dict[Value, Array]:
            results = context.compute(compiled, {name: batch[name] for name in compiled.inputs}) if compiled else {}
            found = {value: results[name] for name, value in outputs.items()}
            return {value: batch[inputs[value]] if value in inputs else found[value] for value in wanted}

        yield run


def observed(context: MLContext, graph: Graph, values: Collection[Value], data: Spool) -> Iterator[dict[Value, Array]]:
    """For each batch, those of the tensors that are not empty. They must all be finite."""
    names = {value: f"input {name!r}" for name, value in graph.inputs.items()}
    names |= {x: f"the result of {subject(node.op, node.label)}" for node in graph.nodes for x in node.outputs}
    unseen = {value: name for value, name in names.items() if value in values}
    with computing(context, graph, unseen) as run:
        for number, batch in enumerate(data):
            arrays = {value: array for value, array in run(batch).items() if array.size}
            for value, array in arrays.items():
                unseen.pop(value, None)
                if not is_finite(array):
                    problem = f"{names[value]} holds a NaN or an infinity, for which int8 has no range"
                    raise ValidationError(f"quantize: calibration batch {number}: {problem}")
            yield arrays
            arrays.clear()  # The caller still holds these while the next batch runs.
    if unseen:
        raise ValidationError(f"quantize: {next(iter(unseen.values()))} is empty in every calibration batch")


def is_finite(array: Array) -> bool:
    return bool(np.isfinite([array.min(), array.max()]).all())
