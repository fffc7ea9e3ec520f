"""Walking a model, and deciding for each node: fold it, map it to WebNN, or leave it to the fallback."""

from __future__ import annotations

import graphlib
from collections.abc import Iterable, Mapping, MutableMapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import onnx
from onnx import AttributeProto, TensorProto, helper

from .._backends.base import Backend
from .._errors import NotSupportedError, UnknownError, ValidationError, abridged
from .._graph.data_types import Array
from .._graph.sizes import Shape, dimensions
from . import _ops  # noqa: F401  (It fills CONVERTERS.)
from ._evaluation import Evaluator, is_foldable, stays_quantized, with_values
from ._foreign import Foreign, Scope, infer_types
from ._foreign_shapes import PartialShape, output_shapes
from ._fractions import note_fraction, round_fraction
from ._functions import bound_nodes, checked_version, function_body, mistyped_attribute, schema_of
from ._masks import MaskedAssignments
from ._model import Model
from ._protos import domain_of, names_read, opsets_of
from ._registry import CONVERTERS
from ._shape_arithmetic import fold
from ._sixteen_bits import SixteenBitPairs
from ._tensor import MALFORMED, NUMERIC, ImportBuilder, Tensor, Unsupported

Names: TypeAlias = MutableMapping[str, Tensor]

_SHOWN_REASONS = 10


