"""A model, ready to run."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypeAlias

import onnx

from .._contexts import Recipe, context_from, default_context, recipe
from .._errors import Error, InvalidStateError, NotSupportedError, ValidationError, brief, listed, suggestion
from .._formats.spilling import spill
from .._graph.descriptor import parse_sequence
from .._operators.arguments import parse_boolean, parse_choice
from .._runtime.context import MLContext, promising
from .._runtime.executable import check_names
from .._runtime.promise import Promise
from .._runtime.resource import Resource
from .._runtime.tensor import MLTensor
from ._binding import Call, Destination
from ._foreign import Foreign, Scope
from ._importer import Importer, refuse_fallback
from ._inputs import chosen_sizes, declare_input, graph_inputs
from ._metadata import ModelMetadata, NodeArg, metadata_of, node_arg
from ._model import Model, ModelSource, open_model
from ._origin import Origin
from ._partition import Partition
from ._steps import Program
from ._tensor import DATA_TYPES, ImportBuilder, Tensor

Location: TypeAlias = Literal["cpu", "ml-tensor"]


class InferenceSession(Resource):
    """An ONNX model on WebNN, with the methods of `onnxruntime.InferenceSession`. Threads may share it.

    Args:
        model: A path, bytes, a `ModelProto`, or "hf://owner/repo/file.onnx".
        context: By default `webnn.default_context()`.
        free_dimension_overrides: Fixed sizes, by the name of the dimension.
        free_dimension_bounds: The least and greatest size, by name. Any other free dimension may have any size, or 0.
        preferred_output_location: "cpu" for arrays or "ml-tensor" for tensors, or a dictionary by output name.
        fallback: Whether nodes that WebNN cannot express may run on ONNX Runtime's CPU provider.
    """

    def __init__(
        self,
        model: ModelSource,
        context: MLContext | None = None,
        free_dimension_overrides: Mapping[str, int] | None = None,
        free_dimension_bounds: Mapping[str, tuple[int, int | None]] | None = None,
        preferred_output_location: Location | Mapping[str, Location] = "cpu",
        fallback: bool = True,
    ) -> None:
        if context is not None and not isinstance(context, MLContext):
            raise ValidationError(f"InferenceSession: context must be an MLContext, not {brief(context)}")
        self._context = context or default_context()
        self._context._timeline.check("InferenceSession")
        importer, scope = self._import(model, free_dimension_overrides, free_dimension_bounds, fallback)
        self._as_tensors = self._tensor_outputs(preferred_output_location)
        if not any(
            isinstance(entry, Foreign) for entry in scope.entries
        ):  # Then the protobuf, with its copy of the weights, can go before compiling.
            importer.model = Model(onnx.ModelProto(), importer.model.name)
        spill(importer.b.constants)
        program = Program(scope, importer, self._context._backend)
        self._program: Program | None = program
        self._partitions = list(program.partitions())
        importer.b.release()
        self._options = copy.deepcopy(
            [dict(x) if isinstance(x, Mapping) else x
             for x in (free_dimension_overrides, free_dimension_bounds, preferred_output_location, fallback)]
        )  # fmt: skip
        self._context._timeline.adopt("InferenceSession", self)

    def _import(
        self, model: ModelSource, overrides: object, bounds: object, fallback: object
    ) -> tuple[Importer, Scope]:
        source, b = open_model(model), ImportBuilder()
        graph, sizes = source.proto.graph, chosen_sizes(source, overrides, bounds)
        self._zero = [name for name, size in sizes.items() if size == 0]
        self._inputs = {info.name: declare_input(b, info, sizes) for info in graph_inputs(source)}
        self._weight_names = {info.name for info in graph.input} - self._inputs.keys()
        self._optional = {name for name, x in self._inputs.items() if x.type and x.type.HasField("optional_type")}
        importer = Importer(source, b, self._context._backend)
        scope = importer.scope(graph, self._inputs)
        if not parse_boolean(fallback, "fallback"):
            refuse_fallback(importer, scope, "fallback=False")
        self._outputs = {info.name: tensor for info, tensor in zip(graph.output, scope.results, strict=True)}
        fed = {size for tensor in self._inputs.values() if tensor.ranked for size in tensor.shape}
        self._input_args = [node_arg(info, self._inputs[info.name], sizes, fed) for info in graph_inputs(source)]
        self._output_args = [node_arg(info, self._outputs[info.name], sizes, fed) for info in graph.output]
        self._metadata, self._origin = metadata_of(source.proto), Origin(model, source)
        return importer, scope

    @property
    def context(self) -> MLContext:
        """The context that it runs on, and that its tensors belong to."""
        return self._context

    @property
    def partitions(self) -> list[Partition]:
        """The parts that the model runs in, in order. Those of an If's branches follow it."""
        return copy.deepcopy(self._partitions)

    def get_inputs(self) -> list[NodeArg]:
        """The inputs that `run` needs."""
        return copy.deepcopy(self._input_args)

    def get_outputs(self) -> list[NodeArg]:
        """The outputs, in the order that `run` returns them by default."""
        return copy.deepcopy(self._output_args)

    def get_modelmeta(self) -> ModelMetadata:
        """The model's descriptive fields."""
        return copy.deepcopy(self._metadata)

    def run(
        self,
        output_names: Sequence[str] | None,
        feeds: Mapping[str, object] | None = None,
        outputs: Mapping[str, MLTensor] | None = None,
        *,
        input_feed: Mapping[str, object] | None = None,
    ) -> list[Any]:
        """Run the model, and return the named outputs, or with None all of them.

        `feeds` (or `input_feed`, as onnxruntime calls it) may mix host data and tensors. `outputs` gives tensors to
        write into, by name. Tensors that you pass stay yours, and those that the session makes become yours.
        """
        call, timeline = self._call(output_names, feeds, input_feed, outputs, capture=False), self._context._timeline
        try:
            results = timeline.call("run", call) if call.uses_tensors else call()
        except Exception:  # Not `finally`, where a loss would take the place of a KeyboardInterrupt.
            timeline.check("run")
            raise
        timeline.check("run")
        return results

    @promising
    def run_async(
        self,
        output_names: Sequence[str] | None,
        feeds: Mapping[str, object] | None = None,
        outputs: Mapping[str, MLTensor] | None = None,
        *,
        input_feed: Mapping[str, object] | None = None,
    ) -> Promise[list[Any]]:
        """Start `run` on the context's timeline. Host data is captured before this returns.

        If the shape of a bounded tensor in `outputs` depends on data, this waits: later calls need that shape.
        """
        call, timeline = self._call(output_names, feeds, input_feed, outputs, capture=True), self._context._timeline
        promise = timeline.start("run", call, holding=call.host_bytes)
        if call.reshapes_blindly:
            with contextlib.suppress(Error):  # It is in the promise.
                timeline.wait(promise)
        return promise

    def destroy(self) -> None:
        """Refuse further runs, and free the model once those already started are done."""
        program, self._program = self._program, None
        self._outputs = {}
        self._origin.forget()
        if program is not None and self._context._timeline.loss is not None:
            program.interrupt()

    def __reduce__(self) -> tuple[Any, ...]:
        if self._program is None:
            raise InvalidStateError("the session was destroyed, so it cannot be pickled")
        return _reopened, (self._origin.portable(), recipe(self._context), *self._options)

    def __repr__(self) -> str:
        state = "destroyed" if self._program is None else f"on {self._context.device.name}"
        kinds = [partition.kind for partition in self._partitions]
        return f"<InferenceSession {state}, in partitions: {', '.join(kinds)}>"

    def _call(self, names: Any, feeds: Any, input_feed: Any, outputs: Any, *, capture: bool) -> Call:
        results, program = self._outputs, self._program
        if program is None:
            self._context._timeline.check("run")
            raise InvalidStateError("run: the session was destroyed")
        if feeds is not None and input_feed is not None:
            raise ValidationError("run: give feeds or input_feed, not both")
        feeds = input_feed if feeds is None else feeds
        if isinstance(feeds, Mapping):
            for name in self._weight_names.intersection(feeds):
                raise NotSupportedError(f"run: {name!r} is a weight of the model, compiled in, and cannot be fed")
            feeds = dict.fromkeys(self._optional) | dict(feeds) if self._optional else feeds
        check_names("run", "input", feeds, self._inputs)
        if not isinstance(outputs := {} if outputs is None else outputs, Mapping):
            raise ValidationError(f"run: outputs must map names to MLTensors, not be {brief(outputs)}")
        names = list(results) if names is None else list(parse_sequence(names, "run: output_names")) or list(results)
        places: dict[str, Destination | None] = {}
        for name in (*names, *outputs):
            result = self._output("run", name, results)
            wants_tensor = name in outputs or name in self._as_tensors
            if name in outputs:
                self._check_fits_a_tensor("run", name)
                if not isinstance(outputs[name], MLTensor):
                    raise ValidationError(f"run: outputs[{name!r}] must be an MLTensor, not {brief(outputs[name])}")
            place = (
                Destination(f"run: output {name!r}", self._context, result, outputs.get(name)) if wants_tensor else None
            )
            places.setdefault(name, place)
        wanted = {name: (results[name], place) for name, place in places.items()}
        call = Call(self._context, program, self._inputs, feeds, wanted, names, capture=capture)
        for name in self._zero:
            if call.sizes[name]:
                raise ValidationError(
                    f"run: the dimension {name!r} is overridden to 0, but the feeds have {call.sizes[name]}"
                )
        call.reserve()
        return call

    def _output(self, what: str, name: object, results: Mapping[str, Tensor]) -> Tensor:
        if not isinstance(name, str) or name not in results:
            asked = f"{what}: there is no output {brief(name)}{suggestion(name, results)}"
            raise ValidationError(f"{asked}. The outputs are: {listed(results)}")
        return results[name]

    def _tensor_outputs(self, preference: object) -> set[str]:
        what = "preferred_output_location"
        by_name = preference if isinstance(preference, Mapping) else dict.fromkeys(self._outputs, preference)
        chosen = set()
        for name, location in by_name.items():
            self._output(what, name, self._outputs)
            if parse_choice(location, what, ("cpu", "ml-tensor")) == "ml-tensor":
                self._check_fits_a_tensor(what, name)
                chosen.add(name)
        return chosen

    def _check_fits_a_tensor(self, what: str, name: str) -> None:
        if self._outputs[name].element not in DATA_TYPES:
            raise NotSupportedError(f"{what}: the output {name!r} is of a type that an MLTensor cannot hold")


def _reopened(model: ModelSource | Origin, context: Recipe, *options: Any) -> InferenceSession:
    return InferenceSession(
        model.unchanged_path() if isinstance(model, Origin) else model, context_from(context), *options
    )
