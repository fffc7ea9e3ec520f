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
EXACT_HEADER = *HEADER, "error of the default peer"
ROUNDS = 15

Work = Callable[[], Any]


def all_outputs(session: Any, feeds: zoo.Feeds) -> Work:
    return lambda: session.run(None, feeds)[0]


def exact(path: Path, feeds: zoo.Feeds) -> Work:
    """onnxruntime, with the setting that keeps its integer sums from saturating on x86 without VNNI."""
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.x64quantprecision", "1")
    return all_outputs(onnxruntime.InferenceSession(path, options), feeds)


def race(
    title: str, ours: Work, peer: Work, rounds: int = ROUNDS, allowed: float | None = None, judge: Work | None = None
) -> Comparison:
    """Our results must first agree with the judge's or else the peer's, as closely as the precision explains."""
    expected = np.array((judge or peer)(), np.float32)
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
            judge=exact(path, feeds) if "int8" in title else None,
        ).row(title)
        for title, path, feeds in zoo.models()
    )


def zoo_exact_sums(context: webnn.MLContext) -> Iterator[str]:
    """The last column is how far the default kernels are from the exact ones, over the largest output."""
    for title, path, feeds in (model for model in zoo.models() if "int8" in model[0]):
        peer, default = exact(path, feeds), all_outputs(onnxruntime.InferenceSession(path), feeds)
        error = np.abs(default() - peer()).max() / np.abs(peer()).max()
        yield race(title, all_outputs(webnn.onnx.InferenceSession(path, context), feeds), peer).row(
            title, f"{error:.0%}"
        )


def zoo_tuned(_: webnn.MLContext) -> Iterator[str]:
    return with_summary((_tuned(*model) for model in zoo.models()), " | |")


def _tuned(title: str, path: Path, feeds: zoo.Feeds) -> Row:
    """The faster peer is found in a race of its own, so that the noise of ours does not choose it."""
    name, peer = "onnxruntime", exact(path, feeds)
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
