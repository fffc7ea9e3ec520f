"""An ONNX value during import, and the builder that it is recorded on."""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Iterable, Mapping
from typing import Any, TypeAlias

import numpy as np
import onnx
from onnx import TensorProto, helper

from .._formats.onnx.emitter import ELEMENT_TYPES
from .._graph.conditions import Condition, Undecided
from .._graph.data_types import ALL, Array, DataType, pack
from .._graph.descriptor import is_static
from .._graph.nodes import Node, Value
from .._graph.signature import evaluate_shape
from .._graph.sizes import MAX_DIMENSION, Dimension, DynamicSize, Shape, Size, dimensions
from .._operators.builder import Builder
from .._operators.quantization import copied

BOOL = TensorProto.BOOL
DATA_TYPES: dict[int, DataType] = {BOOL: "uint8", **{ELEMENT_TYPES[name]: name for name in ALL}}
# The element types whose constants are held as arrays.
NUMERIC = {*DATA_TYPES, TensorProto.DOUBLE, TensorProto.INT16, TensorProto.UINT16}
WHOLE_BYTES = NUMERIC - {TensorProto.INT4, TensorProto.UINT4}  # Those of them that are stored unpacked.
# What a converter raises, by accident, for a node whose inputs or attributes do not fit together.
MALFORMED = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError)


class Unsupported(Exception):
    """WebNN cannot express a node with the same result. The message says why."""


class Tensor:
    """An ONNX value. It can be used as an operand, and raises `Unsupported` then if WebNN cannot hold it.

    It is of one of these kinds:
    - Known: `data` holds its elements. In an array of objects they are sizes, which may be dynamic.
    - Computed: `key` finds it at run time, and is a `Value` if WebNN can hold it. If it is computed from constants
      alone, `evaluated` may hold a known tensor of the same value.
    - A constant of a type that NumPy lacks, in `proto`.
    - A constant sequence, in `items`.
    - Empty, if it has none of those.
    """

    __slots__ = (
        "_builder",
        "_known_shape",
        "_recorded",
        "data",
        "element",
        "evaluated",
        "items",
        "key",
        "numerators",
        "proto",
        "type",
    )

    def __init__(self, builder: ImportBuilder, element: int, shape: Shape | None) -> None:
        self._builder = builder
        self.element = element  # 0 for a sequence, a map or an optional, which has a `type` instead.
        self._known_shape = shape
        self._recorded: Value | None = None
        self.data: Array | None = None
        self.evaluated: Tensor | None = None
        self.items: list[Tensor] | None = None
        self.key: Hashable = None
        self.numerators: Array | None = None  # Its exact value, if that is a fraction of sizes: see `_fractions`.
        self.proto: TensorProto | None = None
        self.type: onnx.TypeProto | None = None

    @property
    def ranked(self) -> bool:
        return self._known_shape is not None

    @property
    def shape(self) -> Shape:
        if self._known_shape is None:
            raise Unsupported("the rank of an input is unknown" if self.element else "an input is not a tensor")
        return self._known_shape

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def data_type(self) -> DataType:
        return data_type_of(self.element)

    @property
    def value(self) -> Value:
        """The tensor as an operand. A known tensor is recorded on first use."""
        if isinstance(self.key, Value):
            return self.key
        if self._recorded is None:
            data_type, shape = self.data_type, self.shape
            if self.data is None or 0 in shape:
                raise Unsupported(f"WebNN cannot hold an input of shape {list(shape)}")
            if self.symbolic:
                operand = self._builder.reshape(self._builder.size_vector(list(self.data.flat), data_type), shape)
            else:
                values = np.asarray(self.data, order="C").view(np.uint8 if self.element == BOOL else self.data.dtype)
                operand = self._builder.constant(pack(values, data_type), shape, data_type)
            self._recorded = self._builder.value(operand)
        return self._recorded

    @property
    def symbolic(self) -> bool:
        return self.data is not None and self.data.dtype == object

    @property
    def known(self) -> Tensor:
        """The known tensor of the same value if there is one, and otherwise this tensor."""
        return self.evaluated or self

    @property
    def is_constant(self) -> bool:
        return (self.data is not None and not self.symbolic) or self.proto is not None or self.items is not None

    def needs(self) -> set[Hashable]:
        """What a run must have computed before the tensor has a value: its key, or some dimensions."""
        if self.symbolic and self.data is not None:
            return {dimension for size in self.data.flat for dimension in dimensions(size)}
        if self.key is None:
            return {dimension for size in self._known_shape or () for dimension in dimensions(size)}
        return {self.key}

    def sizes(self, what: str) -> list[Any]:
        """The elements of an input that gives the operator's shape, axes or the like: numbers, or dynamic sizes."""
        if (data := self.known.data) is None:
            raise Unsupported(f"its {what} is not known from shapes and constants, as WebNN needs")
        return list(data.reshape(-1).tolist())

    def numbers(self, what: str) -> list[Any]:
        """As `sizes`, for an input that may not hold dynamic sizes."""
        if self.known.data is None or self.symbolic:
            raise Unsupported(f"its {what} is not a constant")
        return self.sizes(what)

    def type_proto(self) -> onnx.TypeProto:
        if self.type is not None:
            return self.type
        shape = [size if isinstance(size, int) else str(size) for size in self.shape] if self.ranked else None
        return helper.make_tensor_type_proto(self.element, shape)


Operand: TypeAlias = Tensor | Value


