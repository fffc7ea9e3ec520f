"""ONNX's own node tests, through `webnn.onnx.backend`."""

import re
import warnings
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx.backend.test.loader import load_model_tests
from onnx.backend.test.runner import Runner
from onnx_support import peer

import webnn

# Cases that run, but whose expected values neither we nor onnxruntime give.
DISPUTED = {
    r"test_training_dropout(_default)?(_mask)?$": "the values come from NumPy's random numbers",
    r"test_(dft|stft)": "an exact 0 is expected where float32 leaves rounding noise",
    r"test_cast(like)?_FLOAT(16)?_to_U?INT[24]": "the values are out of range, where ONNX leaves a cast undefined",
    r"test_geglu_tanh": "1 + tanh(x) cancels in float32",
    r"test_logsoftmax_small_log_probability_float(32|64)|test_sce_small_loss": "log(1 + tiny) rounds to 0",
    r"test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True": "it counts the overhang",
    r"test_loop16_seq_none": "ONNX's comparison cannot handle its own expected value",
}


def values(items):
    return [
        onnx.numpy_helper.to_array(x)
        if isinstance(x, onnx.TensorProto)
        else np.asarray(x)
        if isinstance(x, np.generic)
        else x
        for x in items
    ]


def gives_expected(case, run):
    results = [(values(expected), list(run(values(inputs)))) for inputs, expected in case.data_sets]
    try:
        for expected, actual in results:
            Runner.assert_similar_outputs(expected, actual, case.rtol, case.atol)
    except (AssertionError, TypeError):
        return False
    return True


def peer_passes(case):
    try:
        session = peer(case.model)
        names = [item.name for item in session.get_inputs()]
        return gives_expected(case, lambda inputs: session.run(None, dict(zip(names, inputs, strict=True))))
    except Exception:
        return False


def outcome(case, context):
    try:
        prepared = webnn.onnx.backend.prepare(case.model, context=context)
        if not gives_expected(case, prepared.run):
            return "differs"
    except webnn.Error as error:
        return f"refused: {error}"
    return "fallback" if any(partition.reasons for partition in prepared.session.partitions) else "webnn"


@pytest.fixture(scope="module")
def outcomes():
    """For each case by name: our outcome, and whether onnxruntime passes."""
    with warnings.catch_warnings(), webnn.create_context(threads=1) as context:
        warnings.simplefilter("ignore")  # The cases compute their expected values as they load.
        return {case.name: (outcome(case, context), peer_passes(case)) for case in load_model_tests(kind="node")}


def test_every_case_that_onnxruntime_passes_passes(outcomes):
    assert {
        name: ours for name, (ours, passes) in outcomes.items() if passes and ours not in ("webnn", "fallback")
    } == {}


def test_no_case_gives_a_wrong_result(outcomes):
    differing = [name for name, (ours, _) in outcomes.items() if ours == "differs"]
    assert [name for name in differing if not any(re.match(pattern, name) for pattern in DISPUTED)] == []
    assert [pattern for pattern in DISPUTED if not any(re.match(pattern, name) for name in differing)] == []


def test_the_docs_have_the_counts(outcomes):
    ours = [outcome for outcome, _ in outcomes.values()]
    counts = [len(ours), sum(passes for _, passes in outcomes.values()), ours.count("webnn") + ours.count("fallback")]
    counts += [ours.count("webnn"), ours.count("differs")]
    page = (Path(__file__).parents[1] / "docs/measurements.md").read_text(encoding="utf-8")
    assert " | ".join(f"{count:,}" for count in counts) in page
