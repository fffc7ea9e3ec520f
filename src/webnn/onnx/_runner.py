"""One compiled form of a model: checking the arguments of a run against it, and running it."""

from __future__ import annotations

from collections.abc import Callable, Container, Mapping, Sequence
from typing import Any, Literal, TypeAlias

import onnx

from .._errors import NotSupportedError, ValidationError, brief, listed, suggestion
from .._formats.spilling import spill
from .._graph.descriptor import parse_sequence
from .._operators.arguments import parse_boolean, parse_choice
from .._runtime.chain import GraphStep
from .._runtime.chain_call import ChainCall, Output
from .._runtime.context import MLContext, backend_of
from .._runtime.executable import check_names
from .._runtime.executor import Destination
from .._runtime.tensor import MLTensor
from ._feeds import Feeds, storage_for
from ._foreign import Foreign
from ._imported import ImportedModel
from ._importer import refuse_fallback
from ._model import Model
from ._shortcuts import Shortcut, shortcut_for
from ._steps import CompiledModel, as_onnx, key_of
from ._tensor import DATA_TYPES, Tensor

Location: TypeAlias = Literal["cpu", "ml-tensor"]
Work: TypeAlias = Callable[[], list[Any]]  # It runs a call, and lists the results.


class Runner:
    def __init__(self, imported: ImportedModel, context: MLContext, location: object, fallback: object) -> None:
        """The import cannot be used again."""
        importer, scope = imported.importer, imported.scope
        if not parse_boolean(fallback, "fallback"):
            refuse_fallback(importer, scope, "fallback=False")
        self._context, self.inputs, self.outputs = context, imported.inputs, imported.outputs
        self._overridden_to_zero = [name for name, size in imported.sizes.items() if size == 0]
        self._optional = {name for name, x in self.inputs.items() if x.type and x.type.HasField("optional_type")}
        self._as_tensors = self._tensor_outputs(location)
        importer.forget_arrays()
        if not any(isinstance(entry, Foreign) for entry in scope.entries):
            # Only the fallback reads the protobuf, which has a copy of the weights, so free that before compiling.
            importer.model = Model(onnx.ModelProto(), importer.model.name)
        spill(importer.b.constants)
        self.compiled = CompiledModel(scope, importer, backend_of(context))
        importer.b.release()

    def call(
        self, names: Any, feeds: Any, outputs: Any, as_tensors: Container[str] | None, capture: bool
    ) -> tuple[ChainCall, Work]:
        """Check the arguments of a run. `as_tensors` takes the place of the preferred output locations."""
        results, as_tensors = self.outputs, self._as_tensors if as_tensors is None else as_tensors
        if self._optional and isinstance(feeds, Mapping):
            feeds = dict.fromkeys(self._optional) | dict(feeds)
        check_names("run", "input", feeds, self.inputs)
        if not isinstance(outputs := {} if outputs is None else outputs, Mapping):
            raise ValidationError(f"run: outputs must map names to MLTensors, not be {brief(outputs)}")
        names = list(results) if names is None else list(parse_sequence(names, "run: output_names")) or list(results)
        wanted: dict[str, Output] = {}
        for name in (*names, *outputs):
            result = self._output("run", name)
            is_tensor = name in outputs or name in as_tensors
            destination = self._destination(name, result, outputs) if is_tensor else None
            wanted[name] = Output(key_of(result), result.shape if result.ranked else None, destination)
        fed = Feeds(self._context, self.inputs, feeds, capture)
        for name in self._overridden_to_zero:
            if size := fed.sizes[name]:
                raise ValidationError(f"run: the dimension {name!r} is overridden to 0, but the feeds have {size}")
        call = ChainCall(self._context, self.compiled.chain, fed.values, fed.sizes, list(wanted.values()), fed.sources)

        def work() -> list[Any]:
            made = dict(zip(wanted, call.run(), strict=True))
            return [made[x] if wanted[x].destination else as_onnx(results[x], made[x]) for x in names]

        return call, work

    def shortcut(self, names: Sequence[str] | None, feeds: Mapping[str, Any]) -> Shortcut | None:
        """A quicker way to repeat a run on arrays that succeeded, if the model is one graph."""
        match self.compiled.steps:
            case [(GraphStep() as step, False)]:
                pairs = {name: (self.inputs[name], array) for name, array in feeds.items()}
                return shortcut_for(step.executable, pairs, [self.outputs[name] for name in names or self.outputs])
        return None

    def _destination(self, name: str, result: Tensor, outputs: Mapping[str, object]) -> Destination:
        """The caller's tensor for an output, or else a new tensor."""
        what = f"run: output {name!r}"
        if name not in outputs:
            return Destination(what, self._context, result.data_type)
        _check_fits_a_tensor("run", name, result)
        if not isinstance(tensor := outputs[name], MLTensor):
            raise ValidationError(f"run: outputs[{name!r}] must be an MLTensor, not {brief(tensor)}")
        storage_for(what, tensor, result, self._context)  # This checks the tensor's data type.
        return Destination(what, self._context, result.data_type, tensor)

    def _output(self, what: str, name: object) -> Tensor:
        if not isinstance(name, str) or name not in self.outputs:
            asked = f"{what}: there is no output {brief(name)}{suggestion(name, self.outputs)}"
            raise ValidationError(f"{asked}. The outputs are: {listed(self.outputs)}")
        return self.outputs[name]

    def _tensor_outputs(self, preference: object) -> set[str]:
        what = "preferred_output_location"
        by_name = preference if isinstance(preference, Mapping) else dict.fromkeys(self.outputs, preference)
        chosen = set()
        for name, location in by_name.items():
            result = self._output(what, name)
            if parse_choice(location, what, ("cpu", "ml-tensor")) == "ml-tensor":
                _check_fits_a_tensor(what, name, result)
                chosen.add(name)
        return chosen


def _check_fits_a_tensor(what: str, name: str, result: Tensor) -> None:
    if result.element not in DATA_TYPES:
        raise NotSupportedError(f"{what}: the output {name!r} is of a type that an MLTensor cannot hold")
