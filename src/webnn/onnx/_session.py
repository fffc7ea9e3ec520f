"""`InferenceSession`: the methods of onnxruntime's class, and those for tensors."""

from __future__ import annotations

import copy
import copyreg
import functools
import os
import weakref
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from .._contexts import Recipe, context_from, context_or_default, recipe
from .._errors import Error, InvalidStateError, NotSupportedError, ValidationError, brief
from .._forking import new_lock
from .._runtime.chain import Step
from .._runtime.context import MLContext
from .._runtime.promise import Promise
from .._runtime.resource import Resource
from .._runtime.tensor import MLTensor
from ._drop_in.arguments import RunOptions, SessionOptions, as_names, check_keywords, one_of, split_positions
from ._drop_in.callbacks import Callback, report_to
from ._drop_in.errors import opening_error, running_error
from ._drop_in.redirection import redirect_io_binding
from ._imported import ImportedModel
from ._loaded import LoadedModel, Settings
from ._metadata import ModelMetadata, NodeArg
from ._model import ModelSource
from ._origin import Origin
from ._partition import Partition
from ._runner import Location
from ._shortcuts import shortcut_key

if TYPE_CHECKING:
    from ._drop_in.io_binding import IOBinding
    from ._drop_in.providers import Providers

# The modules for the rest of onnxruntime's interface are imported where they are used, which few programs reach.

_ON_DEMAND = ("_providers", "_provider_options", "_inputs_meta", "_outputs_meta")
_OWN_ATTRIBUTES = ("_loaded_model", "_shortcuts", "_timeline", "_sess_options", "_model_path", *_ON_DEMAND)
_reopening = new_lock()


