"""Resident memory while a model is built, and after it has run, over the size of its weights. For Linux."""

from __future__ import annotations

import functools
import gc
import json
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).parents[1] / "examples"))

import numpy as np
import onnxruntime
from hub import download
from peers import MODELS
from resnet import PIXELS, resnet50
from smollm import SmolLM

import webnn

MEMORY_HEADER = "model", "peak while building", "onnxruntime's", "after a run", "onnxruntime's"
RESNET_BYTES, SMOLLM_BYTES = 4 * 25_530_000, 4 * 134_515_008

# Builds a model. Returns the size of its weights, and a function that runs it.
Work = Callable[[], tuple[int, Callable[[], object]]]


def _sessions(make: Any, path: Path, count: int = 1) -> tuple[int, Any]:
    sessions = [make(path) for _ in range(count)]
    feeds = {x.name: PIXELS if x.name == "pixels" else np.ones((1, 16), np.int64) for x in sessions[0].get_inputs()}
    return path.stat().st_size, lambda: [session.run(None, feeds) for session in sessions]


def _built() -> tuple[int, Any]:
    graph = resnet50(webnn.MLGraphBuilder(context := webnn.default_context()))
    return RESNET_BYTES, lambda: context.compute(graph, {"pixels": PIXELS})


def _traced(count: int = 1) -> tuple[int, Any]:
    model = SmolLM.load()
    steps = [model.compile(every) for every in (False, True)[:count]]
    return SMOLLM_BYTES, lambda: [step(np.ones((1, 1), np.int32), model.empty_cache()) for step in steps]


def _smollm_peer(count: int = 1) -> tuple[int, Any]:
    sessions = [onnxruntime.InferenceSession(MODELS / "smollm2-fp32/model.onnx") for _ in range(count)]
    token, empty = np.ones((1, 1), np.int64), np.zeros((1, 3, 0, 64), np.float32)
    feeds = {x.name: empty if x.name.startswith("past") else token for x in sessions[0].get_inputs()}
    return SMOLLM_BYTES, lambda: [session.run(None, feeds) for session in sessions]


def _workloads(exported: Path) -> dict[str, tuple[Work, Work]]:
    """Ours and onnxruntime's. `exported` is the builder's ResNet-50 as an ONNX file."""

    def both(path: Path, count: int = 1) -> Any:
        makers = webnn.onnx.InferenceSession, onnxruntime.InferenceSession
        return tuple(functools.partial(_sessions, make, path, count) for make in makers)

    return {
        "ResNet-50 from the builder": (_built, lambda: (RESNET_BYTES, both(exported)[1]()[1])),
        "SmolLM2 from `nn`": (_traced, _smollm_peer),
        "two different graphs of SmolLM2": (lambda: _traced(2), lambda: _smollm_peer(2)),
        "MiniLM in a session": both(download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")),
        "ResNet-50 in a session": both(MODELS / "resnet50.onnx"),
        "ViT-B/16 in a session": both(MODELS / "vit.onnx"),
        "ViT-B/16 in two sessions": both(MODELS / "vit.onnx", 2),
    }


def memory(context: webnn.MLContext) -> Iterator[str]:
    with tempfile.TemporaryDirectory() as folder:
        webnn.export_onnx(resnet50(webnn.MLGraphBuilder(context)), exported := Path(folder, "resnet50.onnx"))
        for name in _workloads(exported):
            commands = ([sys.executable, __file__, name, side, str(exported)] for side in "01")
            ours, peer = (json.loads(subprocess.check_output(command)) for command in commands)
            yield f"| {name} | {ours[0]:.2f} | {peer[0]:.2f} | {ours[1]:.2f} | {peer[1]:.2f} |"


def _resident() -> int:
    """A page that is mapped twice counts once here, and twice in the peak."""
    return _status("Pss", "smaps_rollup")


def _status(field: str, file: str = "status") -> int:
    return 1024 * int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self", file).read_text())[0])


def _measure(name: str, side: str, exported: str) -> None:
    work = _workloads(Path(exported))[name][int(side)]
    webnn.function(lambda x: x.conv2d(np.ones((8, 3, 3, 3))))(PIXELS)  # The libraries' own memory does not count.
    before, base = _resident(), _status("VmRSS")
    size, run = work()
    peak = _status("VmHWM")
    run()
    gc.collect()
    print(json.dumps([(peak - base) / size, (_resident() - before) / size]))


if __name__ == "__main__":
    _measure(*sys.argv[1:])