class Importer:
    def __init__(
        self, model: Model, b: ImportBuilder, backend: Backend | None = None, earlier: Importer | None = None
    ) -> None:
        """The arrays that an `earlier` import of the same model read are used again."""
        self._backend = backend  # Any session that the import opens runs where this back end's engine does.
        self.model = model
        self.b = b
        self.relied_on: set[Tensor] = set()  # The tensors whose shapes the mapped nodes were built for.
        self._opsets = model.opsets
        self._evaluator = Evaluator(b, backend)
        self._names_taken: set[str] = set()
        # By the `id` of each proto, which stays the same while the proto is held here.
        self._arrays: dict[int, tuple[TensorProto, Array]] = earlier._arrays if earlier else {}

    def scope(self, graph: onnx.GraphProto, outer: Mapping[str, Tensor]) -> Scope:
        """Import a graph. `outer` has its inputs, and the values of the scopes around it."""
        entries, self.b.entries = self.b.entries, []
        scope = Scope(self.b.entries, [], [])
        try:
            scope.results = self._graph(graph, outer, scope)
        except MemoryError:
            raise UnknownError(f"{self.model.name}: out of memory while working out its constants") from None
        self.b.entries = entries
        return scope

    def forget_arrays(self) -> None:
        """Drop what only an import uses, which keeps the whole protobuf alive."""
        self._arrays, self._evaluator = {}, Evaluator(self.b, self._backend)

    def _graph(self, graph: onnx.GraphProto, outer: Mapping[str, Tensor], scope: Scope) -> list[Tensor]:
        names: Names = {**outer, **{tensor.name: self._constant(tensor) for tensor in graph.initializer}}
        for sparse in graph.sparse_initializer:
            names[sparse.values.name] = self._dense(sparse)
        declared = {info.name: info.type for info in (*graph.value_info, *graph.output)}
        masks = MaskedAssignments(self.b, names, lambda node, given: self._convert(node, given, self._opsets))
        pairs = SixteenBitPairs(self.b, graph, self.relied_on)
        for node, reads in self._ordered(graph):
            name, domain = self._unique_name(node), domain_of(node)
            if fault := mistyped_attribute(node, domain, self._opsets.get(domain, 0)):
                raise ValidationError(f"{self.model.name}: {node.op_type} {name!r} {fault}")
            given = self._inputs(node, reads, names)
            self.b.begin(name)
            try:
                outputs = (
                    self._inlined_if(node, names, scope)
                    or masks.convert(node)
                    or pairs.convert(node, given)
                    or self._mapped_or_folded(node, given)
                )
                scope.names.append(name)
            except Unsupported as reason:
                foreign = Foreign(node, name, f"{node.op_type} {name!r}: {reason}", given)
                outputs = self._fall_back(foreign, names, declared)
            names.update({key: tensor for key, tensor in zip(node.output[:], outputs, strict=False) if key and tensor})
            masks.note(node, reads)
        masks.drop_unused((info.name for info in graph.output), scope)
        return [self._find(names, info.name, "an output of the graph") for info in graph.output]

    def _ordered(self, graph: onnx.GraphProto) -> list[tuple[onnx.NodeProto, list[str]]]:
        """The nodes that the outputs need, in topological order, each with the names that it reads.

        The engine accepts nodes in any order, so we do too.
        """
        nodes = graph.node[:]
        producers = {name: index for index, node in enumerate(nodes) for name in node.output[:] if name}
        reads: dict[int, list[str]] = {}
        sources: dict[int, list[int]] = {}
        waiting = [producers[info.name] for info in graph.output if info.name in producers]
        while waiting:
            if (index := waiting.pop()) not in reads:
                reads[index] = names_read(nodes[index])
                sources[index] = [producers[name] for name in reads[index] if name in producers]
                waiting += sources[index]
        is_sorted = all(source < index for index, earlier in sources.items() for source in earlier)
        try:
            order = sorted(sources) if is_sorted else graphlib.TopologicalSorter(sources).static_order()
            return [(nodes[index], reads[index]) for index in order]
        except graphlib.CycleError:
            raise ValidationError(f"{self.model.name}: the graph has a cycle") from None

    def _unique_name(self, node: onnx.NodeProto) -> str:
        name = node.name
        while not name or name in self._names_taken:
            name = f"{name or node.op_type}_{len(self._names_taken)}"
        self._names_taken.add(name)
        return name

    def _find(self, names: Names, name: str, user: str) -> Tensor:
        if name not in names:
            raise ValidationError(f"{self.model.name}: {name!r} is {user}, but nothing defines it")
        return names[name]

    def _inputs(self, node: onnx.NodeProto, reads: Iterable[str], names: Names) -> dict[str, Tensor]:
        user = f"read by a {node.op_type} node"
        return {name: self._find(names, name, user) for name in reads}

    # Constants.

    def _constant(self, proto: TensorProto) -> Tensor:
        if proto.data_type in NUMERIC:
            if id(proto) not in self._arrays:
                self._arrays[id(proto)] = proto, self.model.array(proto)
            array = self._arrays[id(proto)][1]
            self._evaluator.note_weight(array.size)
            return self.b.known(array, proto.data_type)
        tensor = Tensor(self.b, proto.data_type, tuple(proto.dims))
        tensor.proto = TensorProto()
        tensor.proto.CopyFrom(proto)
        self.model.embed(tensor.proto)
        # Nothing has checked its shape against its data, so the data is counted.
        self._evaluator.note_weight(len(tensor.proto.raw_data) + len(proto.int32_data) + len(proto.string_data))
        return tensor

    def _dense(self, sparse: onnx.SparseTensorProto) -> Tensor:
        values, indices = self.model.array(sparse.values), self.model.array(sparse.indices)
        try:
            array = np.zeros(tuple(sparse.dims), values.dtype)
            array.flat[indices if indices.ndim == 1 else np.ravel_multi_index(tuple(indices.T), array.shape)] = values
        except (ValueError, IndexError, TypeError) as error:
            raise ValidationError(
                f"{self.model.name}: the sparse tensor {sparse.values.name!r} is damaged: {error}"
            ) from None
        return self.b.known(array)

    def _attribute(self, attribute: AttributeProto) -> Any:
        match attribute.type:
            case AttributeProto.INTS:
                return attribute.ints[:]
            case AttributeProto.TENSOR:
                return self._constant(attribute.t)
            case AttributeProto.STRING:
                return attribute.s.decode(errors="replace")
            case AttributeProto.STRINGS:
                return [item.decode(errors="replace") for item in attribute.strings]
            case AttributeProto.SPARSE_TENSOR:
                return self._dense(attribute.sparse_tensor)
        return helper.get_attribute_value(attribute)

    # Mapping.

    def _mapped_or_folded(self, node: onnx.NodeProto, given: dict[str, Tensor]) -> Sequence[Tensor | None]:
        """Large constants are computed only for a node that cannot be mapped without their values."""
        try:
            return self._convert(node, given, self._opsets)
        except Unsupported:
            if _is_if(node):  # Its branches are imported one by one.
                raise
            if evaluated := self._evaluator.evaluate_foreign(self.model, node, given, self._opsets):
                return evaluated
            if (known := self._evaluator.small_values(given)) == given:
                raise
        return self._convert(node, known, self._opsets)

    def _convert(
        self, node: onnx.NodeProto, given: Mapping[str, Tensor], opsets: Mapping[str, int]
    ) -> Sequence[Tensor | None]:
        op_type, domain = node.op_type, domain_of(node)
        if domain not in opsets:
            raise ValidationError(f"{self.model.name}: {op_type} is of the domain {domain!r}, which it does not import")
        names = node.input[:]
        is_kept = stays_quantized(op_type, given.get(names[0]) if names else None)
        given = given if is_kept or domain else with_values(given)
        inputs = [given.get(name) for name in names]
        while inputs and inputs[-1] is None:
            inputs.pop()
        version = checked_version(op_type, domain, opsets[domain])
        attributes = {attribute.name: self._attribute(attribute) for attribute in node.attribute[:]}
        if any(isinstance(value, onnx.GraphProto) for value in attributes.values()):
            raise Unsupported("WebNN has no control flow" + "; only the choice of branch falls back" * _is_if(node))
        self.relied_on.update(tensor for tensor in given.values() if tensor.key is not None)
        for shortcut in () if domain else (fold, round_fraction):
            if folded := shortcut(self.b, op_type, inputs, attributes):
                return [folded]
        foldable = not domain and is_foldable(op_type, given)
        try:
            outputs = self._mapped(node, inputs, attributes, version)
        except Unsupported as reason:
            if foldable and (evaluated := self._evaluator.evaluate_foreign(self.model, node, given, opsets)):
                return evaluated
            schema = schema_of(op_type, domain, opsets[domain])
            body = schema and function_body(node, schema, opsets[domain], inputs)
            if not schema or not body or op_type.startswith("Reduce"):  # Their bodies overflow on integers.
                raise
            try:
                return self._expanded(body, bound_nodes(body, node, schema), inputs, node.output)
            except Unsupported as inner:
                raise reason if (domain, op_type) in CONVERTERS else inner from None
        if not foldable:
            return [x and self._evaluator.evaluate_resized(x) for x in outputs] if op_type == "Resize" else outputs
        self._evaluator.evaluate_mapped(outputs)
        return outputs if is_kept else [x and x.known for x in outputs]

    def _mapped(
        self, node: onnx.NodeProto, inputs: Sequence[Tensor | None], attributes: Mapping[str, Any], version: int
    ) -> Sequence[Tensor | None]:
        op_type, domain, names = node.op_type, domain_of(node), node.output[:]
        converter = CONVERTERS.get((domain, op_type))
        if converter is None:
            origin = f" of the domain {domain!r}" if domain else ""
            raise Unsupported(f"WebNN has nothing that computes {op_type}{origin}")
        self.b.begin(self.b.label)
        try:
            outputs = converter(self.b, inputs, attributes, version=version, output_count=len(names))
        except ValidationError as error:
            raise Unsupported(f"WebNN refuses it ({error})") from None
        except MALFORMED as error:  # The fallback explains such a node.
            raise Unsupported(f"its inputs or attributes do not fit together ({error})") from None
        for index, name in enumerate(names):
            if name and (index >= len(outputs) or outputs[index] is None):
                raise Unsupported(f"its output {index} is not supported")
        if outputs[0] and not domain:
            note_fraction(op_type, inputs, outputs[0])
        return outputs

    def _expanded(
        self,
        body: onnx.FunctionProto,
        nodes: Iterable[onnx.NodeProto],
        inputs: Sequence[Tensor | None],
        outputs: Sequence[str],
    ) -> list[Tensor | None]:
        """Map a node through ONNX's function body for it. If any node of the body cannot be mapped, this raises."""
        names = {name: tensor for name, tensor in zip(body.input, inputs, strict=False) if tensor is not None}
        absent = set(body.input) - names.keys()
        for node in nodes:
            node.input[:] = ["" if name in absent else name for name in node.input]
            results = self._convert(node, self._inputs(node, names_read(node), names), opsets_of(body))
            names.update({key: tensor for key, tensor in zip(node.output, results, strict=False) if tensor})
        if any(wanted and name not in names for name, wanted in zip(body.output, outputs, strict=False)):
            raise Unsupported("its definition lacks an output")
        return [names.get(name) for name in body.output]

    def _inlined_if(self, node: onnx.NodeProto, names: Names, scope: Scope) -> list[Tensor]:
        """An If whose condition is known is just one of its branches."""
        if not _is_if(node):
            return []
        if (condition := self._evaluator.small_values({"": names[node.input[0]]})[""].data) is None:
            return []
        return self._graph(_branches(node)[0 if condition.all() else 1], names, scope)

    # Falling back.

    def _fall_back(self, foreign: Foreign, names: Names, declared: Mapping[str, onnx.TypeProto]) -> list[Tensor | None]:
        node = foreign.node
        if _is_if(node):
            self._import_branches(foreign, names)
        else:
            foreign.outputs = {key: Tensor(self.b, 0, None) for key in node.output if key}
            types = infer_types(self.model, foreign, self._backend)
            for key, type, shape in zip(foreign.outputs, types, output_shapes(foreign, types, declared), strict=True):
                self._add_output(foreign, key, type, shape)
        self.b.entries.append(foreign)
        return [foreign.outputs.get(key) for key in node.output]

    def _import_branches(self, foreign: Foreign, names: Names) -> None:
        node, outer = foreign.node, set(self.b.dimensions.values())
        first, second = foreign.branches = self.scope(_branches(node)[0], names), self.scope(_branches(node)[1], names)
        if not len(first.results) == len(second.results) == len(node.output):
            raise ValidationError(f"{self.model.name}: the branches of {foreign.name!r} do not return its outputs")
        for index, (a, b) in enumerate(zip(first.results, second.results, strict=True)):
            shape = None
            if a.ranked and b.ranked and a.rank == b.rank:
                shape = [
                    x if x == y and dimensions(x) <= outer else None for x, y in zip(a.shape, b.shape, strict=True)
                ]
            self.relied_on.update((a, b) if shape else ())
            self._add_output(foreign, node.output[index] or f"\0{index}", a.type_proto(), shape)

    def _add_output(self, foreign: Foreign, key: str, type: onnx.TypeProto, shape: PartialShape | None) -> None:
        """Declare an output of a foreign node. Each unknown size becomes a dimension of its own."""
        fresh = {
            axis: self.b.fresh_dimension(f"{key}[{axis}]") for axis, size in enumerate(shape or ()) if size is None
        }
        sizes: Shape | None = (
            None if shape is None else tuple(fresh[i] if n is None else n for i, n in enumerate(shape))
        )
        tensor = foreign.outputs[key] = self.b.computed(type.tensor_type.elem_type, sizes)
        tensor.type = None if tensor.element else type
        foreign.dimensions |= {dimension: (tensor, axis) for axis, dimension in fresh.items()}


def refuse_fallback(importer: Importer, scope: Scope, why: str) -> None:
    reasons = [entry.reason for entry in scope.entries if isinstance(entry, Foreign)]
    if reasons:
        lines = "".join(f"\n  {line}" for line in abridged(reasons, _SHOWN_REASONS))
        raise NotSupportedError(f"{importer.model.name} has nodes that WebNN cannot run, and {why}:{lines}")


def _is_if(node: onnx.NodeProto) -> bool:
    if node.op_type != "If" or domain_of(node) or len(node.input) != 1 or not node.input[0]:
        return False
    return {attribute.name for attribute in node.attribute} == {"then_branch", "else_branch"}


def _branches(node: onnx.NodeProto) -> tuple[onnx.GraphProto, onnx.GraphProto]:
    graphs = {attribute.name: attribute.g for attribute in node.attribute}
    return graphs["then_branch"], graphs["else_branch"]
