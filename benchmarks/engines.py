"""The zoo beside the engines on the same files: in the default context, tuned, and in bfloat16."""

from __future__ import annotations

import math
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import peers
import zoo
from timing import HEADER, Comparison, Row, compare, unmeasured

import webnn

TUNED_HEADER = *HEADER, "our engine", "the faster peer"
ROUNDS = 15

Work = Callable[[], Any]


def all_outputs(session: Any, feeds: zoo.Feeds) -> Work:
    return lambda: session.run(None, feeds)[0]


def race(title: str, ours: Work, peer: Work, rounds: int = ROUNDS, allowed: float | None = None) -> Comparison:
    """The results must agree first, as closely as the model's precision explains."""
    expected = np.array(peer(), np.float32)
    allowed = allowed or (0.1 if "int8" in title else 0.01 if "float16" in title else 1e-3)
    np.testing.assert_allclose(ours(), expected, rtol=0, atol=allowed * np.abs(expected).max(), err_msg=title)
    start = time.perf_counter()
    ours()
    return compare(ours, peer, rounds=rounds, calls=math.ceil(0.06 / (time.perf_counter() - start)), pause=0.04)


def with_summary(rows: Iterator[Row], padding: str = "") -> Iterator[str]:
    ratios = []
    for row in rows:
        ratios.append(row.quartiles[1])
        yield row
    yield f"| the geometric mean of those {len(ratios)} | | | {statistics.geometric_mean(ratios):.2f} |{padding}"


def zoo_default(context: webnn.MLContext) -> Iterator[str]:
    return with_summary(
        race(
            title,
            all_outputs(webnn.onnx.InferenceSession(path, context), feeds),
            all_outputs(onnxruntime.InferenceSession(path), feeds),
        ).row(title)
        for title, path, feeds in zoo.models()
    )


def zoo_tuned(_: webnn.MLContext) -> Iterator[str]:
    return with_summary((_tuned(*model) for model in zoo.models()), " | |")


def _tuned(title: str, path: Path, feeds: zoo.Feeds) -> Row:
    """The faster peer is found in a race of its own, so that the noise of ours does not choose it."""
    name, peer = "onnxruntime", all_outputs(onnxruntime.InferenceSession(path), feeds)
    try:
        openvino = peers.openvino(path, feeds)
        if race(title, openvino, peer, rounds=6).quartiles[1] < 1:
            name, peer = "OpenVINO", openvino
    except (RuntimeError, AssertionError) as error:
        name += f" (OpenVINO {'fails' if isinstance(error, RuntimeError) else 'disagrees with it'})"
    with (
        tempfile.TemporaryDirectory() as folder,
        webnn.create_context("high-performance", accelerated=False, cache_dir=folder) as context,
    ):
        session = webnn.onnx.InferenceSession(path, context)
        comparison = race(title, all_outputs(session, feeds), peer)
        engines = dict.fromkeys(device.name for partition in session.partitions for device in partition.devices)
    return comparison.row(title, " and ".join(engines), name)


def zoo_bfloat16(_: webnn.MLContext) -> Iterator[str]:
    if not peers.has_bfloat16():
        yield unmeasured("the float32 models of the zoo", "this processor has no bfloat16")
        return
    with webnn.create_context(precision="bfloat16") as context:
        yield from with_summary(
            race(
                title,
                all_outputs(webnn.onnx.InferenceSession(path, context), feeds),
                all_outputs(onnxruntime.InferenceSession(path), feeds),
                allowed=0.1,
            ).row(title)
            for title, path, feeds in zoo.models()
            if "int8" not in title and "float16" not in title
        )
