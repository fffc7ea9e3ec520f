"""onnxruntime's `IOBinding`, on top of the tensors that `run` takes."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from onnx import helper
from onnxruntime import OrtValue

from ..._backends.ort.values import NATIVE_ELEMENTS
from ..._errors import NotSupportedError, ValidationError, brief, listed, suggestion
from ..._graph.data_types import Array
from ..._runtime.context import MLContext, backend_of, timeline_of
from ..._runtime.tensor import MLTensor, Storage, new_tensor
from .._tensor import BOOL, DATA_TYPES, element_name
from .errors import running_error
from .ort_values import TensorValue, as_feed, as_ort_value, as_vector, value_at, write_into
from .redirection import IOBinding as EngineBinding

if TYPE_CHECKING:
    from .._loaded import LoadedModel
    from .._session import InferenceSession

_ACCELERATORS = ("cann", "cuda", "dml", "gpu", "npu", "webgpu")
_LEAST_SHARED_BYTES = 1 << 20  # Copying smaller results takes less time than making tensors of their memory.


@dataclasses.dataclass
class _Output:
    device_type: str = "cpu"
    value: Any = None  # The `OrtValue` or `MLTensor` that the program gave or was given. Runs write into it.
    is_given: bool = False  # Whether the program gave it, so that the result must have its shape.
    result: Any = None  # The last run's array or tensor, while there is no `value`.


class IOBinding(EngineBinding):  # type: ignore[misc]
    """The inputs and outputs of a session's runs, as `onnxruntime.IOBinding`. An `MLTensor` counts as an `OrtValue`.

    Memory that is bound is read and written at each run, and must stay alive for as long as it is bound.
    """

    def __init__(self, session: InferenceSession) -> None:
        self._session = session
        self._inputs: dict[str, Any] = {}
        self._outputs: dict[str, _Output] = {}

    def bind_cpu_input(self, name: str, arr_on_cpu: Array) -> None:
        """Bind an input to an array."""
        self._inputs[self._checked("input", name)] = arr_on_cpu

    def bind_input(
        self, name: str, device_type: str, device_id: int, element_type: Any, shape: Sequence[int], buffer_ptr: int
    ) -> None:
        """Bind an input to the memory at an address. `element_type` is NumPy's, or ONNX's number."""
        self._check_device(device_type, device_id, has_address=True)
        self._inputs[self._checked("input", name)] = value_at(device_type, element_type, shape, buffer_ptr)

    def bind_ortvalue_input(self, name: str, ortvalue: Any) -> None:
        """Bind an input to an `OrtValue` or an `MLTensor`."""
        self._inputs[self._checked("input", name)] = _checked_value(name, ortvalue)

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        """Bind an output to the memory at an address, or without one have a run allocate it on a device."""
        if buffer_ptr is None and device_type in _ACCELERATORS and self._session.context.device.kind == "cpu":
            device_type = "cpu"  # So does onnxruntime, which lets a program for a GPU run without one.
        self._check_device(device_type, device_id, has_address=buffer_ptr is not None)
        if buffer_ptr is None:
            self._outputs[self._checked("output", name)] = _Output(device_type)
        elif element_type is None or shape is None:
            raise running_error(ValidationError("bind_output: buffer_ptr needs an element_type and a shape"))
        else:
            self.bind_ortvalue_output(name, value_at(device_type, element_type, shape, buffer_ptr))

    def bind_ortvalue_output(self, name: str, ortvalue: Any) -> None:
        """Bind an output to an `OrtValue` or an `MLTensor`."""
        self._outputs[self._checked("output", name)] = _Output(value=_checked_value(name, ortvalue), is_given=True)

    def synchronize_inputs(self) -> None:
        """Wait for the work that is queued on the session's context, such as writes to bound tensors."""
        timeline_of(self._session.context).call("synchronize", lambda: None)

    synchronize_outputs = synchronize_inputs

    def get_outputs(self) -> list[Any]:
        """An `OrtValue` for each output, in the order of binding. Later runs write into it, if their result fits."""
        for name, output in self._outputs.items():
            if output.value is None:
                self._check_has_run(name, output)
                output.value = as_ort_value(f"the output {name!r}", output.result, self._element(name))
                output.result = None
        return [
            as_ort_value(name, x.value, self._element(name)) if isinstance(x.value, MLTensor) else x.value
            for name, x in self._outputs.items()
        ]

    def get_outputs_as_ortvaluevector(self) -> Any:
        """`get_outputs`, in the engine's own container."""
        return as_vector(self.get_outputs())

    def copy_outputs_to_cpu(self) -> list[Any]:
        """A new array for each output, in the order of binding."""
        copies: list[Any] = []
        for name, output in self._outputs.items():
            self._check_has_run(name, output)
            held = output.result if output.value is None else as_feed(name, output.value, self._session.context)
            if isinstance(held, MLTensor):
                copies.append(held.numpy().view(np.bool_) if self._element(name) == BOOL else held.numpy())
            else:
                copies.append(copy.deepcopy(held) if isinstance(held, list) else copy.copy(held))
        return copies

    def clear_binding_inputs(self) -> None:
        """Unbind every input."""
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        """Unbind every output."""
        self._outputs.clear()

    @property
    def _model(self) -> LoadedModel:
        return self._session._model_to_run()

    def _element(self, name: str) -> int:
        return self._model.output_elements[name]

    def _checked(self, kind: str, name: str) -> str:
        known = self._model.feed_names if kind == "input" else self._model.output_elements
        if not isinstance(name, str) or name not in known:
            asked = f"IOBinding: there is no {kind} {brief(name)}{suggestion(name, known)}"
            raise running_error(ValidationError(f"{asked}. The {kind}s are: {listed(known)}"))
        return name

    def _check_device(self, device_type: str, device_id: int, *, has_address: bool) -> None:
        device = self._session.context.device
        own = {"directml": "dml", "tensorrt": "cuda"}.get(device.name, device.name)
        if device_type != "cpu" and (device_id or device_type not in (own, device.kind)):
            problem = f"the session runs on {device.name}, not on {device_type}:{device_id}"
            raise running_error(NotSupportedError(f"IOBinding: {problem}"))
        if has_address and device_type not in ("cpu", "cuda"):
            problem = f"an address on {device_type} cannot be bound; bind an MLTensor"
            raise running_error(NotSupportedError(f"IOBinding: {problem}"))

    def _check_has_run(self, name: str, output: _Output) -> None:
        if output.value is None and output.result is None:
            raise running_error(
                ValidationError(f"IOBinding: the output {name!r} has no value, since no run gave it one")
            )

    def _run(self, run_options: object) -> None:
        if not self._outputs:
            raise ValidationError("run_with_iobinding: no output is bound")
        context = self._session.context
        feeds = {
            name: as_feed(f"the input {name!r}", x, context) if isinstance(x, OrtValue) else x
            for name, x in self._inputs.items()
        }
        given = {name: self._given(name, x.value, context) for name, x in self._outputs.items() if x.is_given}
        tensors = _written_in_place(given, feeds.values(), context)
        on_device = {
            name for name, x in self._outputs.items() if x.device_type != "cpu" and self._element(name) in DATA_TYPES
        }
        results = self._model.run(list(self._outputs), feeds, tensors, run_options, on_device)
        pairs = list(zip(self._outputs.items(), results, strict=True))
        for (name, output), result in pairs:
            if output.is_given and name not in tensors and list(result.shape) != list(given[name].shape):
                shapes = f"has shape {list(result.shape)}, but is bound to memory of shape {list(given[name].shape)}"
                raise ValidationError(f"run_with_iobinding: the output {name!r} {shapes}")
        for (name, output), result in pairs:
            if name in tensors:
                continue
            if output.is_given or (output.value is not None and output.value.shape() == list(result.shape)):
                write_into(output.value, result, context)
            else:
                output.value, output.result = None, result

    def _given(self, name: str, value: Any, context: MLContext) -> MLTensor | _Memory:
        """The tensor or the memory that the program gave for an output."""
        if isinstance(value, MLTensor):
            return value
        if value.element_type() != (element := self._element(name)):
            types = f"is {element_name(element)}, but is bound to memory of {element_name(value.element_type())}"
            raise ValidationError(f"run_with_iobinding: the output {name!r} {types}")
        if isinstance(value, TensorValue) and isinstance(tensor := as_feed(name, value, context), MLTensor):
            return tensor
        is_plain = value.device_name() == "cpu" and element in NATIVE_ELEMENTS and element in DATA_TYPES
        return _Memory(tuple(value.shape()), value.numpy() if is_plain and not isinstance(value, TensorValue) else None)


