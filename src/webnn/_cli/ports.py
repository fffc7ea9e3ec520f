"""An input or output of a model or of a node, from either an ONNX file or a saved graph."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from onnx import TensorProto, helper

from .._graph.data_types import numpy_type
from .._graph.nodes import Value
from .._graph.sizes import Shape
from ..onnx._tensor import Tensor


@dataclass(frozen=True)
class Port:
    data_type: str
    dtype: np.dtype[Any] | None  # None for ONNX's sequences, maps and optionals.
    shape: Shape | None  # None if even the rank is unknown.
    key: Hashable = None  # The identity of the value, which its producer and its readers share.

    @classmethod
    def of(cls, item: Value | Tensor) -> Port:
        if isinstance(item, Value):
            return cls(item.data_type, numpy_type(item.data_type), item.shape, item)
        if not item.element:
            return cls(str(item.type_proto().WhichOneof("value")).removesuffix("_type"), None, None, item.key)
        dtype = helper.tensor_dtype_to_np_dtype(item.element)
        name = "string" if item.element == TensorProto.STRING else dtype.name
        return cls(name, dtype, item.shape if item.ranked else None, item.key)

    def as_json(self) -> dict[str, object]:
        return {"data_type": self.data_type, "shape": None if self.shape is None else list(self._sizes())}

    def __str__(self) -> str:
        return self.data_type + ("" if self.shape is None else f"[{', '.join(map(str, self._sizes()))}]")

    def _sizes(self) -> Iterable[int | str]:
        """A dimension is named as `--dim` takes it, without the quotes that it has in a formula."""
        return (size if isinstance(size, int) else getattr(size, "name", str(size)) for size in self.shape or ())


def ports(items: Mapping[str, Value | Tensor]) -> dict[str, Port]:
    return {name: Port.of(item) for name, item in items.items()}
