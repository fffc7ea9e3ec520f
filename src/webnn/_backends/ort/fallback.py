"""An ONNX model that runs as it is, on the CPU provider: the nodes of a session that WebNN cannot express."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import onnx
from onnxruntime import InferenceSession  # By name, since a program may later put our own class in its place.

from ..._graph.data_types import Array
from ..base import stoppable_run
from ..settings import Settings
from ..thread_pools import ThreadPools
from .engine import explained, open_session, pooled_session, run_options
from .user_options import open_with_options
from .values import from_ort_value, to_ort_value


class Fallback:
    """A session with the engine's default options. `origins` names the model's nodes for messages."""

    def __init__(
        self,
        model: onnx.ModelProto,
        weights: Mapping[str, Array],
        origins: Mapping[str, str],
        pools: ThreadPools | None,
        custom_operators: Any = None,
    ) -> None:
        """Without `pools` it runs on the calling thread, as suits a model that runs only once.

        `custom_operators` are the program's own `SessionOptions`, for a model that needs the libraries in them.
        """
        pools = pools or ThreadPools(Settings(threads=1, spin=False, deterministic=True))
        self._origins, self._options = origins, run_options()
        try:
            if custom_operators is None:
                opener = functools.partial(open_session, model, weights)
                self.session = pooled_session(pools.for_weights(weights.values()), opener)
            else:
                whole = _with_embedded(model, weights)
                self.session = pooled_session(pools, lambda _: open_with_options(whole, custom_operators), pinned=True)
        except Exception as error:
            raise explained(error, origins) from error

    def run(self, feeds: Mapping[str, Any], as_bytes: bool) -> list[Any]:
        """The engine takes no arrays of bfloat16, float8 or the packed types, but it does take them `as_bytes`."""
        options = stoppable_run.get(self._options)
        try:
            if not as_bytes:
                return list(self.session.call(InferenceSession.run, None, feeds, options))
            values = {name: to_ort_value(value) for name, value in feeds.items()}
            results = self.session.call(InferenceSession.run_with_ort_values, None, values, options)
            return [from_ort_value(value).copy() for value in results]
        except Exception as error:
            raise explained(error, self._origins) from error

    def interrupt(self) -> None:
        self._options.terminate = True

    def outputs(self) -> list[tuple[str, Sequence[int | str | None]]]:
        """The type and shape of each output, as the engine shows them."""
        return [(output.type, output.shape) for output in self.session.current().get_outputs()]


def _with_embedded(model: onnx.ModelProto, weights: Mapping[str, Array]) -> bytes:
    """The weights go into the model itself, since the program's options are not ours to add them to."""
    whole = onnx.ModelProto()
    whole.CopyFrom(model)
    for tensor in whole.graph.initializer:
        if tensor.name in weights:
            tensor.raw_data, tensor.data_location = weights[tensor.name].tobytes(), onnx.TensorProto.DEFAULT
            del tensor.external_data[:]
    return whole.SerializeToString()
