"""Opening a session's model under onnxruntime's `sess_options` and `providers`."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any

from .._contexts import context_or_default
from .._errors import ValidationError
from .._runtime.context import MLContext, backend_of, timeline_of
from ._drop_in.probes import ModelProbe, added_providers
from ._drop_in.profile import Profile
from ._drop_in.providers import context_for, parse_providers
from ._drop_in.session_options import check_options, check_placement, context_wishes, write_optimized_model
from ._imported import ImportedModel
from ._loaded import LoadedModel, Settings
from ._model import ModelSource, open_model
from ._origin import Origin
from ._protos import custom_domains


def chosen_context(options: Any, providers: object, provider_options: object) -> MLContext:
    """As in onnxruntime, `providers` comes before those that were added to the options."""
    requests = parse_providers(providers, provider_options)
    if options is None:
        return context_for(requests, {})
    return context_for(requests or added_providers(options), context_wishes(options))


def load_for_onnxruntime(
    source: ModelSource, given: object, settings: Settings, options: Any, providers: object, provider_options: object
) -> LoadedModel:
    """A context that is `given` decides the device and the threads, whatever the other arguments ask for."""
    if options is not None:
        check_options(options)
    if given is None:
        context = chosen_context(options, providers, provider_options)
    else:
        context = context_or_default("InferenceSession", given)
    if options is None:
        return LoadedModel.open(source, context, settings)
    timeline_of(context).check("InferenceSession")
    if not options.enable_profiling:
        return _load(source, context, settings, options)
    profile = Profile(options.profile_file_prefix)
    loaded = profile.timed("session_initialization", lambda: _load(source, context, settings, options))
    loaded.profile = profile
    return loaded


def _load(source: ModelSource, context: MLContext, settings: Settings, options: Any) -> LoadedModel:
    model = open_model(source, probe := ModelProbe(options))
    # The options cannot be sent to the process of an isolated context.
    custom = options if custom_domains(model.proto) and not backend_of(context).isolated else None
    overrides = _merged(settings.overrides, probe.sizes)
    settings = dataclasses.replace(settings, overrides=overrides, weights=probe.weights, custom_operators=custom)
    model, origin = dataclasses.replace(model, custom_operators=custom), Origin(source, model)
    imported = ImportedModel(model, overrides, settings.bounds, backend_of(context))
    del model  # The protobuf is freed before the model is compiled, unless it is held here.
    loaded = LoadedModel(imported, origin, context, settings)
    check_placement(options, loaded.partitions)
    write_optimized_model(options, origin)
    return loaded


def _merged(own: object, in_options: Mapping[str, int]) -> object:
    if not in_options or not isinstance(own, Mapping | None):
        return own
    for name, size in (own or {}).items():
        if in_options.get(name, size) != size:
            raise ValidationError(f"{name!r} is overridden to {size}, and by sess_options to {in_options[name]}")
    return {**in_options, **(own or {})}