class InferenceSession(Resource):
    """An ONNX model on WebNN, in place of `onnxruntime.InferenceSession`. Threads may share it.

    By position, `sess_options`, `providers` and `provider_options` may follow the model, as they do in onnxruntime.

    Args:
        model: A path, bytes, a `ModelProto`, or "hf://owner/repo/file.onnx". It may also be called `path_or_bytes`.
        context: By default `webnn.default_context()`, or one like it that suits `providers` and `sess_options`.
        free_dimension_overrides: Fixed sizes, by the name of the dimension.
        free_dimension_bounds: The least and greatest size, by name. Any other free dimension may have any size, or 0.
        preferred_output_location: "cpu" for arrays or "ml-tensor" for tensors, or a dictionary by output name.
        fallback: Whether nodes that WebNN cannot express may run on ONNX Runtime's CPU provider.
        sess_options: onnxruntime's `SessionOptions`.
        providers: onnxruntime's execution providers, best first. The first that is a device here is taken.
        provider_options: The options of each of those.
    """

    def __init__(
        self,
        model: ModelSource | None = None,
        context: MLContext | SessionOptions | None = None,
        free_dimension_overrides: Mapping[str, int] | Providers | None = None,
        free_dimension_bounds: Mapping[str, tuple[int, int | None]] | Sequence[Mapping[Any, Any]] | None = None,
        preferred_output_location: Location | Mapping[str, Location] = "cpu",
        fallback: bool = True,
        *,
        path_or_bytes: ModelSource | None = None,
        sess_options: SessionOptions | None = None,
        providers: Providers | None = None,
        provider_options: Sequence[Mapping[Any, Any]] | None = None,
        **unknown: object,
    ) -> None:
        what = "InferenceSession"
        check_keywords(unknown)
        source = one_of(what, "model", model, "path_or_bytes", path_or_bytes)
        (own_context, overrides, bounds), theirs = split_positions(
            context, free_dimension_overrides, free_dimension_bounds
        )
        named = {"sess_options": sess_options, "providers": providers, "provider_options": provider_options}
        options, providers, provider_options = (
            one_of(what, name, by_name, "the same by position", by_position)
            for (name, by_name), by_position in zip(named.items(), theirs, strict=True)
        )
        is_plain = options is None and providers is None
        settings = Settings(overrides, bounds, preferred_output_location, fallback, own_context is None or not is_plain)
        try:
            if is_plain:
                loaded = LoadedModel.open(source, context_or_default(what, own_context), settings)
            else:
                from ._opening import load_for_onnxruntime

                loaded = load_for_onnxruntime(source, own_context, settings, options, providers, provider_options)
        except Error as error:
            opening_error(error)
            raise
        self._adopt(loaded, options, os.fspath(source) if isinstance(source, str | os.PathLike) else None)

    def _adopt(self, loaded: LoadedModel, options: SessionOptions | None, path: str | None) -> None:
        self._loaded_model, self._shortcuts, self._timeline = loaded, loaded.shortcuts, loaded.timeline
        self._sess_options, self._model_path = options, path
        if loaded.profile:
            weakref.finalize(self, loaded.profile.end)

    def _reopen(self, context: MLContext) -> None:
        old = self._loaded_model
        new = LoadedModel.open(old.origin.source(), context, old.settings)
        new.profile = old.profile
        # The model is set last, since a thread that finds the new one must find its timeline too.
        self._timeline, self._shortcuts, self._loaded_model = new.timeline, new.shortcuts, new
        for name in _ON_DEMAND:
            vars(self).pop(name, None)

    def _model_to_run(self) -> LoadedModel:
        """The model, which a forked process first opens again. Servers and pools of workers inherit their sessions."""
        if self._loaded_model.is_inherited:
            with _reopening:
                if self._loaded_model.is_inherited:
                    self._reopen(context_from(recipe(self._loaded_model.context)))
        return self._loaded_model

    # Published packages read these private attributes of onnxruntime's class, and `_model_path` and `_sess_options`.
    _providers = functools.cached_property(lambda self: self.get_providers())
    _provider_options = functools.cached_property(lambda self: self.get_provider_options())
    _inputs_meta = functools.cached_property(lambda self: self.get_inputs())
    _outputs_meta = functools.cached_property(lambda self: self.get_outputs())

    @property
    def context(self) -> MLContext:
        """The context that it runs on, and that its tensors belong to."""
        return self._model_to_run().context

    @property
    def partitions(self) -> list[Partition]:
        """The parts that the model runs in, in order. Those of an If's branches follow it."""
        return copy.deepcopy(self._loaded_model.partitions)

    def get_inputs(self) -> list[NodeArg]:
        """The inputs that `run` needs."""
        return _copies(self._loaded_model.description.inputs)

    def get_outputs(self) -> list[NodeArg]:
        """The outputs, in the order that `run` returns them by default."""
        return _copies(self._loaded_model.description.outputs)

    def get_overridable_initializers(self) -> list[NodeArg]:
        """The weights that `run` takes feeds for. The first run that feeds a set of them compiles the model again."""
        return _copies(self._loaded_model.description.initializers)

    def get_modelmeta(self) -> ModelMetadata:
        """The model's descriptive fields."""
        return copy.deepcopy(self._loaded_model.description.metadata)

    def run(
        self,
        output_names: Sequence[str] | None,
        feeds: Mapping[str, object] | None = None,
        outputs: Mapping[str, MLTensor] | RunOptions | None = None,
        *,
        input_feed: Mapping[str, object] | None = None,
        run_options: RunOptions | None = None,
    ) -> list[Any]:
        """Run the model, and return the named outputs, or with None all of them.

        `feeds` (or `input_feed`, as onnxruntime calls it) may mix host data and tensors. `outputs` gives tensors to
        write into, by name. Tensors that you pass stay yours, and those that the session makes become yours.
        `run_options` may come third by position; setting its `terminate` stops the run.
        """
        try:
            if input_feed is not None:
                feeds = input_feed if feeds is None else one_of("run", "feeds", feeds, "input_feed", input_feed)
            if outputs is None and run_options is None:
                key = shortcut_key(output_names, feeds)
                shortcut = self._shortcuts.get(key)
                results = shortcut(feeds) if shortcut else self._model_to_run().run_checked(output_names, feeds, key)
            else:
                if isinstance(outputs, RunOptions):
                    outputs, run_options = None, one_of("run", "run_options", run_options, "a third argument", outputs)
                results = self._model_to_run().run(output_names, feeds, outputs, run_options)
        except Exception as error:  # Not `finally`, where a loss would take the place of a KeyboardInterrupt.
            self._timeline.check("run")
            running_error(error)
            raise
        if self._timeline.loss is not None:  # This spares a small run the cost of a call.
            self._timeline.check("run")
        return results

    def run_async(
        self,
        output_names: Sequence[str] | None,
        feeds: Mapping[str, object] | None = None,
        outputs: Mapping[str, MLTensor] | Callback | None = None,
        user_data: object = None,
        run_options: RunOptions | None = None,
        *,
        input_feed: Mapping[str, object] | None = None,
        callback: Callback | None = None,
    ) -> Promise[list[Any]]:
        """Start `run` on the context's timeline, and promise its results. Host data is captured before this returns.

        A `callback`, which may come third by position, is called on another thread with the results, `user_data` and
        the error's message or "". If the shape of a bounded tensor in `outputs` depends on data, this waits: later
        calls need that shape.
        """
        if callable(outputs):
            outputs, callback = None, one_of("run_async", "callback", callback, "a third argument", outputs)
        if callback is not None and not callable(callback):
            raise ValidationError(f"run_async: callback must be a function, not {brief(callback)}")
        try:
            given = one_of("run", "feeds", feeds, "input_feed", input_feed)
            promise = self._model_to_run().start(output_names, given, outputs, run_options)
        except Error as error:
            if callback is not None and self._loaded_model.lacks_a_feed(feeds or input_feed):  # So does onnxruntime.
                running_error(error)
                raise
            promise = Promise()
            promise.set_exception(error)
        if callback is not None:
            report_to(callback, user_data, promise, self)
        return promise

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, Any],
        run_options: RunOptions | None = None,
    ) -> list[Any]:
        """`run`, from `OrtValue`s to `OrtValue`s."""
        from ._drop_in.ort_values import as_feed, as_ort_value

        if not isinstance(values := input_dict_ort_values, Mapping):
            raise ValidationError(f"run: the inputs must map names to OrtValues, not be {brief(values)}")
        feeds = {name: as_feed(f"run: input {name!r}", value, self.context) for name, value in values.items()}
        results = InferenceSession.run(self, names := as_names(output_names), feeds, run_options=run_options)
        elements = self._loaded_model.output_elements
        pairs = zip(names or elements, results, strict=True)
        return [as_ort_value(f"run: output {name!r}", result, elements[name]) for name, result in pairs]

    def io_binding(self) -> IOBinding:
        """A new, empty binding for `run_with_iobinding`."""
        from ._drop_in.io_binding import IOBinding

        return IOBinding(self)

    def run_with_iobinding(self, iobinding: IOBinding, run_options: RunOptions | None = None) -> None:
        """Run the model from a binding's inputs into its outputs."""
        try:
            if getattr(iobinding, "_session", None) is not self:
                raise ValidationError(f"run_with_iobinding: {brief(iobinding)} is not from this session's io_binding()")
            iobinding._run(run_options)
        except Exception as error:
            self._timeline.check("run")
            running_error(error)
            raise
        self._timeline.check("run")

    def get_providers(self) -> list[str]:
        """The execution provider of the session's device, and then the CPU's."""
        return list(InferenceSession.get_provider_options(self))

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        """The options in effect for each of `get_providers`."""
        from ._drop_in.providers import providers_of

        return providers_of(self._loaded_model.context.device)

    def set_providers(
        self, providers: Providers | None = None, provider_options: Sequence[Mapping[Any, Any]] | None = None
    ) -> None:
        """Open the model again on the device that these providers choose, unless it is there already."""
        from ._opening import chosen_context

        old = self._model_to_run()
        old.main("set_providers")
        context = chosen_context(self._sess_options, providers, provider_options)
        if context.device != old.context.device:
            self._reopen(context)

    def get_session_options(self) -> SessionOptions:
        """The `sess_options` that it was given, or else default ones. Changing them now has no effect."""
        return SessionOptions() if self._sess_options is None else self._sess_options

    def disable_fallback(self) -> None:
        """Has no effect: a run that fails is never tried again on another device."""

    def enable_fallback(self) -> None:
        """Has no effect, as `disable_fallback`."""

    def end_profiling(self) -> str:
        """Write the times of the runs so far as a Chrome trace, and return its name. It is "" without profiling."""
        return self._loaded_model.profile.end() if self._loaded_model.profile else ""

    def get_profiling_start_time_ns(self) -> int:
        """When profiling began, in nanoseconds since the epoch, or 0."""
        return self._loaded_model.profile.start_ns if self._loaded_model.profile else 0

    def destroy(self) -> None:
        """Refuse further runs, and free the model once those already started are done."""
        self._loaded_model.destroy()

    def __reduce__(self) -> tuple[Any, ...]:
        if hasattr(self, "__setstate__"):  # onnxruntime's class cannot be pickled, so subclasses have their own ways.
            return copyreg.__newobj__, (type(self),), self.__getstate__()  # type: ignore[attr-defined]
        loaded = self._model_to_run()
        if loaded.is_destroyed:
            raise InvalidStateError("the session was destroyed, so it cannot be pickled")
        if loaded.settings.custom_operators is not None:
            raise NotSupportedError("a session with custom operators cannot be pickled, since its sess_options cannot")
        arguments = type(self), loaded.origin.portable(), recipe(loaded.context), loaded.settings, self._model_path
        return _unpickled, arguments, {name: x for name, x in vars(self).items() if name not in _OWN_ATTRIBUTES}

    def __repr__(self) -> str:
        loaded = self._loaded_model
        state = "destroyed" if loaded.is_destroyed and not loaded.is_inherited else f"on {loaded.context.device.name}"
        return f"<InferenceSession {state}, in partitions: {', '.join(x.kind for x in loaded.partitions)}>"


