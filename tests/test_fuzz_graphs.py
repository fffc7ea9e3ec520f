"""Random valid graphs, by every route to every device, against the reference."""

import numpy as np
import pytest
from budget import examples, seeds
from conftest import DEVICES
from hypothesis import assume, given
from hypothesis import strategies as st
from oracle import judge
from patterns import PATTERNS, pattern
from random_graphs import Case, dag
from routes import ROUTES, computed, dispatched, eager, has_fixed_form, in_tiles, traced
from sampling import Draw

import webnn

seldom = st.sampled_from([False, False, False, True])
draws = st.builds(Draw, seeds, special=seldom, empty=seldom)


@pytest.fixture(scope="module", params=[name for name in DEVICES if name != "reference"])
def contexts(request):
    reference, context = (webnn.create_context(device=name, threads=1) for name in ("reference", request.param))
    with reference, context:
        yield reference, context


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("fuzz")


def check(case, route, contexts, folder):
    reference, context = contexts
    assume(case and (route not in (eager, traced) or has_fixed_form(case)))
    device, expected = context.device.name, computed(case, reference)
    try:
        actual = route(case, context, folder)
    except webnn.OperationError as error:
        assume("WebGPU cannot run it on an empty tensor" not in str(error))
        raise
    assume(judge(case, actual, expected, device) != "open")


@pytest.mark.parametrize("route", ROUTES)
@examples(40)
@given(d=draws, length=st.integers(1, 12), dynamic=st.booleans())
def test_any_operators(contexts, folder, route, d, length, dynamic):
    check(dag(d, contexts[0], length, dynamic=dynamic or d.empty), route, contexts, folder)


@pytest.mark.parametrize("make", PATTERNS)
@examples(40)
@given(d=draws, changes=st.integers(0, 3), route=st.sampled_from([computed, in_tiles, dispatched, *ROUTES]))
def test_near_the_fused_patterns(contexts, folder, make, d, changes, route):
    check(pattern(d, contexts[0], make, changes), route, contexts, folder)


@pytest.mark.parametrize("data_type", ["float32", "float16"])
def test_the_judge_allows_rounding_and_no_more(reference, data_type):
    b, step = webnn.MLGraphBuilder(reference), 1e-4 if data_type == "float32" else 1e-2
    y = b.input("x", [3], data_type).exp().log()
    case = Case.of(b.build({"y": y, "floor": y.floor()}), {"x": np.array([2, 2.5, 0.3], data_type)})
    expected = computed(case, reference)

    def verdict(y, floor):
        return judge(case, [expected[0] + np.array(y, data_type), np.array(floor, data_type)], expected, "cpu")

    assert {verdict(0, [1, 2, 0]), verdict(0, [2, 2, 0])} == {"close", "rounding"}
    for wrong in [(0, [2, 1, 0]), (0, [2, 2, np.nan]), ([0, 0, 2 * step], [2, 2, 0]), ([0, np.inf, 0], [2, 2, 0])]:
        with pytest.raises(AssertionError):
            verdict(*wrong)
