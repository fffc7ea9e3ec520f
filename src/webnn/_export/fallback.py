"""The folder `fallback/`, with which an export runs on onnxruntime-web. Its ONNX models read the export's weights."""

from __future__ import annotations

import dataclasses
import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from .._backends.ort.compilation import CONFIG, DISABLED_OPTIMIZERS
from .._backends.ort.lowering import target_for
from .._backends.ort.tables import table_for
from .._backends.ort.webgpu_sizes import SizeGuard
from .._errors import OperationError
from .._formats.onnx.emitter import ELEMENT_TYPES, Emitter
from .._graph.data_types import ALL, FOUR_BIT, view_bytes
from .._graph.nodes import Graph, Node, Value
from .._passes.driver import reopen
from .._passes.legalization.empty_tensors import is_empty
from .._passes.pipeline import optimize, run_passes
from .._passes.specialization import dynamic_dimensions
from .._passes.target import Support
from .browser_graph import REPACKING, BrowserGraph
from .calls import Constants
from .engine_files import BUILDS, licence_files
from .folder import FALLBACK, MARK
from .literals import Code, call, function, table
from .module import asset_url, file_table
from .scripts import runtime_source
from .size_code import SizeCode
from .sources import Part
from .weights import Download, Weights, in_shards

_DEVICES = {"webgpu": "webgpu", "wasm": "cpu"}  # The device of ours whose lowering rules each back end takes.
_DATA_TYPES = {ELEMENT_TYPES[name]: name for name in ALL}


class Fallback(NamedTuple):
    definition: Code  # What `model.mjs` knows of it.
    module: tuple[str, str]  # The name and the source.
    files: dict[str, Sequence[bytes | memoryview]]


def make_fallback(parts: Sequence[Part], weights: Weights, engine: Path, shard_size: int) -> Fallback:
    """`weights` must be complete. Constants that only the ONNX models need go in files that WebNN never fetches."""
    functions, backends, downloads = list[str](), {}, dict[str, list[Download]]()
    files: dict[str, Sequence[bytes | memoryview]] = {f"{FALLBACK}/{x.name}": [_read(x)] for x in licence_files()}
    for name, build in BUILDS.items():
        own = Weights(f"{FALLBACK}/{name}", shard_size, weights)
        models = [_model(name, number, x.prepared, own, functions) for number, x in enumerate(parts, 1)]
        backends[name] = table({"url": asset_url(build.module), "models": table(models, "    ")}, "  ")
        binary = _read(engine / "dist" / build.binary)
        downloads[name] = [*own.files, *in_shards(f"{FALLBACK}/{build.binary}", binary, shard_size)]
        files[f"{FALLBACK}/{build.module}"] = [_read(engine / "dist" / build.module)]
        files |= {download.name: download.content() for download in downloads[name]}
    source = (
        f"// {MARK}. model.mjs imports it in a browser that cannot run the model on WebNN.\n\n"
        f"const config = {table(_session_config())};\n\nconst backends = {table(backends)};\n\n"
        "export function openBackend(name, parts, helpers) {\n"
        "  return OrtBackend.open(name, backends[name].url, parts, backends[name].models, helpers);\n}\n\n"
        + "\n".join([*functions, runtime_source("fallback")])
    )
    # With the digest in its name, no HTTP cache can pair it with the files of another export.
    module = f"{FALLBACK}/backend-{hashlib.sha256(source.encode()).hexdigest()[:8]}.mjs"
    definition = {
        "import": Code(f"() => {call('import', f'./{module}')}"),
        "gpuFeatures": ["shader-f16"] * any(_has_float16(part.prepared.common) for part in parts),
        "files": table({name: file_table(found, "      ") for name, found in downloads.items()}, "    "),
    }
    return Fallback(table(definition, "  "), (module, source), files)