def data_type_of(element: int) -> DataType:
    if element not in DATA_TYPES:
        raise Unsupported(f"WebNN has no {element_name(element)} type" if element else "an input is not a tensor")
    return DATA_TYPES[element]


def element_name(element: int) -> str:
    known = element in TensorProto.DataType.values()
    return TensorProto.DataType.Name(element).lower() if known else f"number {element}"


class ImportBuilder(Builder[Operand]):
    """The builder that a whole model, with its branches, is recorded on."""

    _lenient_about_empty = True

    def __init__(self, *, engine_limits: bool = False) -> None:
        """With `engine_limits`, a run may refuse what ONNX Runtime's CPU kernel refuses, so that the kernel can run."""
        super().__init__()
        self.engine_limits = engine_limits
        self.label = ""  # The name of the ONNX node that is being imported.
        self.entries: list[Any] = []  # The nodes of the current scope, with its fallback nodes among them.
        # Nodes that read only constants and sizes belong to no scope: a partition gets a copy of those it needs.
        self.free: dict[Value, tuple[int, Node]] = {}
        self._assumed: list[tuple[Undecided, str]] = []
        self._serial = itertools.count()

    def value(self, operand: Operand) -> Value:
        return operand.value if isinstance(operand, Tensor) else operand

    def _unwrap(self, operand: Operand, what: str) -> Value:
        if not isinstance(operand, Tensor | Value):
            raise Unsupported(f"{what} is not a tensor")
        return self.value(operand)

    def begin(self, label: str) -> None:
        self.label, self._assumed = label, []

    def assume(self, condition: Condition, complaint: str) -> None:
        """State what the mapping relies on. If that is undecided, the nodes that follow check it at run time."""
        if isinstance(condition, Undecided):
            self._assumed.append((condition, complaint))
        elif not condition:
            raise Unsupported(complaint)

    def checked(self, operand: Operand) -> Operand:
        """The operand, or if anything was assumed a copy of it, whose node checks the assumptions at run time."""
        return copied(self, operand) if self._assumed else operand

    def release(self) -> None:
        """Drop the nodes and weights, which the tensors that outlive the import would otherwise keep alive."""
        self.entries, self.free, self._constants, self._limit_conditions = [], {}, {}, {}

    def _node(
        self, op: str, operands: Mapping[str, Any], options: Mapping[str, Any], outputs: tuple[Value, ...], label: str
    ) -> Node:
        return Node(op, operands, options, outputs, self.label, (*self._assumed, *self._undecided), accuracy="relaxed")

    def _record(self, node: Node) -> None:
        if all(value in self._constants or value in self.free for value in node.inputs):
            self.free.update(dict.fromkeys(node.outputs, (next(self._serial), node)))
        else:
            self.entries.append(node)

    def dimension(self, name: str, min_size: int = 0, max_size: int | None = None) -> Dimension:
        """The dimension of this name, declared on first use."""
        return self._dimensions.setdefault(name, Dimension(name, min_size, max_size))

    def fresh_dimension(self, hint: str) -> Dimension:
        while hint in self._dimensions:
            hint += "'"
        return self.dimension(hint)

    def known(self, data: Any, element: int | None = None) -> Tensor:
        """A constant, or an array of sizes. `element` is needed for sizes, and otherwise converts the data."""
        array = np.asarray(data)
        element = element or helper.np_dtype_to_tensor_dtype(array.dtype)
        tensor = Tensor(self, element, array.shape)
        dynamic = array.dtype == object and any(isinstance(item, DynamicSize) for item in array.flat)
        tensor.data = array if dynamic else array.astype(helper.tensor_dtype_to_np_dtype(element), copy=False)
        return tensor

    def empty(self, like: Tensor, shape: Shape) -> Tensor:
        """A tensor with a fixed size of 0, whatever its other sizes are."""
        if is_static(shape):
            return self.known(np.zeros(evaluate_shape(shape, {})), like.element)
        return Tensor(self, like.element, shape)

    def computed(self, element: int, shape: Shape | None) -> Tensor:
        """A value that comes from outside WebNN at run time."""
        tensor = Tensor(self, element, shape)
        fits = shape is not None and all(isinstance(size, DynamicSize) or 0 < size <= MAX_DIMENSION for size in shape)
        tensor.key = (
            Value(shape, DATA_TYPES[element]) if shape is not None and fits and element in DATA_TYPES else object()
        )
        return tensor

    def adopt(self, operand: Operand, *, boolean: bool = False) -> Tensor:
        if isinstance(operand, Tensor):
            return operand
        tensor = Tensor(self, BOOL if boolean else ELEMENT_TYPES[operand.data_type], operand.shape)
        tensor.key = operand
        return tensor

    def shaped(self, operand: Operand, shape: Iterable[Size]) -> Operand:
        """Reshape the operand, unless it has the shape already. A known tensor stays known."""
        sizes: Any = tuple(shape)
        if operand.shape == sizes:
            return operand
        if isinstance(operand, Tensor) and operand.data is not None and all(isinstance(size, int) for size in sizes):
            return self.known(operand.data.reshape(sizes), operand.element)
        return self.reshape(operand, sizes)


def axis_of(axis: int, rank: int) -> int:
    """An ONNX axis, which may count from the end."""
    if not -rank <= axis < rank:
        raise Unsupported(f"axis {axis} is out of range for rank {rank}")
    return axis % rank
