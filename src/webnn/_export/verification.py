"""Comparing an export's results in a browser with Python's, and finding the cause where they differ."""

from __future__ import annotations

import dataclasses
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeAlias

import numpy as np

from .._contexts import create_context
from .._errors import Error, OperationError, subject
from .._graph.data_types import FLOATS, Array, numpy_type
from .._graph.nodes import Graph, Node, Value, live_graph, live_nodes
from .._graph.signature import match_shapes
from .._passes.decomposition import without_composites
from .._passes.driver import map_operands
from .._passes.legalization.empty_tensors import is_empty
from .._passes.target import Target
from .._runtime.graph import compile_graph
from .browser import Chrome
from .javascript import write_export
from .sources import Part, Source, prepare

Arrays: TypeAlias = Mapping[str, Array]

_TOLERANCES = {"float32": 1e-3, "float16": 1e-2}
_ROUNDING = ("quantize_linear", "round_even")
# Kernels break ties differently, and every fourth average of four whole numbers is a tie. A kernel that
# truncated would be off in half of the elements.
_ROUNDED_SHARE = 1 / 3


@dataclass(frozen=True)
class Agreement:
    output: str
    difference: float | None  # The greatest one. None if the shapes differ, or only one side is not finite.
    allowed: float

    @property
    def holds(self) -> bool:
        return self.difference is not None and self.difference <= self.allowed


@dataclass
class Check:
    """The outcome for one graph, on one back end, at one set of sizes."""

    graph: str
    backend: str
    dims: dict[str, int]
    outputs: list[Agreement] = field(default_factory=list)
    error: str | None = None
    is_rounding: bool = False  # Whether the outputs differ only because some quantized values are one step apart.
    first_difference: str | None = None  # The first operator whose inputs agree and whose result does not.

    @property
    def passes(self) -> bool:
        return not self.error and (self.is_rounding or all(x.holds for x in self.outputs))


def agreement(name: str, actual: Array, expected: Array, tolerance: float | None) -> Agreement:
    if actual.shape != expected.shape:
        return Agreement(name, None, 0)
    if expected.dtype.name not in FLOATS:
        unequal = actual != expected
        pairs = zip(actual[unequal].tolist(), expected[unequal].tolist(), strict=True)
        return Agreement(name, max((abs(int(a) - int(b)) for a, b in pairs), default=0), 0)
    finite = np.isfinite(expected) & np.isfinite(actual)
    ours, theirs = actual[finite].astype(np.float64), expected[finite].astype(np.float64)
    share = _TOLERANCES[expected.dtype.name] if tolerance is None else tolerance
    comparable = np.array_equal(actual[~finite], expected[~finite], equal_nan=True)
    difference = float(np.abs(ours - theirs).max(initial=0)) if comparable else None
    return Agreement(name, difference, share * float(np.abs(theirs).max(initial=1)))


def in_python(graph: Graph, runs: Sequence[Arrays]) -> list[Arrays]:
    """The outputs on the CPU, except those that are always empty."""
    outputs = {name: value for name, value in graph.outputs.items() if not is_empty(value)}
    with create_context(device="cpu") as context:
        compiled = compile_graph("build", context, dataclasses.replace(graph, outputs=outputs))
        return [dict(context.compute(compiled, {name: feeds[name] for name in graph.inputs})) for feeds in runs]


@dataclass(frozen=True)
class Verifier:
    chrome: Chrome
    directory: Path
    target: Target
    engine: Path | None
    tolerance: float | None
    timeout: float

    def check(self, part: Part, oracle: Graph, runs: Sequence[Arrays], backends: Sequence[str]) -> Iterator[Check]:
        """`oracle` is the graph that Python runs. The cause of a difference is looked for once on each back end."""
        expected = in_python(oracle, runs)  # Python runs first, since it refuses inputs that do not fit.
        runs = [{name: x[name].astype(numpy_type(y.data_type)) for name, y in oracle.inputs.items()} for x in runs]
        sizes = [match_shapes((name, y.shape, x[name].shape) for name, y in oracle.inputs.items()) for x in runs]
        for backend in backends:
            checks = [
                Check(" / ".join(part.path), backend, {k: n for k, n in x.items() if type(k) is str}) for x in sizes
            ]
            try:
                with self.chrome.tab(self.directory) as tab:
                    actual = tab.run_each(runs, backend=backend, path=part.path, timeout=self.timeout)
            except OperationError as error:
                yield dataclasses.replace(checks[0], dims=checks[0].dims if len(runs) == 1 else {}, error=str(error))
                continue
            is_explained = False
            for check, feeds, ours, theirs in zip(checks, runs, actual, expected, strict=True):
                check.outputs = [agreement(name, ours[name], x, self.tolerance) for name, x in theirs.items()]
                if not check.passes and not is_explained:
                    _Diagnosis(self, backend).explain(check, without_composites(oracle), feeds, ours)
                    is_explained = not check.passes
                yield check


