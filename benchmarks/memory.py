"""Resident memory while a model is built, and after it has run, over the size of its weights. For Linux."""

from __future__ import annotations

import gc
import json
import re
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from peers import MODELS
from resnet import PIXELS, resnet50

import webnn

VIT = MODELS / "vit.onnx"


def _session(make: Any, count: int = 1) -> tuple[int, Any]:
    sessions = [make(VIT) for _ in range(count)]
    return VIT.stat().st_size, lambda: [session.run(None, {"pixels": PIXELS}) for session in sessions]


def _built() -> tuple[int, Any]:
    graph = resnet50(webnn.MLGraphBuilder(context := webnn.default_context()))
    return 4 * 25_530_000, lambda: context.compute(graph, {"pixels": PIXELS})


def _traced(twice: bool = False) -> tuple[int, Any]:
    from smollm import SmolLM

    model = SmolLM.load()
    steps, size = [model.compile(every) for every in (False, True)[: 1 + twice]], 4 * 134_515_008
    return size, lambda: [step(np.ones((1, 1), np.int32), model.empty_cache()) for step in steps]


def _peer() -> tuple[int, Any]:
    import onnxruntime

    return _session(onnxruntime.InferenceSession)


WORK: dict[str, Callable[[], tuple[int, Any]]] = {
    "ResNet-50 from the builder": _built,
    "SmolLM2 from `nn`": _traced,
    "two different graphs of SmolLM2": lambda: _traced(twice=True),
    "ViT-B/16 in a session": lambda: _session(webnn.onnx.InferenceSession),
    "ViT-B/16 in two sessions": lambda: _session(webnn.onnx.InferenceSession, 2),
    "ViT-B/16 in onnxruntime": _peer,
}


def memory(_: webnn.MLContext) -> Iterator[str]:
    for name in WORK:
        ratios = json.loads(subprocess.check_output([sys.executable, __file__, name]))
        for when, ratio, target in zip(("at its peak", "after a run"), ratios, (2.2, 1.3), strict=True):
            verdict = (
                ""
                if "onnxruntime" in name or ("two" in name and "peak" in when)
                else f"{target} {'met' if ratio <= target else 'MISSED'}"
            )
            yield f"| {name}, memory {when} (peer: its weights) | | | {ratio:.2f} | {verdict} |"


def _resident() -> int:
    """A page that is mapped twice counts once here, and twice in the peak."""
    return _status("Pss", "smaps_rollup")


def _status(field: str, file: str = "status") -> int:
    return 1024 * int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self", file).read_text())[0])


if __name__ == "__main__":
    sys.path.insert(0, str(Path(__file__).parents[1] / "examples"))
    import smollm  # noqa: F401

    webnn.function(lambda x: x.conv2d(np.ones((8, 3, 3, 3))))(PIXELS)  # The libraries' own memory does not count.
    webnn.onnx.InferenceSession.__name__  # noqa: B018
    before, base = _resident(), _status("VmRSS")
    size, run = WORK[sys.argv[1]]()
    peak = _status("VmHWM")
    run()
    gc.collect()
    print(json.dumps([(peak - base) / size, (_resident() - before) / size]))
