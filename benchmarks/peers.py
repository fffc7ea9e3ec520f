"""Where `make bench` puts the peers' environments and models, and loading the peers without their telemetry."""

from __future__ import annotations

import sys
import tempfile
import types
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import psutil

TOOLS = Path(__file__).parents[1] / ".tools"
MODELS = TOOLS / "models"
THREADS = psutil.cpu_count(logical=False)  # This is the default of onnxruntime, and so ours too.


def _openvino_core() -> Any:
    blocked: Any = None
    sys.modules["openvino_telemetry"] = blocked  # Importing it then fails, and OpenVINO uses a stub that sends nothing.
    import openvino

    return openvino.Core()


def processor() -> str:
    core = _openvino_core()
    name, formats = (core.get_property("CPU", x) for x in ("FULL_DEVICE_NAME", "OPTIMIZATION_CAPABILITIES"))
    return f"{name}, on which OpenVINO has {', '.join(formats)}"


def has_bfloat16() -> bool:
    return "BF16" in _openvino_core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")


def openvino(path: Path, feeds: Mapping[str, Any]) -> Callable[[], Any]:
    """OpenVINO at the model's own precision, which by default it would lower."""
    precision = {"INFERENCE_PRECISION_HINT": "f32", "DYNAMIC_QUANTIZATION_GROUP_SIZE": 0, "KV_CACHE_PRECISION": "f32"}
    options = {**precision, "INFERENCE_NUM_THREADS": THREADS, "ENABLE_CPU_PINNING": False}
    request = _openvino_core().compile_model(path, "CPU", options).create_infer_request()
    return lambda: request.infer(dict(feeds), share_inputs=True, share_outputs=True)[0]


def quantize_static(source: Path, target: Path, batches: Iterable[Mapping[str, Any]], form: str = "QDQ") -> None:
    """Quantize with onnxruntime, as it recommends for x86: uint8 activations, and int8 weights by channel."""
    from onnxruntime import quantization

    remaining = iter(batches)
    with tempfile.TemporaryDirectory() as folder:
        quantization.quant_pre_process(source, prepared := Path(folder, "prepared.onnx"), skip_symbolic_shape=True)
        quantization.quantize_static(
            prepared,
            target,
            types.SimpleNamespace(get_next=lambda: next(remaining, None)),
            quant_format=quantization.QuantFormat[form],
            per_channel=True,
            activation_type=quantization.QuantType.QUInt8,
            weight_type=quantization.QuantType.QInt8,
        )


def pytorch(path: Path, feeds: Mapping[str, Any]) -> Callable[[], Any]:
    """An exported program, which calls PyTorch's operators one by one, as the model's own code does."""
    import torch

    torch.set_num_threads(THREADS)
    module, inputs = torch.export.load(path).module(), [torch.from_numpy(x) for x in feeds.values()]
    return torch.inference_mode()(lambda: module(*inputs).numpy())  # type: ignore[no-any-return]
