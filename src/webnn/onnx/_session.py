"""A model, ready to run."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, Literal, TypeAlias

import onnx

from .._contexts import Recipe, context_from, context_or_default, recipe
from .._errors import Error, InvalidStateError, NotSupportedError, ValidationError, brief, listed, suggestion
from .._formats.spilling import spill
from .._graph.descriptor import parse_sequence
from .._graph.sizes import Size
from .._operators.arguments import parse_boolean, parse_choice
from .._runtime.chain import GraphStep, Step
from .._runtime.chain_call import ChainCall, Output
from .._runtime.context import MLContext, backend_of, timeline_of
from .._runtime.executable import check_names
from .._runtime.executor import Destination
from .._runtime.promise import Promise, promising
from .._runtime.resource import Resource
from .._runtime.tensor import MLTensor
from ._binding import Feeds, storage_for
from ._foreign import Foreign
from ._imported import ImportedModel
from ._importer import refuse_fallback
from ._inputs import graph_inputs
from ._metadata import ModelMetadata, NodeArg, metadata_of, node_arg
from ._model import Model, ModelSource
from ._origin import Origin
from ._partition import Partition
from ._shortcuts import Shortcuts, shortcut_key
from ._steps import CompiledModel, as_onnx, key_of
from ._tensor import DATA_TYPES, Tensor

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
        context = context_or_default("InferenceSession", context)
        timeline_of(context).check("InferenceSession")
        imported = ImportedModel(model, free_dimension_overrides, free_dimension_bounds, backend_of(context))
        self._open(imported, context, preferred_output_location, fallback)

    def _open(self, imported: ImportedModel, context: MLContext, location: object, fallback: object) -> None:
        importer, scope, sizes = imported.importer, imported.scope, imported.sizes
        if not parse_boolean(fallback, "fallback"):
            refuse_fallback(importer, scope, "fallback=False")
        self._context, self._timeline, self._origin = context, timeline_of(context), imported.origin
        self._inputs, self._outputs = imported.inputs, imported.outputs
        self._zero = [name for name, size in sizes.items() if size == 0]
        self._optional = {name for name, x in self._inputs.items() if x.type and x.type.HasField("optional_type")}
        self._describe(importer.model, sizes)
        self._as_tensors = self._tensor_outputs(location)
        importer.forget_arrays()
        if not any(isinstance(entry, Foreign) for entry in scope.entries):
            # Only the fallback reads the protobuf, which has a copy of the weights, so free that before compiling.
            importer.model = Model(onnx.ModelProto(), importer.model.name)
        spill(importer.b.constants)
        compiled = CompiledModel(scope, importer, backend_of(context))
        self._compiled: CompiledModel | None = compiled
        self._partitions, self._shortcuts = compiled.partitions, Shortcuts()
        importer.b.release()
        options = (*imported.options, location, fallback)
        self._options = copy.deepcopy([dict(x) if isinstance(x, Mapping) else x for x in options])
        self._timeline.adopt("InferenceSession", self)

    def _describe(self, source: Model, sizes: Mapping[str, Size]) -> None:
        """Copy the model's inputs, outputs and metadata out of the protobuf, so that the protobuf can be freed."""
        graph, fed = source.proto.graph, {size for x in self._inputs.values() if x.ranked for size in x.shape}
        self._weight_names = {info.name for info in graph.input} - self._inputs.keys()
        self._input_args = [node_arg(info, self._inputs[info.name], sizes, fed) for info in graph_inputs(source)]
        self._output_args = [node_arg(info, self._outputs[info.name], sizes, fed) for info in graph.output]
        self._metadata = metadata_of(source.proto)

    @property
    def context(self) -> MLContext:
        """The context that it runs on, and that its tensors belong to."""
        return self._context

    @property
    def partitions(self) -> list[Partition]:
        """The parts that the model runs in, in order. Those of an If's branches follow it."""
        if (compiled := self._compiled) is not None:
            self._partitions = compiled.partitions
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
        given = feeds if input_feed is None else input_feed if feeds is None else None
        key = shortcut_key(output_names, given) if outputs is None else None
        try:
            if shortcut := self._shortcuts.get(key):
                results = shortcut(given)
            else:
                call, work = self._call(output_names, feeds, input_feed, outputs, capture=False)
                results = self._timeline.call("run", work) if call.uses_tensors else work()
                if key is not None and not call.uses_tensors:
                    self._learn(key, output_names, given)
        except Exception:  # Not `finally`, where a loss would take the place of a KeyboardInterrupt.
            self._timeline.check("run")
            raise
        self._timeline.check("run")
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
        call, work = self._call(output_names, feeds, input_feed, outputs, capture=True)
        resizes_late = call.resizes_late  # Ask before the worker can start on it.
        promise = self._timeline.start("run", work, holding=call.host_bytes)
        if resizes_late:
            with contextlib.suppress(Error):  # The promise holds the error.
                self._timeline.wait(promise)
        return promise

    def destroy(self) -> None:
        """Refuse further runs, and free the model once those already started are done."""
        compiled, self._compiled = self._compiled, None
        self._outputs, self._shortcuts = {}, Shortcuts()
        self._origin.forget()
        if compiled is not None and self._timeline.loss is not None:
            compiled.interrupt()

    def __reduce__(self) -> tuple[Any, ...]:
        if self._compiled is None:
            raise InvalidStateError("the session was destroyed, so it cannot be pickled")
        return _reopened, (self._origin.portable(), recipe(self._context), *self._options)

    def __repr__(self) -> str:
        state = "destroyed" if self._compiled is None else f"on {self._context.device.name}"
        kinds = [partition.kind for partition in self._partitions]
        return f"<InferenceSession {state}, in partitions: {', '.join(kinds)}>"

    def _call(
        self, names: Any, feeds: Any, input_feed: Any, outputs: Any, *, capture: bool
    ) -> tuple[ChainCall, Callable[[], list[Any]]]:
        """Check the arguments. Return the call, and a function that runs the call and lists its results."""
        results, compiled = self._outputs, self._compiled
        if compiled is None:
            self._timeline.check("run")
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
        wanted: dict[str, Output] = {}
        for name in (*names, *outputs):
            result = self._output("run", name, results)
            is_tensor = name in outputs or name in self._as_tensors
            destination = self._destination(name, result, outputs) if is_tensor else None
            wanted[name] = Output(key_of(result), result.shape if result.ranked else None, destination)
        fed = Feeds(self._context, self._inputs, feeds, capture)
        for name in self._zero:
            if size := fed.sizes[name]:
                raise ValidationError(f"run: the dimension {name!r} is overridden to 0, but the feeds have {size}")
        call = ChainCall(self._context, compiled.chain, fed.values, fed.sizes, list(wanted.values()), fed.sources)

        def work() -> list[Any]:
            made = dict(zip(wanted, call.run(), strict=True))
            return [made[x] if wanted[x].destination else as_onnx(results[x], made[x]) for x in names]

        return call, work

    def _learn(self, key: Hashable, names: Sequence[str] | None, feeds: Any) -> None:
        shortcuts, results, steps = self._shortcuts, self._outputs, steps_of(self)
        if len(steps) == 1 and isinstance(step := steps[0][0], GraphStep) and not steps[0][1]:
            pairs = {name: (self._inputs[name], array) for name, array in feeds.items()}
            shortcuts.learn(key, step.executable, pairs, [results[name] for name in names or results])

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
            result = self._output(what, name, self._outputs)
            if parse_choice(location, what, ("cpu", "ml-tensor")) == "ml-tensor":
                _check_fits_a_tensor(what, name, result)
                chosen.add(name)
        return chosen


