"""A session's model on one context: its compiled forms, and the choice among them for each run."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import functools
import os
from collections.abc import Container, Hashable, Mapping
from typing import TYPE_CHECKING, Any

from onnxruntime import RunOptions

from .._errors import Error, InvalidStateError, NotSupportedError, ValidationError, brief
from .._forking import new_lock
from .._graph.data_types import Array
from .._runtime.chain_call import ChainCall
from .._runtime.context import MLContext, backend_of, timeline_of
from .._runtime.promise import Promise
from .._runtime.resource import Resource
from ._drop_in.arguments import as_names
from ._drop_in.termination import run_until
from ._imported import ImportedModel
from ._inputs import overridable_initializers
from ._metadata import Description
from ._model import Model, ModelSource, open_model
from ._origin import Origin
from ._partition import Partition
from ._redeclaration import Redeclaration
from ._runner import Runner, Work
from ._shortcuts import Shortcut, shortcut_key

if TYPE_CHECKING:
    from ._drop_in.probes import AdapterProbe
    from ._drop_in.profile import Profile

_KEPT_SHORTCUTS = 1024
_KEPT_REDECLARATIONS = 8
_AS_DECLARED = Redeclaration()


@dataclasses.dataclass(frozen=True)
class Settings:
    """All that decides a session's results, beside its model and its context. The first four are its arguments."""

    overrides: Any = None
    bounds: Any = None
    location: Any = "cpu"
    fallback: Any = True
    # Whether the program may be one for onnxruntime. Then one name may stand for dimensions of different sizes, and the
    # session outlives a fork.
    is_drop_in: bool = False
    weights: Mapping[str, Array] = dataclasses.field(default_factory=dict)  # In place of the model's own.
    custom_operators: Any = None

    def frozen(self) -> Settings:
        """A copy that the caller's later changes to its arguments do not reach."""
        given = {name: getattr(self, name) for name in ("overrides", "bounds", "location")}
        plain: dict[str, Any] = {name: dict(x) for name, x in given.items() if isinstance(x, Mapping)}
        return dataclasses.replace(self, **copy.deepcopy(plain))

    def open(self, source: ModelSource) -> Model:
        model = open_model(source, lambda *_: self.weights)
        return dataclasses.replace(model, custom_operators=self.custom_operators)