redirect_io_binding(InferenceSession)


def session_from(imported: ImportedModel, context: MLContext) -> InferenceSession:
    """A session with the default options, for a model that was imported already. The import cannot be reused."""
    session, origin = object.__new__(InferenceSession), Origin(imported.model, imported.model)
    session._adopt(LoadedModel(imported, origin, context, Settings(*imported.options)), None, None)
    return session


def imported_again(what: str, session: InferenceSession) -> ImportedModel:
    """A session's model with the same dimensions, since a session keeps only its compiled form."""
    loaded = session._model_to_run()
    loaded.main(what)
    return ImportedModel(
        loaded.settings.open(loaded.origin.source()), loaded.settings.overrides, loaded.settings.bounds
    )


def steps_of(session: InferenceSession) -> list[tuple[Step, bool]]:
    """The steps that a session has compiled, each with whether it is in a branch of an If."""
    return [] if session._loaded_model.is_destroyed else session._loaded_model.main("run").compiled.steps


def _copies(items: Sequence[NodeArg]) -> list[NodeArg]:
    """Many programs ask for the inputs at every run, and `copy.deepcopy` takes longer than a small run does."""
    return [NodeArg(x.name, x.type, list(x.shape)) for x in items]


def _unpickled(
    kind: type[InferenceSession], model: ModelSource | Origin, context: Recipe, settings: Settings, path: str | None
) -> InferenceSession:
    session, source = object.__new__(kind), model.source() if isinstance(model, Origin) else model
    session._adopt(LoadedModel.open(source, context_from(context), settings), None, path)
    return session


def _reopened(model: ModelSource | Origin, context: Recipe, *options: Any) -> InferenceSession:
    """The pickles of earlier releases name this function."""
    return _unpickled(InferenceSession, model, context, Settings(*options), None)
