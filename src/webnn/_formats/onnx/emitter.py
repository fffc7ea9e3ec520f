"""Writing an ONNX model, node by node."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import onnx
from onnx import AttributeProto, TensorProto, helper

from ..._graph.data_types import ALL, FOUR_BIT, Array, DataType, numpy_type
from ..._graph.descriptor import MAX_TENSOR_COUNT, is_static
from ..._graph.nodes import Graph, Node, Value
from ..._graph.sizes import Dimension, DynamicSize, Factor, Size, nested_factors, terms
from ..._passes.target import Target

if TYPE_CHECKING:
    from .rules import RuleTable

OPSET = 21  # The first with int4 and blockwise scales. Execution providers lag behind later ones.
MICROSOFT = "com.microsoft"
_IR_VERSION = 10
_INLINE_BYTES = 1024
_MAY_VANISH = frozenset("Add Sub Mul Div Concat Expand Identity Reshape Slice".split())

ELEMENT_TYPES: dict[str, int] = {
    name: TensorProto.DataType.Value(name.upper().replace("FLOAT32", "FLOAT")) for name in (*ALL, "bool", "double")
}


class Emitter:
    """Collects the ONNX nodes of one graph. Names are all generated, so the user's may hold any character.

    `e[value]` is the ONNX name of a value, and `e("Add", a, b)` adds a node and returns its output's name.
    """

    def __init__(self, graph: Graph, rules: RuleTable, target: Target, roomy: Sequence[Value] = ()) -> None:
        """A `roomy` input may be longer on axis 2 than its shape says: see `appending`."""
        self.rules, self.target = rules, target
        self.device = target.name
        self.cpu_only: list[str] = []  # The nodes that the provider must leave to the CPU.
        self.model = onnx.ModelProto(ir_version=_IR_VERSION, opset_import=[helper.make_opsetid("", OPSET)])
        self.model.graph.name = "webnn"
        self.weights: dict[str, Array] = {}  # Large constants, by the external location that the model gives them.
        self.origins: dict[str, Node] = {}  # For each ONNX node, the operator call that it came from.
        self.nodes: dict[Node, list[str]] = {}  # Those that were lowered, and the ONNX nodes that they became.
        self._emitted: list[str] = []
        self.has_transpose = False
        self.recast: set[str] = set()  # What may be a Cast of a Transpose, once the engine has optimized it.
        self.constants: dict[Value, Array] = {}
        self._target = self.model.graph
        self._origin: Node | None = None
        self._serial = itertools.count()
        self._names: dict[Value, str] = {}
        self._booleans: dict[Value, str] = {}
        self._literals: dict[tuple[Any, ...], str] = {}
        self._sizes: dict[Any, str] = {}
        self._symbols: dict[DynamicSize, str] = {}
        self._computed: set[str] = set()
        self._sources: dict[str, tuple[Value, int]] = {}
        told = list(dict.fromkeys(size for value in roomy if isinstance(size := value.shape[2], Dimension)))
        self.lengths = [size.name for size in told]
        tellers = [Value((size, 0), "uint8") for size in told]
        self._sources.update({name: (value, 0) for name, value in zip(self.lengths, tellers, strict=True)})
        for value in (*graph.inputs.values(), *tellers):
            self._names[value] = self.fresh()
            self._declare(self._target.input, self._names[value], value)
            if value in roomy:
                self._target.input[-1].type.tensor_type.shape.dim[2].dim_param = self.fresh()
            for axis, size in enumerate(value.shape):
                if isinstance(size, Dimension):
                    self._sources.setdefault(size.name, (value, axis))

    def fresh(self) -> str:
        return f"v{next(self._serial)}"

    def begin(self, node: Node) -> None:
        self._emitted = self.nodes[node] = []
        self._origin = node.origin or node

    def define(self, value: Value, name: str, *, boolean: bool = False, declare: bool = True) -> None:
        """Say where a value is. A `boolean` one is an ONNX bool, and becomes uint8 only if something needs that."""
        (self._booleans if boolean else self._names)[value] = name
        if declare and not boolean and not is_static(value.shape) and name in self._computed:
            self._declare(self._target.value_info, name, value)  # The engine cannot infer all that we know.

    def finish(self, outputs: Sequence[Value]) -> None:
        for value in outputs:
            name = self[value]
            if name not in self._computed:  # An input, a constant, or an earlier output.
                packed = value.data_type in FOUR_BIT  # Identity has no kernel for these.
                name = self.cast(self.cast(name, "int8"), value.data_type) if packed else self("Identity", name)
            self._computed.remove(name)
            self._declare(self._target.output, name, value)

    def __getitem__(self, value: Value) -> str:
        if value not in self._names:
            if value in self._booleans:
                self._names[value] = self.cast(self._booleans[value], "uint8")
            else:
                self._names[value] = self._initializer(self.constants[value], value.shape, value.data_type)
        return self._names[value]

    def __call__(self, op_type: str, *inputs: str, **attributes: Any) -> str:
        return self.several(1, op_type, *inputs, **attributes)[0]

    def several(self, count: int, op_type: str, *inputs: str, **attributes: Any) -> list[str]:
        outputs = [self.fresh() for _ in range(count)]
        domain, _, op_type = op_type.rpartition(".")
        node = self._target.node.add(op_type=op_type, domain=domain, name=outputs[0], input=inputs, output=outputs)
        if domain and len(self.model.opset_import) == 1:
            self.model.opset_import.add(domain=domain, version=1)
        for name, attribute in attributes.items():
            if isinstance(attribute, int):  # These two are most, and the helper is slow to tell.
                node.attribute.add(name=name, type=AttributeProto.INT, i=attribute)
            elif isinstance(attribute, list | tuple) and isinstance(attribute[0], int):
                node.attribute.add(name=name, type=AttributeProto.INTS, ints=attribute)
            else:
                node.attribute.append(helper.make_attribute(name, attribute))
        if self._origin:
            self.origins[outputs[0]] = self._origin
        self._emitted.append(outputs[0])
        if self.has_transpose and (op_type == "Cast" or (op_type in _MAY_VANISH and self._follows_cast(inputs))):
            self.recast.update(outputs)
        self._computed.update(outputs)
        return outputs

    def _follows_cast(self, inputs: Sequence[str]) -> bool:
        computed = self._computed.intersection(inputs)
        return not self.recast.isdisjoint(inputs) and computed <= self.recast

    def fenced(self, name: str, shape: Sequence[Size]) -> str:
        """The same tensor. The optimizer moves no transpose through Flatten, which copies nothing."""
        return self.reshaped(self("Flatten", name), shape)

    def once(self, op_type: str, *inputs: str, **attributes: int) -> str:
        """A node that all who ask for it share."""
        key = op_type, *inputs, *attributes.items()
        if key not in self._sizes:
            self._sizes[key] = self(op_type, *inputs, **attributes)
        return self._sizes[key]

    def require_opset(self, version: int) -> None:
        """Up to 23, the operators that we emit changed only by taking more types."""
        self.model.opset_import[0].version = version

    @contextlib.contextmanager
    def subgraph(self) -> Iterator[onnx.GraphProto]:
        """Send nodes to the body of a loop or branch. What is computed there is not visible after it."""
        outer = self._target, self._sizes
        self._target, self._sizes = onnx.GraphProto(name=self.fresh()), dict(self._sizes)
        try:
            yield self._target
        finally:
            self._target, self._sizes = outer

    def boolean(self, value: Value) -> str:
        """A uint8 value as an ONNX bool."""
        return self._booleans.get(value) or self.cast(self[value], "bool")

    def converted(self, value: Value, data_type: DataType) -> str:
        if value.data_type == data_type:
            return self[value]
        return self.cast(self._booleans.get(value) or self[value], data_type)

    def cast(self, name: str, data_type: str) -> str:
        return self("Cast", name, to=ELEMENT_TYPES[data_type])

    def transposed(self, name: str, permutation: Sequence[int]) -> str:
        if list(permutation) == sorted(permutation):
            return name
        self.has_transpose = True
        return self("Transpose", name, perm=permutation)

    def reshaped(self, name: str, shape: Sequence[Size]) -> str:
        return self("Reshape", name, self.sizes(shape), allowzero=int(not is_static(tuple(shape)) or 0 in shape))

    def filled(self, shape: Sequence[Size], number: float) -> str:
        return self("Expand", self.literal(number, "float32"), self.sizes(shape))

    def literal(self, numbers: float | Sequence[float], data_type: DataType = "int64") -> str:
        return self.initializer(np.array(numbers, numpy_type(data_type)), data_type)

    def initializer(self, array: Array, data_type: DataType) -> str:
        return self._initializer(array, array.shape, data_type)

    def sizes(self, sizes: Sequence[Size]) -> str:
        """An int64 vector. Dynamic sizes in it are computed from the shapes of the graph's inputs."""
        fixed = [size for size in sizes if isinstance(size, int)]
        if len(fixed) == len(sizes):
            return self.literal(fixed)
        key = tuple(sizes)
        if key not in self._sizes:
            parts = [self._polynomial(size) if len(key) == 1 else self.sizes([size]) for size in key]
            self._sizes[key] = parts[0] if len(parts) == 1 else self("Concat", *parts, axis=0)
        return self._sizes[key]

    def scalar_size(self, size: Size) -> str:
        return self.literal(size) if isinstance(size, int) else self.reshaped(self.sizes([size]), [])

    def _polynomial(self, size: Size) -> str:
        for factor in nested_factors(size, self._sizes):
            self._sizes[factor] = self._factor(factor)
        result = ""
        for monomial, coefficient in terms(size).items():
            term = self.literal([coefficient]) if coefficient != 1 or not monomial else ""
            for factor in monomial:
                term = self("Mul", term, self._sizes[factor]) if term else self._sizes[factor]
            result = self("Add", result, term) if result else term
        return result

    def _factor(self, factor: Factor) -> str:
        if not factor.arguments:
            value, axis = self._sources[factor.name]
            shaped = self.converted(value, "int8") if value.data_type in FOUR_BIT else self[value]  # No kernel.
            return self("Shape", shaped, start=axis, end=axis + 1)
        a, b = (self.sizes([argument]) for argument in factor.arguments)
        if factor.name == "//":  # Div truncates, but Mod takes the divisor's sign as Python's does.
            return self("Div", self("Sub", a, self("Mod", a, b)), b)
        if factor.name == "broadcast":
            return self("Where", self("Equal", a, self.literal([1])), b, a)
        return self(factor.name.capitalize(), a, b)

    def _initializer(self, stored: Array, shape: Sequence[Any], data_type: DataType) -> str:
        inline = _is_inline(stored)
        key = (data_type, tuple(shape), stored.tobytes() if inline else stored.ctypes.data)
        if key not in self._literals:
            name = self._literals[key] = self.fresh()
            add_initializer(self.model.graph, self.weights, name, ELEMENT_TYPES[data_type], shape, stored)
        return self._literals[key]

    def _declare(self, field: Any, name: str, value: Value) -> None:
        tensor_type = field.add(name=name).type.tensor_type
        tensor_type.elem_type = ELEMENT_TYPES[value.data_type]
        tensor_type.shape.SetInParent()
        for size in value.shape:
            if isinstance(size, int):
                tensor_type.shape.dim.add(dim_value=size)
            else:
                tensor_type.shape.dim.add(dim_param=self._symbols.setdefault(size, f"d{len(self._symbols)}"))


def _is_inline(stored: Array) -> bool:
    """Shape inference reads small constants, and only from the protobuf. The longest is the sizes of a split."""
    may_be_sizes = stored.dtype == np.int64 and stored.ndim == 1 and stored.size <= MAX_TENSOR_COUNT
    return stored.nbytes <= _INLINE_BYTES or may_be_sizes


def add_initializer(
    graph: onnx.GraphProto, weights: dict[str, Array], name: str, element: int, shape: Sequence[int], stored: Array
) -> None:
    """Put a small constant in the graph, and a large one in `weights` with only a reference in the graph."""
    tensor = graph.initializer.add(name=name, data_type=element, dims=shape)
    if _is_inline(stored):
        tensor.raw_data = stored.tobytes()
    else:
        tensor.data_location = TensorProto.EXTERNAL
        tensor.external_data.add(key="location", value=name)
        tensor.external_data.add(key="length", value=str(stored.nbytes))
        weights[name] = stored.reshape(-1).view(np.uint8)
