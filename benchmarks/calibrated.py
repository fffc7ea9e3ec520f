"""Our calibrated ResNet-50, beside onnxruntime in float32 and after its own `quantize_static`."""

from __future__ import annotations

import functools
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import peers
from photographs import crops, photographs
from timing import compare, unmeasured

import webnn

Array = np.ndarray[Any, Any]
MODEL = peers.MODELS / "resnet50.onnx"
WORK = "calibrated ResNet-50"
CALIBRATION_CROPS, TEST_CROPS = 4, 8  # The number of crops of each photograph.


def logits_of(path: Path) -> Callable[[Array], Array]:
    session = onnxruntime.InferenceSession(path)
    return lambda pixels: session.run(None, {"pixels": pixels})[0]


def agreement(exact: Array, ours: Array, theirs: Array) -> Iterator[str]:
    """How often each keeps float32's top class. Many crops show no ImageNet object, so sure ones have a row too."""
    confidence = 1 / np.exp(exact - exact.max(1, keepdims=True)).sum(1)
    for which, chosen in (("crops", confidence > 0), ("crops where it is over 50% sure", confidence > 0.5)):
        shares = " | ".join(f"{np.mean(x[chosen].argmax(1) == exact[chosen].argmax(1)):.1%}" for x in (ours, theirs))
        yield f"| float32's top class, on the {chosen.sum()} {which} (peer: `quantize_static`) | {shares} | |"


def calibrated(context: webnn.MLContext) -> Iterator[str]:
    """Every fourth photograph calibrates both, and the others test them."""
    try:
        paths = photographs()
    except (OSError, subprocess.CalledProcessError):
        yield unmeasured(WORK, "its photographs need `apt-get download`")
        return
    batches = [{"pixels": x} for x in crops(paths[::4], CALIBRATION_CROPS)]
    pictures = list(crops([path for path in paths if path not in paths[::4]], TEST_CROPS))
    with webnn.use(context):
        graph = webnn.quantize(MODEL, bits=8, calibration=batches)
    with tempfile.TemporaryDirectory() as folder:
        peers.quantize_static(MODEL, path := Path(folder, "int8.onnx"), batches)
        exact, theirs = logits_of(MODEL), logits_of(path)

    def ours(pixels: Array) -> Array:
        return np.asarray(context.compute(graph, {"pixels": pixels})[0])

    for name, peer in (("in float32", exact), ("after `quantize_static`", theirs)):
        runs = (functools.partial(run, pictures[0]) for run in (ours, peer))
        yield compare(*runs, rounds=30, calls=3, pause=0.1).row(f"{WORK} (peer: onnxruntime {name})")
    yield from agreement(*(np.concatenate([run(x) for x in pictures]) for run in (exact, ours, theirs)))