@dataclasses.dataclass(frozen=True)
class _Memory:
    shape: tuple[int, ...]
    array: Array | None  # A view of it, if a tensor could share it.


def _written_in_place(
    given: Mapping[str, MLTensor | _Memory], feeds: Iterable[Any], context: MLContext
) -> dict[str, MLTensor]:
    """A tensor for each output that the engine can write directly. One that is also an input is copied afterwards."""
    feeds, backend = list(feeds), backend_of(context)
    tensors = {name: x for name, x in given.items() if isinstance(x, MLTensor) and not any(x is y for y in feeds)}
    arrays = {name: x.array for name, x in given.items() if isinstance(x, _Memory) and x.array is not None}
    if (
        sum(array.nbytes for array in arrays.values()) < _LEAST_SHARED_BYTES
        or not backend.adopts_arrays
        or backend.isolated
    ):
        return tensors
    bounds = np.lib.array_utils.byte_bounds
    read = np.array([bounds(x) for x in feeds if isinstance(x, np.ndarray)], np.uint64).reshape(-1, 2)
    for name, array in arrays.items():
        start, end = bounds(array)
        if array.size and array.flags.aligned and not ((read[:, 0] < end) & (start < read[:, 1])).any():
            data_type = DATA_TYPES[helper.np_dtype_to_tensor_dtype(array.dtype)]
            tensors[name] = new_tensor(context, Storage(backend.upload(array, array.shape, data_type)))
    return tensors


def _checked_value(name: str, value: object) -> object:
    if not isinstance(value, OrtValue | MLTensor):
        raise ValidationError(f"IOBinding: {name!r} must be bound to an OrtValue or an MLTensor, not {brief(value)}")
    return value
