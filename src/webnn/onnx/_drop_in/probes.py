"""Reading what a `SessionOptions` or a `RunOptions` was given but has no getter for.

The engine opens a model without nodes under those options, and the inputs and outputs of that show their effect.
"""

from __future__ import annotations

import tempfile
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import onnx
from onnx import TensorProto, helper

from ..._backends.ort.engine import explained
from ..._backends.ort.user_options import open_with_copy, open_with_options
from ..._backends.ort.values import from_ort_value
from ..._errors import ValidationError
from ..._graph.data_types import Array
from .._inputs import axis_name
from .._protos import constant_names, constant_nodes, nested_graphs
from .nodeless import nodeless_model, nodeless_session
from .session_options import NO_CPU_ENTRY, config_entry, engine_refusals

_FOLDER_ENTRY = "session.model_external_initializers_file_folder_path"
_MARKER = "webnn.probe"


def added_providers(options: Any) -> dict[str, dict[str, str]]:
    """Those of `add_provider`, `add_provider_for_devices` and a selection policy, each with its device's number."""
    if not options.has_providers():
        return {}
    with engine_refusals("load its providers"):
        session = open_with_options(nodeless_model([], [_placeholder(_MARKER, TensorProto.FLOAT)]), options)
    found = session.get_provider_options()
    return {name: {"device_id": found.get(name, {}).get("device_id", "0")} for name in session.get_providers()}


class ModelProbe:
    """A `Supplier` of the weights in some options, which also finds the free dimension overrides in them."""

    def __init__(self, options: Any) -> None:
        self._options = options
        self.sizes: dict[str, int] = {}  # By name, whether they were given by name or by denotation.
        self.weights: dict[str, Array] = {}  # Of `add_initializer`, and both forms of `add_external_initializers`.

    def __call__(self, proto: onnx.ModelProto, path: Path | None) -> dict[str, Array]:
        constants = constant_names(proto.graph)
        axes = [
            (name, dim)
            for info in proto.graph.input
            for axis, dim in enumerate(info.type.tensor_type.shape.dim)
            if info.name not in constants and (name := axis_name(info, axis))
        ]
        every_axis = helper.make_tensor_value_info(_MARKER, TensorProto.FLOAT, [])
        every_axis.type.tensor_type.shape.dim.extend(dim for _, dim in axes)
        tensors = self._initializers(proto, path)
        with engine_refusals("open the model"):
            config = {_FOLDER_ENTRY: str(path.absolute().parent)} if path else {}
            if config_entry(self._options, NO_CPU_ENTRY) == "1":
                config[NO_CPU_ENTRY] = "0"
            session = open_with_copy(nodeless_model([every_axis], tensors.values()), self._options, config)
            # The session beneath does not insist on a feed for the input, which nothing reads.
            values = session._sess.run_with_ort_values({}, list(tensors), None) if tensors else ()
        sizes = zip(axes, session.get_inputs()[0].shape, strict=True)
        self.sizes = {name: size for (name, _), size in sizes if isinstance(size, int) and size >= 0}
        self.weights = {name: array.copy() for name, array in _replaced(tensors, values).items()}
        return self.weights

    def _initializers(self, proto: onnx.ModelProto, path: Path | None) -> dict[str, TensorProto]:
        """Placeholders, except for external data that only the engine can find."""
        graphs = list(nested_graphs(proto.graph))
        tensors = {x.name: x for graph in graphs for x in graph.initializer}
        elements = {x.output[0]: x.attribute[0].t.data_type for graph in graphs for x in constant_nodes(graph)}
        elements |= {name: x.data_type for name, x in tensors.items()}
        placeholders = {name: _placeholder(name, x or TensorProto.FLOAT) for name, x in elements.items() if name}
        external = {name: x for name, x in tensors.items() if x.data_location == TensorProto.EXTERNAL}
        has_folder = path is None and config_entry(self._options, _FOLDER_ENTRY)
        return (
            placeholders | external if external and (has_folder or _has_external_data(self._options)) else placeholders
        )


class AdapterProbe:
    """Finds the parameters of a run's active LoRA adapters, which are feeds for overridable initializers.

    The engine refuses a parameter that is not one of those, so even a model that has none is probed.
    """

    def __init__(self, elements: Mapping[str, int]) -> None:
        elements = {**elements, _MARKER: TensorProto.FLOAT}  # A model must have an output.
        self._names = list(elements)
        inputs = [helper.make_tensor_value_info(name, element, None) for name, element in elements.items()]
        self._session = nodeless_session(inputs, [_placeholder(*pair) for pair in elements.items()])

    def feeds(self, run_options: Any) -> dict[str, Array]:
        try:
            values = self._session._sess.run_with_ort_values({}, self._names, run_options)
        except Exception as error:
            if run_options.terminate:  # The run itself reports that.
                return {}
            raise ValidationError(f"run: an active adapter does not fit the model: {explained(error, {})}") from error
        return _replaced(self._names, values)


def _replaced(names: Iterable[str], values: Sequence[Any]) -> dict[str, Array]:
    """The outputs that are no longer placeholders."""
    # Iterating over the engine's vector ends in a C++ exception, which takes several times as long as a small run.
    return {name: from_ort_value(values[at]) for at, name in enumerate(names) if values[at].shape() != [0]}


def _has_external_data(options: Any) -> bool:
    """If so, the engine refuses a model whose external data the options know nothing about."""
    tensor = TensorProto(name=_MARKER, data_type=TensorProto.UINT8, dims=[1], data_location=TensorProto.EXTERNAL)
    tensor.external_data.add(key="location", value=_MARKER)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, _MARKER).write_bytes(b"\0")
        try:
            open_with_copy(nodeless_model([], [tensor]), options, {_FOLDER_ENTRY: folder})
        except Exception:
            return True
    return False


def _placeholder(name: str, element: int) -> TensorProto:
    return TensorProto(name=name, data_type=element, dims=[0])