def _has_float16(graph: Graph) -> bool:
    """Weights that are only stored as float16 do not count, since they are widened as they load."""
    computed = (x for node in graph.nodes if not graph.constants.keys() >= {*node.inputs} for x in node.outputs)
    return any(value.data_type == "float16" for value in (*graph.inputs.values(), *computed, *graph.outputs.values()))


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise OperationError(f"{path} cannot be read: {error.strerror}") from error


def _session_config() -> dict[str, object]:
    """The options that Python gives the engine, nested as onnxruntime-web takes them."""
    nested: dict[str, Any] = {"optimization": {"disable_specified_optimizers": ";".join(DISABLED_OPTIMIZERS)}}
    for name, value in CONFIG.items():
        group, key = name.split(".")
        nested.setdefault(group, {})[key] = value
    return nested


def _for_dynamic_caches(kernel: Support) -> Support:
    """onnxruntime-web 1.31 infers that a past of fixed length gives a present of the same, and refuses the model."""

    def when(node: Node) -> bool:
        past = node.operands.get("past_key")
        return kernel.when(node) and not (past and isinstance(past.shape[2], int))

    return dataclasses.replace(kernel, when=when)


def _lowered(backend: str, prepared: BrowserGraph) -> tuple[Emitter, list[str]]:
    """The finished model, and the names of its outputs, which are those that are not always empty."""
    usual = target_for(_DEVICES[backend])
    operators = {name: support for name, support in usual.operators.items() if name not in REPACKING}
    for name in operators.keys() & {"cached_attention", "group_query_attention"}:
        operators[name] = _for_dynamic_caches(operators[name])
    target = dataclasses.replace(usual, operators=operators, loader=prepared.on_load)
    outputs = {name: value for name, value in prepared.common.outputs.items() if not is_empty(value)}
    b = reopen(prepared.common)
    # The engine cannot return 4-bit tensors, so the module packs these.
    outputs |= {name: b.cast(value, "int8") for name, value in outputs.items() if value.data_type in FOUR_BIT}
    graph = optimize(b.finish(prepared.common.inputs, outputs), target)
    graph = run_passes(graph, target, [prepared.on_load.expand_weights, prepared.on_load.avoid_transposes])
    e = Emitter(graph, table_for(_DEVICES[backend]), target)
    e.finish(e.lower(graph))
    return e, list(outputs)


def _model(backend: str, number: int, prepared: BrowserGraph, weights: Weights, functions: list[str]) -> Code:
    """An item of `models` in `runtime/fallback.mjs`. The functions that it names are added to `functions`."""
    (e, outputs), constants = _lowered(backend, prepared), Constants(weights, prepared.on_load)
    graph, names = e.model.graph, {}
    for tensor in (tensor for tensor in graph.initializer if tensor.name in e.weights):
        value = Value(shape := tuple(tensor.dims), _DATA_TYPES[tensor.data_type])
        names[tensor.name] = constants.name(value, view_bytes(e.weights[tensor.name], shape, value.data_type))
    encoded = np.frombuffer(e.model.SerializeToString(), np.uint8)
    names["model"] = constants.name(Value(encoded.shape, "uint8"), encoded)
    lines = [*constants.lines, f"return {table(names, '  ')};"]
    functions.append(function(f"{backend}Constants_{number}(weight, onLoad)", lines))
    model: dict[str, object] = {
        "inputs": list(zip(prepared.inputs, (info.name for info in graph.input), strict=True)),
        "outputs": list(zip(outputs, (info.name for info in graph.output), strict=True)),
        "constants": Code(f"{backend}Constants_{number}"),
        "config": Code("config"),
    }
    if backend == "webgpu":
        guard, lines = SizeGuard(e), []
        code = SizeCode(dynamic_dimensions(prepared.declared), lines)
        conditions = table(code.conditions(guard.conditions()), "  ")
        functions.append(
            function(f"webgpuSizes_{number}({code.parameter})", [*lines, f"return {{conditions: {conditions}}};"])
        )
        model |= {"cpuNodes": e.cpu_only + guard.oversized, "sizes": Code(f"webgpuSizes_{number}")}
    return table(model, "      ")