def session_from(imported: ImportedModel, context: MLContext) -> InferenceSession:
    """A session with the default options, for a model that was imported already. The import cannot be reused."""
    session = object.__new__(InferenceSession)
    session._open(imported, context, "cpu", True)
    return session


def imported_again(what: str, session: InferenceSession) -> ImportedModel:
    """A session's model with the same dimensions, since a session keeps only its compiled form."""
    if session._compiled is None:
        raise InvalidStateError(f"{what}: the session was destroyed")
    source, (overrides, bounds, *_) = session._origin.portable(), session._options
    return ImportedModel(source.unchanged_path() if isinstance(source, Origin) else source, overrides, bounds)


def steps_of(session: InferenceSession) -> list[tuple[Step, bool]]:
    """The steps that a session has compiled, each with whether it is in a branch of an If."""
    return session._compiled.steps if session._compiled else []


def _check_fits_a_tensor(what: str, name: str, result: Tensor) -> None:
    if result.element not in DATA_TYPES:
        raise NotSupportedError(f"{what}: the output {name!r} is of a type that an MLTensor cannot hold")


def _reopened(model: ModelSource | Origin, context: Recipe, *options: Any) -> InferenceSession:
    return InferenceSession(
        model.unchanged_path() if isinstance(model, Origin) else model, context_from(context), *options
    )
