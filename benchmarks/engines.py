"""The zoo beside the engines on the same files: in the default context, tuned, and in bfloat16."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator
from typing import Any

import numpy as np
import onnxruntime
import peers
import zoo
from timing import HEADER, Comparison, Row, Work, calls_within, compare, unmeasured, with_mean

import webnn

TUNED_HEADER = *HEADER, "our engine", "the faster peer"
EXACT_HEADER = *HEADER, "error of the default peer"
ROUNDS = 15
# How far a result may be from onnxruntime's, as a share of the largest output.
TOLERANCES = {"float32": 1e-3, "float16": 0.01, "bfloat16": 0.1, "int8": 0.1}


def runner(session: Any, model: zoo.Model) -> Work:
    """A call computes every output, and returns the first."""
    return lambda: session.run(None, model.feeds)[0]


def ours(model: zoo.Model, context: webnn.MLContext) -> Work:
    return runner(webnn.onnx.InferenceSession(model.path, context), model)


def default_peer(model: zoo.Model) -> Work:
    return runner(onnxruntime.InferenceSession(model.path), model)


def exact_peer(model: zoo.Model) -> Work:
    """onnxruntime, with the setting that keeps its integer sums from saturating on x86 without VNNI."""
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.x64quantprecision", "1")
    return runner(onnxruntime.InferenceSession(model.path, options), model)


def race(
    model: zoo.Model,
    work: Work,
    peer: Work,
    *,
    rounds: int = ROUNDS,
    data_type: str | None = None,
    judge: Work | None = None,
) -> Comparison:
    """Time `work` beside the peer, once its results agree with the judge's, which by default is the peer."""
    expected = np.array((judge or peer)(), np.float32)
    allowed = TOLERANCES[data_type or model.data_type] * np.abs(expected).max()
    np.testing.assert_allclose(work(), expected, rtol=0, atol=allowed, err_msg=model.title)
    return compare(work, peer, rounds=rounds, calls=calls_within(0.06, work), pause=0.04)


def zoo_default(context: webnn.MLContext) -> Iterator[str]:
    def row(model: zoo.Model) -> Row:
        work, peer = ours(model, context), default_peer(model)
        return race(model, work, peer, judge=exact_peer(model) if model.data_type == "int8" else None).row(model.title)

    return with_mean(map(row, zoo.models()))


def zoo_exact_sums(context: webnn.MLContext) -> Iterator[str]:
    """The last column is how far the default kernels are from the exact ones, as a share of the largest output."""
    for model in zoo.models("int8"):
        exact, default = exact_peer(model), default_peer(model)
        error = np.abs(default() - exact()).max() / np.abs(exact()).max()
        yield race(model, ours(model, context), exact).row(model.title, f"{error:.0%}")


def zoo_tuned(_: webnn.MLContext) -> Iterator[str]:
    return with_mean(map(_tuned, zoo.models()), TUNED_HEADER)


def _tuned(model: zoo.Model) -> Row:
    peer_name, peer = _faster_peer(model)
    with (
        tempfile.TemporaryDirectory() as folder,
        webnn.create_context("high-performance", accelerated=False, cache_dir=folder) as context,
    ):
        session = webnn.onnx.InferenceSession(model.path, context)
        comparison = race(model, runner(session, model), peer)
        engines = dict.fromkeys(device.name for partition in session.partitions for device in partition.devices)
    return comparison.row(model.title, " and ".join(engines), peer_name)


def _faster_peer(model: zoo.Model) -> tuple[str, Work]:
    """The peers have a race of their own, so that the noise in our race does not choose between them."""
    exact = exact_peer(model)
    try:
        openvino = peers.openvino(model.path, model.feeds)
        is_faster = race(model, openvino, exact, rounds=6).ratio < 1
    except RuntimeError:
        return "onnxruntime (OpenVINO fails)", exact
    except AssertionError:
        return "onnxruntime (OpenVINO disagrees with it)", exact
    return ("OpenVINO", openvino) if is_faster else ("onnxruntime", exact)


def zoo_bfloat16(_: webnn.MLContext) -> Iterator[str]:
    if not peers.has_bfloat16():
        yield unmeasured("the float32 models of the zoo", "this processor has no bfloat16")
        return
    with webnn.create_context(precision="bfloat16") as context:
        yield from with_mean(
            race(model, ours(model, context), default_peer(model), data_type="bfloat16").row(model.title)
            for model in zoo.models("float32")
        )
