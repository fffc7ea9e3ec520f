"""The engine against the reference, on seeded random calls and chains of calls."""

import itertools

import numpy as np
import pytest
from conftest import DEVICES
from oracle import FINITE_ONLY
from sampling import SPEC_OPERATORS, Draw, Recording, arguments, chain, first_operand, leader
from support import assert_close
from wpt import snake_case

import webnn
from webnn._operators.support import camel_case


@pytest.fixture(scope="module")
def pair():
    device = "openvino" if "openvino" in DEVICES else None
    with (
        webnn.create_context(device="reference") as reference,
        webnn.create_context(device=device, threads=1) as engine,
    ):
        yield reference, engine


def results(context, op, kwargs, seed, **options):
    recording = Recording(context, seed, **options)
    return recording.run(recording.call(op, kwargs)), recording.listing


def assert_agree(pair, op, kwargs, seed, *, dynamic=False):
    expected, _ = results(pair[0], op, kwargs, seed, dynamic=dynamic)
    actual, listing = results(pair[1], op, kwargs, seed, dynamic=dynamic)
    for a, e in zip(actual, expected, strict=True):
        assert_close(a, e, f"seed {seed}\n{listing}")
    return expected


@pytest.mark.parametrize("op", SPEC_OPERATORS)
def test_every_claimed_data_type_and_rank_runs(pair, op):
    limits = {snake_case(name): item for name, item in pair[1].op_support_limits()[camel_case(op)].items()}
    assert pair[0].op_support_limits() == pair[1].op_support_limits()
    first = limits[leader(op)]
    free = [leader(op), *(name for name, item in limits.items() if item["dataTypes"] != first["dataTypes"])]
    free += ["output"] * (op == "cast")
    seen = {name: set() for name in limits}
    ranks = itertools.cycle(range(first["rankRange"]["min"], first["rankRange"]["max"] + 1))
    combinations = list(itertools.product(*(limits[name]["dataTypes"] for name in free)))
    for seed in range(max(len(combinations), 18)):
        d = Draw(f"{op} {seed}", types=dict(zip(free, combinations[seed % len(combinations)], strict=True)))
        kwargs = arguments(d, op, first_operand(d, op, next(ranks)))
        outputs = assert_agree(pair, op, kwargs, seed)
        for name in limits:
            for array in (
                outputs if name.startswith("output") else kwargs[name] if name == "inputs" else [kwargs.get(name)]
            ):
                seen[name] |= set() if array is None else {array.dtype.name}
    assert seen == {name: set(item["dataTypes"]) for name, item in limits.items()}


@pytest.mark.parametrize("op", SPEC_OPERATORS)
def test_nan_and_infinities(pair, op):
    for seed in range(20):
        d = Draw(f"{op} special {seed}", special=True)
        kwargs = arguments(d, op, first_operand(d, op))
        if (name := FINITE_ONLY.get(op)) in kwargs:
            kwargs[name] = np.nan_to_num(kwargs[name], posinf=1, neginf=-1)
        assert_agree(pair, op, kwargs, seed)


@pytest.mark.parametrize("op", SPEC_OPERATORS)
def test_a_dynamic_graph_gives_what_the_static_one_does(pair, op):
    for seed in range(15):
        d = Draw(f"{op} dynamic {seed}")
        kwargs = arguments(d, op, first_operand(d, op))
        static, _ = results(pair[0], op, kwargs, seed)
        for dynamic, expected in zip(assert_agree(pair, op, kwargs, seed, dynamic=True), static, strict=True):
            assert_close(dynamic, expected)


@pytest.mark.parametrize("op", SPEC_OPERATORS)
def test_empty_tensors_are_computed_or_refused_before_running(pair, op):
    computed = 0
    for seed in range(25):
        d = Draw(f"{op} empty {seed}", empty=True)
        kwargs = arguments(d, op, first_operand(d, op))
        try:
            results(pair[0], op, kwargs, seed, dynamic=True)
        except webnn.ValidationError:
            with pytest.raises(webnn.ValidationError):
                results(pair[1], op, kwargs, seed, dynamic=True)
        else:
            assert_agree(pair, op, kwargs, seed, dynamic=True)
            computed += 1
    assert computed


FAMILIES = {  # Operators that the engine's optimizer fuses, or moves past each other.
    "convolution": "conv2d conv2d pad max_pool2d average_pool2d batch_normalization add mul relu clamp "
    "transpose resample2d",
    "matrix": "matmul gemm add mul div sub transpose reshape softmax gelu layer_normalization relu linear sigmoid",
    "movement": "transpose transpose reshape slice pad gather split concat expand tile reverse "
    "reduce_sum reduce_max where",
    "quantization": "quantize_linear dequantize_linear dequantize_linear transpose reshape relu clamp cast matmul add",
    "arithmetic": "add sub mul div max min cast cast where logical_not equal not_equal "
    "clamp relu neg reciprocal expand",
}


@pytest.mark.parametrize("family", FAMILIES)
def test_chains(pair, family):
    for seed in range(150):
        d = Draw(f"{family} {seed}")
        if calls := chain(d, pair[0], FAMILIES[family].split(), d.randint(2, 6)):
            recording = Recording(pair[1], seed, dynamic=seed % 3 == 0, constants=0.85)
            (actual,) = recording.run([recording.replay(calls)])
            # Each operator's rounding feeds the next, so a chain is allowed ten times what one call is.
            tolerance = 2e-2 if any(result.dtype == np.float16 for _, _, result in calls) else 2e-4
            expected = calls[-1][2].astype(float)
            np.testing.assert_allclose(actual.astype(float), expected, tolerance, tolerance, err_msg=recording.listing)