class LoadedModel(Resource):
    def __init__(self, imported: ImportedModel, origin: Origin, context: MLContext, settings: Settings) -> None:
        """The import cannot be used again."""
        self.context, self.timeline, self.origin = context, timeline_of(context), origin
        self.description = Description(imported)
        self.profile: Profile | None = None
        self.output_elements = {name: tensor.element for name, tensor in imported.outputs.items()}
        self._initializers = {x.name: x.type.tensor_type.elem_type for x in overridable_initializers(imported.model)}
        self._weight_names = {info.name for info in imported.model.proto.graph.input} - imported.inputs.keys()
        self.feed_names = dict.fromkeys([*imported.inputs, *self._initializers])
        # Feeding an initializer is an ordinary use of such a model, so it must not depend on the file staying in place.
        self._model = imported.model if self._initializers and imported.model.path else None
        self._main: Runner | None = Runner(imported, context, settings.location, settings.fallback)
        self._partitions, self.settings = self._main.compiled.partitions, settings.frozen()
        self._redeclared: dict[Redeclaration, Runner] = {}
        self._compiling = new_lock()
        self.shortcuts: dict[Hashable, Shortcut] = {}  # By `shortcut_key`.
        self.is_inherited = False  # Whether a fork destroyed it, and the session is to open it again.
        self._process = os.getpid()
        self.timeline.adopt("InferenceSession", self)

    @classmethod
    def open(cls, source: ModelSource, context: MLContext, settings: Settings) -> LoadedModel:
        timeline_of(context).check("InferenceSession")
        imported = ImportedModel(settings.open(source), settings.overrides, settings.bounds, backend_of(context))
        return cls(imported, Origin(source, imported.model), context, settings)

    @property
    def is_destroyed(self) -> bool:
        return self._main is None

    @property
    def partitions(self) -> list[Partition]:
        if (main := self._main) is not None:
            self._partitions = main.compiled.partitions
        return self._partitions

    def main(self, what: str) -> Runner:
        """The form for the inputs as the model declares them."""
        if (main := self._main) is None:
            self.timeline.check(what)
            raise InvalidStateError(f"{what}: the session was destroyed")
        return main

    def run(
        self, names: Any, feeds: Any, outputs: Any, run_options: Any, as_tensors: Container[str] | None = None
    ) -> list[Any]:
        """`as_tensors` takes the place of the preferred output locations."""
        feeds = self._with_adapters(feeds, run_options)
        is_on_arrays = (outputs is None or (type(outputs) is dict and not outputs)) and not as_tensors
        # A shortcut is shared with the runs that follow the preferred locations.
        may_share = as_tensors is None or self.settings.location == "cpu"
        key = shortcut_key(names, feeds) if is_on_arrays and may_share else None
        if shortcut := self.shortcuts.get(key):
            return self._supervised(functools.partial(shortcut, feeds), run_options)()
        return self.run_checked(names, feeds, key, outputs, run_options, as_tensors)

    def run_checked(
        self,
        names: Any,
        feeds: Any,
        key: Hashable,
        outputs: Any = None,
        run_options: Any = None,
        as_tensors: Container[str] | None = None,
    ) -> list[Any]:
        """Run with every check, and learn the shortcut for `key`."""
        runner, call, work = self._call(names, feeds, outputs, as_tensors, capture=False)
        work = self._supervised(work, run_options)
        if call.uses_tensors:
            return self.timeline.call("run", work)
        results = work()
        if key is not None and self.profile is None:  # The profile would miss a run that took the shortcut.
            self._learn(key, runner, names, feeds)
        return results

    def start(self, names: Any, feeds: Any, outputs: Any, run_options: Any) -> Promise[list[Any]]:
        _, call, work = self._call(names, self._with_adapters(feeds, run_options), outputs, None, capture=True)
        resizes_late = call.resizes_late  # Ask before the worker can start on it.
        promise = self.timeline.start("run", self._supervised(work, run_options), holding=call.host_bytes)
        if resizes_late:
            with contextlib.suppress(Error):  # The promise holds the error.
                self.timeline.wait(promise)
        return promise

    def lacks_a_feed(self, feeds: object) -> bool:
        needed = (x.name for x in self.description.inputs if not x.type.startswith("optional"))
        return not isinstance(feeds, Mapping) or any(name not in feeds for name in needed)

    def destroy(self) -> None:
        runners = [self._main, *self._redeclared.values()]
        # A fork loses every context, so the first call in a new process is the fork's.
        is_forked, self._process = self._process != os.getpid(), os.getpid()
        outlives_forks = self.settings.is_drop_in and self.context.device.kind == "cpu"
        self.is_inherited = is_forked and outlives_forks and (self.is_inherited or not self.is_destroyed)
        self._main, self._model, self._redeclared = None, None, {}
        self.shortcuts.clear()
        if not self.is_inherited:
            self.settings = dataclasses.replace(self.settings, weights={})
            self.origin.forget()
        for runner in filter(None, runners) if self.timeline.loss is not None else ():
            runner.compiled.interrupt()

    def _call(
        self, names: Any, feeds: Any, outputs: Any, as_tensors: Container[str] | None, capture: bool
    ) -> tuple[Runner, ChainCall, Work]:
        runner, wanted, names = self.main("run"), _AS_DECLARED, as_names(names)
        if self._weight_names and isinstance(feeds, Mapping):
            fed = frozenset(name for name in self._weight_names.intersection(feeds) if feeds[name] is not None)
            for name in fed - self._initializers.keys():
                raise NotSupportedError(f"run: {name!r} is a weight, which cannot be fed before IR version 4")
            if fed:
                runner = self._runner_for(wanted := Redeclaration(fed))
        try:
            return runner, *runner.call(names, feeds, outputs, as_tensors, capture)
        except ValidationError as refusal:
            if not isinstance(feeds, Mapping):
                raise
            # onnxruntime passes over a feed of None, whatever its name.
            given = {name: x for name, x in feeds.items() if x is not None or name in runner.inputs}
            fixed = {*(self.settings.overrides or ()), *(self.settings.bounds or ())}
            widened = wanted.widened(runner.inputs, given, fixed if self.settings.is_drop_in else None)
            if widened == wanted and len(given) == len(feeds):
                raise
            try:
                runner = runner if widened == wanted else self._runner_for(widened)
            except (ValidationError, NotSupportedError, InvalidStateError) as error:  # The file may be gone.
                raise refusal from error
        return runner, *runner.call(names, given, outputs, as_tensors, capture)

    def _runner_for(self, wanted: Redeclaration) -> Runner:
        if runner := self._redeclared.get(wanted):
            return runner
        with self._compiling:
            redeclared, settings = self._redeclared, self.settings
            self.main("run")
            if wanted not in redeclared:
                model = wanted.apply(self._model or settings.open(self.origin.source()))
                imported = ImportedModel(model, settings.overrides, settings.bounds, backend_of(self.context))
                if len(redeclared) >= _KEPT_REDECLARATIONS:
                    del redeclared[next(iter(redeclared))]
                    self.shortcuts.clear()
                redeclared[wanted] = Runner(imported, self.context, settings.location, settings.fallback)
            return redeclared[wanted]

    def _learn(self, key: Hashable, runner: Runner, names: Any, feeds: Any) -> None:
        if shortcut := runner.shortcut(names, feeds):
            if len(self.shortcuts) >= _KEPT_SHORTCUTS:
                self.shortcuts.clear()
            self.shortcuts[key] = shortcut
            if self.is_destroyed:  # Another thread did that during the run.
                self.shortcuts.clear()

    def _with_adapters(self, feeds: Any, run_options: Any) -> Any:
        """The feeds, and the parameters of the LoRA adapters that are active in `run_options`."""
        if run_options is None:
            return feeds
        if not isinstance(run_options, RunOptions):
            raise ValidationError(f"run: run_options must be a RunOptions, not {brief(run_options)}")
        parameters = self._adapter_probe.feeds(run_options)
        return {**feeds, **parameters} if parameters and isinstance(feeds, Mapping) else feeds

    @functools.cached_property
    def _adapter_probe(self) -> AdapterProbe:
        from ._drop_in.probes import AdapterProbe

        return AdapterProbe(self._initializers)

    def _supervised(self, work: Work, run_options: Any) -> Work:
        """The same work, which `terminate` can stop and the profile times."""
        if run_options is not None:
            timeline = self.timeline
            work = functools.partial(run_until, lambda: run_options.terminate or timeline.loss is not None, work)
        return functools.partial(self.profile.timed, "model_run", work) if self.profile else work
