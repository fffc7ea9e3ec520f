"""An ONNX model that runs as it is, on the CPU provider: the nodes of a session that WebNN cannot express."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, numpy_helper

from ..._graph.data_types import Array
from ..settings import Settings
from ..thread_pools import ThreadPools
from .engine import explained, open_session, pooled_session, run_options


class Fallback:
    """A session with the engine's default options. `origins` names the model's nodes for messages."""

    def __init__(
        self,
        model: onnx.ModelProto,
        weights: Mapping[str, Array],
        origins: Mapping[str, str],
        pools: ThreadPools | None,
    ) -> None:
        """Without `pools` it runs on the calling thread, as suits a model that runs only once."""
        pools = pools or ThreadPools(Settings(threads=1, spin=False, deterministic=True))
        self._origins, self._options = origins, run_options()
        opener = functools.partial(open_session, model, weights)
        try:
            self.session = pooled_session(pools.for_weights(weights.values()), opener)
        except Exception as error:
            raise explained(error, origins) from error

    def run(self, feeds: Mapping[str, Any], as_bytes: bool) -> list[Any]:
        """The engine takes no arrays of bfloat16, float8 or the packed types, but it does take them `as_bytes`."""
        try:
            if not as_bytes:
                return list(self.session.call(onnxruntime.InferenceSession.run, None, feeds, self._options))
            values = {name: _to_engine(value) for name, value in feeds.items()}
            results = self.session.call(onnxruntime.InferenceSession.run_with_ort_values, None, values, self._options)
            return list(map(_from_engine, results))
        except Exception as error:
            raise explained(error, self._origins) from error

    def interrupt(self) -> None:
        self._options.terminate = True

    def outputs(self) -> list[tuple[str, Sequence[int | str | None]]]:
        """The type and shape of each output, as the engine shows them."""
        return [(output.type, output.shape) for output in self.session.current().get_outputs()]


def _to_engine(array: Array) -> Any:
    proto = numpy_helper.from_array(array)
    value = onnxruntime.OrtValue.ortvalue_from_shape_and_type(list(array.shape), proto.data_type)
    if proto.data_type == TensorProto.STRING or len(data := proto.raw_data) != value.tensor_size_in_bytes():
        raise TypeError(f"{array.dtype} cannot be passed beside a type that NumPy lacks")
    ctypes.memmove(value.data_ptr(), data, len(data))
    return value


def _from_engine(value: Any) -> Array:
    if value.element_type() == TensorProto.STRING:
        return np.asarray(value.numpy())
    data = ctypes.string_at(value.data_ptr(), value.tensor_size_in_bytes())
    return numpy_helper.to_array(TensorProto(data_type=value.element_type(), dims=value.shape(), raw_data=data)).copy()
