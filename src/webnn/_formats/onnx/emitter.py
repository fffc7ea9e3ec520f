"""Writing an ONNX model, node by node."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import onnx
from onnx import AttributeProto, TensorProto, helper

from ..._errors import subject
from ..._graph.data_types import ALL, FLOATS, FOUR_BIT, Array, DataType, numpy_type
from ..._graph.descriptor import MAX_TENSOR_COUNT, is_static
from ..._graph.nodes import Graph, Node, Value
from ..._graph.sizes import Dimension, DynamicSize, Factor, Shape, Size, nested_factors, terms
from ..._passes.driver import Rewriter, fragment
from ..._passes.pipeline import legalize
from ..._passes.target import Target
from .transposes import TransposeTracker

if TYPE_CHECKING:
    from .rules import RuleTable

OPSET = 21  # The first with int4 and blockwise scales. Execution providers lag behind later ones.
MICROSOFT = "com.microsoft"
_IR_VERSION = 10
_INLINE_BYTES = 1024

ELEMENT_TYPES: dict[str, int] = {
    name: TensorProto.DataType.Value(name.upper().replace("FLOAT32", "FLOAT")) for name in (*ALL, "bool", "double")
}


class Emitter:
    """Collects the ONNX nodes of one graph. Names are all generated, so the user's may hold any character.

    `e[value]` is the ONNX name of a value, and `e("Add", a, b)` adds a node and returns its output's name.
    """

    def __init__(self, graph: Graph, rules: RuleTable, target: Target, kv_caches: Sequence[Value] = ()) -> None:
        """The inputs in `kv_caches` may be bound to buffers that have spare room on axis 2.

        Their shapes then do not give their lengths, so each such dimension is passed as a shape-only input too.
        """
        self._rules, self.target = rules, target
        self.model = onnx.ModelProto(ir_version=_IR_VERSION, opset_import=[helper.make_opsetid("", OPSET)])
        self.model.graph.name = "webnn"
        self.constants: dict[Value, Array] = {}
        self.weights: dict[str, Array] = {}  # Large constants, by the external location that the model gives them.
        self.read_in_place: set[str] = set()  # Those of them that a kernel reads in every run, without a copy.
        self.symbols: dict[DynamicSize, str] = {}  # The name of each dynamic size in the model's shapes.
        self.origins: dict[str, Node] = {}  # For each ONNX node, the user's operator call that it came from.
        self.nodes: dict[Node, list[str]] = {}  # For each node that was lowered, the ONNX nodes that it became.
        self.forms: dict[Value, dict[Shape, str]] = {}  # Names that hold a value's elements at other shapes.
        self.cpu_only: list[str] = []  # The ONNX nodes that the provider must leave to the CPU.
        self.transposes = TransposeTracker()
        self._scope = self.model.graph  # The graph or subgraph that nodes are added to.
        self._origin: Node | None = None
        self._emitted: list[str] = []
        self._serial = itertools.count()
        self._names: dict[Value, str] = {}
        self._booleans: dict[Value, str] = {}
        self._initializers: dict[tuple[Any, ...], str] = {}
        self._shared: dict[Any, str] = {}  # Sizes and other results that are computed once in a scope.
        self._computed: set[str] = set()  # The outputs of nodes, as opposed to inputs and initializers.

        lengths = dict.fromkeys(size for value in kv_caches if isinstance(size := value.shape[2], Dimension))
        shape_only = {size.name: Value((size, 0), "uint8") for size in lengths}
        self.lengths = list(shape_only)
        # The input and axis that give each dimension its size.
        self._sources = {name: (value, 0) for name, value in shape_only.items()}
        for value in (*graph.inputs.values(), *shape_only.values()):
            self._names[value] = self.fresh()
            self._declare(self._scope.input, self._names[value], value)
            if value in kv_caches:
                self._scope.input[-1].type.tensor_type.shape.dim[2].dim_param = self.fresh()
            for axis, size in enumerate(value.shape):
                if isinstance(size, Dimension):
                    self._sources.setdefault(size.name, (value, axis))

    def fresh(self) -> str:
        return f"v{next(self._serial)}"

    def lower(self, graph: Graph) -> list[Value]:
        """Legalize and emit a graph whose inputs have names already. Returns the values that hold its outputs."""
        graph = legalize(graph, self.target)
        self.constants.update(graph.constants)
        for node in graph.nodes:
            lowering = self._rules.find(node.op, node.accuracy)
            if lowering is None or not lowering.when(node):
                raise AssertionError(f"{node.op} has neither a lowering rule nor a decomposition")
            self._emitted = self.nodes[node] = []
            self._origin = node.origin or node
            names = lowering.emit(self, node)
            for value, name in zip(node.outputs, [names] if isinstance(names, str) else names, strict=True):
                self.define(value, name, boolean=lowering.boolean)
        return list(graph.outputs.values())

    def decomposed(self, node: Node) -> str:
        """Emit the decomposition of a node of one output, for a rule that uses its kernel only in some runs."""
        (result,) = self.lower(fragment(Rewriter.decompose, node))
        return self[result]

    def subjects(self) -> dict[str, str]:
        """For each ONNX node, how a message refers to the user's operator call that it came from."""
        return {name: subject(node.op.strip("_"), node.label) for name, node in self.origins.items()}

    def define(self, value: Value, name: str, *, boolean: bool = False, declare: bool = True) -> None:
        """Give a value its ONNX name. A `boolean` value stays an ONNX bool until something needs it as uint8."""
        (self._booleans if boolean else self._names)[value] = name
        if declare and not boolean and not is_static(value.shape) and name in self._computed:
            self._declare(self._scope.value_info, name, value)  # The engine cannot infer all that we know.

    def finish(self, outputs: Sequence[Value]) -> None:
        """Declare the model's outputs. Each must come from a node of its own, so some are copied."""
        # ONNX Runtime's optimizer rounds an output that is also transposed and then quantized, but not a copy of it.
        quantizes = any(node.op_type == "QuantizeLinear" for node in self._scope.node)
        read = {name for node in self._scope.node for name in node.input} if quantizes else set()
        for value in outputs:
            name = self[value]
            is_at_risk = name in read and value.data_type in FLOATS
            is_unavailable = name not in self._computed  # It is an input, a constant, or an earlier output.
            if is_at_risk or is_unavailable:
                packed = value.data_type in FOUR_BIT  # Identity has no kernel for these.
                name = self.cast(self.cast(name, "int8"), value.data_type) if packed else self("Identity", name)
            self._computed.remove(name)
            self._declare(self._scope.output, name, value)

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
        """Add a node with `count` outputs. `op_type` may start with a domain and a dot."""
        outputs = [self.fresh() for _ in range(count)]
        domain, _, op_type = op_type.rpartition(".")
        node = self._scope.node.add(op_type=op_type, domain=domain, name=outputs[0], input=inputs, output=outputs)
        if domain and all(each.domain != domain for each in self.model.opset_import):
            self.model.opset_import.add(domain=domain, version=1)
        for name, attribute in attributes.items():
            if isinstance(attribute, int):  # Most attributes are of these two kinds, and the helper is slow.
                node.attribute.add(name=name, type=AttributeProto.INT, i=attribute)
            elif isinstance(attribute, list | tuple) and isinstance(attribute[0], int):
                node.attribute.add(name=name, type=AttributeProto.INTS, ints=attribute)
            else:
                node.attribute.append(helper.make_attribute(name, attribute))
        if self._origin:
            self.origins[outputs[0]] = self._origin
        self._emitted.append(outputs[0])
        self.transposes.note(op_type, inputs, outputs, self._computed)
        self._computed.update(outputs)
        return outputs

    def fenced(self, name: str, shape: Sequence[Size]) -> str:
        """An optimization barrier: the engine moves no transpose through Flatten, which copies nothing."""
        return self.reshaped(self("Flatten", name), shape)

    def once(self, op_type: str, *inputs: str, **attributes: int) -> str:
        """Add a node, unless this scope already has the same one."""
        key = op_type, *inputs, *attributes.items()
        if key not in self._shared:
            self._shared[key] = self(op_type, *inputs, **attributes)
        return self._shared[key]

    def require_opset(self, version: int) -> None:
        """Up to 23, the operators that we emit changed only by taking more types."""
        self.model.opset_import[0].version = version

    @contextlib.contextmanager
    def subgraph(self) -> Iterator[onnx.GraphProto]:
        """Send nodes to the body of a loop or branch. What is computed there is not visible after it."""
        outer = self._scope, self._shared
        self._scope, self._shared = onnx.GraphProto(name=self.fresh()), dict(self._shared)
        try:
            yield self._scope
        finally:
            self._scope, self._shared = outer

    def branch(self, node: Node, size: Size, unless_zero: Callable[[], str], if_zero: Callable[[], str]) -> str:
        """An If on a dynamic size. Each function emits the node in one of the branches."""
        for value in node.inputs:  # A value that was first emitted inside one branch would be missing outside it.
            _ = self[value]
        return self.choose(self.once("Cast", self.sizes([size]), to=TensorProto.BOOL), unless_zero, if_zero)

    def choose(self, condition: str, if_true: Callable[[], Any], if_false: Callable[[], Any]) -> str:
        """An If. Each function emits a branch, and returns the name of its one result."""
        branches = {}
        for name, emit in (("then_branch", if_true), ("else_branch", if_false)):
            with self.subgraph() as branches[name]:
                branches[name].output.append(helper.make_empty_tensor_value_info(emit()))
        return self("If", condition, **branches)

    def any_nan(self, name: str) -> str:
        """A scalar bool. A sum of magnitudes is NaN exactly if one of them is."""
        return self("IsNaN", self("ReduceL1", name, keepdims=0))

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
        return self("Transpose", name, perm=permutation)

    def reshaped(self, name: str, shape: Sequence[Size]) -> str:
        return self("Reshape", name, self.sizes(shape), allowzero=int(not is_static(tuple(shape)) or 0 in shape))

    def shaped(self, value: Value, shape: Sequence[Size]) -> str:
        """A value at another shape. This adds no node for a constant, or for a shape that is among its `forms`."""
        if tuple(shape) == value.shape:
            return self[value]
        if name := self.forms.get(value, {}).get(tuple(shape)):
            return name
        if value in self.constants and is_static(tuple(shape)):
            return self._initializer(self.constants[value], shape, value.data_type)
        return self.reshaped(self[value], shape)

    def filled(self, shape: Sequence[Size], number: float) -> str:
        return self("Expand", self.number(number), self.sizes(shape))

    def literal(self, numbers: float | Sequence[float], data_type: DataType = "int64") -> str:
        return self.initializer(np.array(numbers, numpy_type(data_type)), data_type)

    def number(self, number: float) -> str:
        return self.literal(number, "float32")

    def initializer(self, array: Array, data_type: DataType) -> str:
        return self._initializer(array, array.shape, data_type)

    def sizes(self, sizes: Sequence[Size]) -> str:
        """An int64 vector. Dynamic sizes in it are computed from the shapes of the graph's inputs."""
        fixed = [size for size in sizes if isinstance(size, int)]
        if len(fixed) == len(sizes):
            return self.literal(fixed)
        key = tuple(sizes)
        if key not in self._shared:
            parts = [self.computed_size(size) if len(key) == 1 else self.sizes([size]) for size in key]
            self._shared[key] = parts[0] if len(parts) == 1 else self("Concat", *parts, axis=0)
        return self._shared[key]

    def scalar_size(self, size: Size) -> str:
        return self.literal(size) if isinstance(size, int) else self.reshaped(self.sizes([size]), [])

    def computed_size(self, size: Size) -> str:
        """An int64 vector of one dynamic size."""
        for factor in nested_factors(size, self._shared):
            self._shared[factor] = self._factor(factor)
        result = ""
        for monomial, coefficient in terms(size).items():
            term = self.literal([coefficient]) if coefficient != 1 or not monomial else ""
            for factor in monomial:
                term = self("Mul", term, self._shared[factor]) if term else self._shared[factor]
            result = self("Add", result, term) if result else term
        return result

    def _factor(self, factor: Factor) -> str:
        if not factor.arguments:
            value, axis = self._sources[factor.name]
            # Shape has no kernel for the 4-bit types.
            shaped = self.converted(value, "int8") if value.data_type in FOUR_BIT else self[value]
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
        if key not in self._initializers:
            name = self._initializers[key] = self.fresh()
            add_initializer(self.model.graph, self.weights, name, ELEMENT_TYPES[data_type], shape, stored)
        return self._initializers[key]

    def _declare(self, field: Any, name: str, value: Value) -> None:
        tensor_type = field.add(name=name).type.tensor_type
        tensor_type.elem_type = ELEMENT_TYPES[value.data_type]
        tensor_type.shape.SetInParent()
        for size in value.shape:
            if isinstance(size, int):
                tensor_type.shape.dim.add(dim_value=size)
            else:
                tensor_type.shape.dim.add(dim_param=self.symbols.setdefault(size, f"d{len(self.symbols)}"))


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