@dataclass(frozen=True)
class _Diagnosis:
    """Finds where the results begin to differ, by exporting and running parts of the graph."""

    verifier: Verifier
    backend: str

    def explain(self, check: Check, graph: Graph, feeds: Arrays, actual: Arrays) -> None:
        wrong = graph.outputs[next(x.output for x in check.outputs if not x.holds)]
        if forced := self._with_the_browsers_roundings(graph, feeds, actual):
            graph, feeds, culprit = forced
            if culprit is None:
                check.is_rounding = True
                return
            wrong = culprit
        node = self._bisect(graph, feeds, wrong)
        if origin := node and (node.origin or node):
            check.first_difference = f"{subject(origin.op, origin.label)}, which gives {origin.output.descriptor}"

    def _with_the_browsers_roundings(
        self, graph: Graph, feeds: Arrays, actual: Arrays
    ) -> tuple[Graph, Arrays, Value | None] | None:
        """Give Python each quantized value as the browser has it, so that no difference is passed on and magnified.

        Returns the graph that takes those as inputs, its feeds, and the first value that differs by more than rounding.
        """
        steps = [node.output for node in _computed(graph) if node.op in _ROUNDING and not is_empty(node.output)]
        results = {f"\0{index}": value for index, value in enumerate(steps)} | dict(graph.outputs)
        found = self._in_browser(dataclasses.replace(graph, outputs=results), feeds) if steps else None
        # More outputs can keep the browser from fusing operators, and so hide the fault.
        if not found or not all(self._agrees(None, found[name], actual[name]) for name in graph.outputs):
            return None
        given = {value: Value(value.shape, value.data_type) for value in steps}
        nodes = [node.reading(map_operands(node, lambda x: given.get(x, x))) for node in graph.nodes]
        inputs = {name: given[value] for name, value in results.items() if name not in graph.outputs}
        cut = Graph({**graph.inputs, **inputs}, graph.constants, nodes, results)
        feeds = {**feeds, **{name: found[name] for name in inputs}}
        producers = {node.output: node for node in nodes}
        expected = in_python(cut, [feeds])[0].items()
        wrong = (
            results[name] for name, x in expected if not self._agrees(producers.get(results[name]), found[name], x)
        )
        return cut, feeds, next(wrong, None)

    def _bisect(self, graph: Graph, feeds: Arrays, wrong: Value) -> Node | None:
        """Find the first node that differs. A probe returns only one node's results, so earlier nodes still fuse."""

        def needed_for(values: Sequence[Value]) -> set[Node]:
            return set(live_nodes(graph.nodes, values)[0])

        needed = needed_for([wrong])
        suspects = [node for node in _computed(graph) if node in needed]
        while len(suspects) > 1:  # The last of them is known to differ.
            node = suspects[(len(suspects) - 1) // 2]
            outputs = {str(index): value for index, value in enumerate(node.outputs)}
            probe, before = live_graph(graph.inputs, graph.constants, graph.nodes, outputs), needed_for(node.outputs)
            if (found := self._in_browser(probe, feeds)) is None:
                suspects.remove(node)
            elif all(self._agrees(node, found[name], x) for name, x in in_python(probe, [feeds])[0].items()):
                suspects = [other for other in suspects if other not in before]
            else:
                suspects = [other for other in suspects if other in before]
        return suspects[0] if suspects else None

    def _agrees(self, producer: Node | None, actual: Array, expected: Array) -> bool:
        if producer is None or producer.op not in _ROUNDING or actual.shape != expected.shape:
            return agreement("", actual, expected, self.verifier.tolerance).holds
        ours, theirs = actual.astype(np.float64), expected.astype(np.float64)
        apart = (ours != theirs) & ~(np.isnan(ours) & np.isnan(theirs))
        is_near = (np.abs(ours[apart] - theirs[apart]) <= 1).all()
        return bool(is_near and apart.sum() <= max(_ROUNDED_SHARE * apart.size, 2))

    def _in_browser(self, graph: Graph, feeds: Arrays) -> Arrays | None:
        """None if the graph cannot be exported or run, as when its output has a type that the browser lacks."""
        verifier = self.verifier
        with tempfile.TemporaryDirectory() as folder:
            try:
                parts = prepare([Source(None, {}, graph)], {}, verifier.target)
                write_export(parts, Path(folder), None if self.backend == "webnn" else verifier.engine)
                with verifier.chrome.tab(Path(folder)) as tab:
                    return tab.run(feeds, backend=self.backend, timeout=verifier.timeout)
            except Error:
                return None


def _computed(graph: Graph) -> list[Node]:
    """The nodes that depend on the values of inputs, or on dynamic sizes."""
    fixed, nodes = set(graph.constants), []
    for node in graph.nodes:
        if fixed.issuperset(node.inputs) and not any(node.dynamic_sizes()):
            fixed.update(node.outputs)
        else:
            nodes.append(node)
    return nodes
