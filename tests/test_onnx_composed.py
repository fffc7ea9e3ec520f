"""ONNX operators that WebNN lacks. `reference` runs their decompositions, and `cpu` the engine's kernels."""

import composed_cases as cases
import numpy as np
import pytest
from composed_cases import DYNAMO, TORCHSCRIPT, awkward, exact, rng
from onnx_support import kinds, model

import webnn
from webnn._operators.composites import Composites
from webnn._operators.composites.sorting import MOST_ROUNDS
from webnn.onnx import InferenceSession

TYPES = "float32 float16 int64 uint64 int32 uint32 int8 uint8".split()


def check(case, context, **options):
    session = InferenceSession(case.model, context, **{"fallback": False, **options})
    case.check([session.run(None, feeds) for feeds, _ in case.runs])
    return session


def test_no_family_of_composites_hides_a_method_of_another():
    names = [name for family in Composites.__mro__ if ".composites." in family.__module__ for name in vars(family)]
    inherited = {
        name for family in Composites.__mro__ if ".composites." not in family.__module__ for name in vars(family)
    }
    assert [x for x in names if not x.startswith(("__", "_abc")) and (names.count(x) > 1 or x in inherited)] == []


# Sorting.


@pytest.mark.parametrize("largest", [0, 1])
@pytest.mark.parametrize("dtype", TYPES)
def test_ties_keep_their_order_and_nan_is_greatest(context, dtype, largest):
    check(cases.top_k("n, 9", [awkward(dtype, (n, 9)) for n in (40, 1)], 9, largest=largest), context)
    check(cases.top_k("2, n", [awkward(dtype, (2, n)) for n in (300, 1, 0)], None, largest=largest), context)


@pytest.mark.parametrize(("axis", "k"), [(0, 1), (1, MOST_ROUNDS + 1), (-2, 2), (2, None)])
def test_any_axis_and_count(context, axis, k):
    check(cases.top_k("3, 70, n", [awkward("f4", (3, 70, n)) for n in (4, 0)], k, axis), context)


def test_subnormal_numbers_and_neighbours_in_every_binade_are_told_apart(context):
    bits = (np.arange(255)[:, None] << 23) + [0, 1, 2, 2**22, 2**23 - 1]
    x = bits.astype(np.int32).view(np.float32).ravel()
    check(cases.top_k("n", [rng.permutation(np.concatenate([x, -x]))], None), context)


def test_a_long_axis(context):
    check(cases.top_k("n, 50000", [rng.normal(size=(1, 50000)).astype("f4")], 5), context)


def test_k_beyond_the_axis_is_refused(context):
    session = InferenceSession(cases.top_k("n", [exact("f4", 4)], 3).model, context, fallback=False)
    with pytest.raises(webnn.ValidationError, match="k=3, but axis 0 has size n"):
        session.run(None, {"x": exact("f4", 2)})


def test_a_sort_beyond_the_limit_is_refused(context):
    with pytest.raises(webnn.NotSupportedError, match="at most 134217727 elements can be sorted"):
        InferenceSession(cases.top_k("4096, 32768", [exact("f4", 1, 1)], None).model, context, fallback=False)


def test_a_k_from_data_falls_back(context):
    proto = model("g (float[4] x, int64[1] k) => (float[] v, int64[] i) { v, i = TopK(x, k) }")
    assert "its k is not known from shapes" in InferenceSession(proto, context).partitions[0].reasons[0]


# Scatters.


@pytest.mark.parametrize("reduction", cases.COMBINATIONS)
@pytest.mark.parametrize("dtype", ["float32", "int64"])
def test_every_update_of_an_element_counts(context, reduction, dtype):
    check(cases.index_add(reduction, dtype), context)
    check(cases.scatter_add(reduction, dtype), context)


@pytest.mark.parametrize("dtype", ["float16", "uint8"])
def test_narrow_types_are_added(context, dtype):
    check(cases.scatter_add("add", dtype), context)
    check(cases.index_add("add", dtype), context)


def test_slices_with_distinct_indices(context):
    run = exact("f4", 9, 2, 2), rng.permutation(9)[:6, None], exact("f4", 6, 2, 2)
    check(cases.scatter("ScatterND", "add", ["n, 2, 2", "m, 1", "m, 2, 2"], [run]), context)


def test_coordinates_of_several_axes_and_indices_for_a_corner(context):
    indices = np.stack([rng.integers(-n, n, (2, 9)) for n in (3, 4)], -1)
    run = exact("f4", 3, 4, 2), indices, exact("f4", 2, 9, 2)
    check(cases.scatter("ScatterND", "add", ["n, m, 2", "2, 9, 2", "2, 9, 2"], [run]), context)
    run = exact("f4", 3, 4), rng.integers(-4, 4, (2, 7), np.int32), exact("f4", 2, 7)
    check(cases.scatter("ScatterElements", "add", ["3, 4", "2, 7", "2, 7"], [run], axis=1), context)


def test_indices_are_clamped_and_other_elements_keep_their_sign(context):
    run = np.float32([1, -0.0, 1]), np.int64([0, 0]), np.float32([2, 4])
    case = cases.scatter("ScatterElements", "add", "322", [run])
    feeds = case.runs[0][0] | {"i": np.int64([2**40, -9])}
    check(case._replace(runs=[(feeds, [np.float32([5, -0.0, 3])])]), context)


def test_threads_lose_no_update():
    """The engine's own ScatterND does."""
    run = np.zeros((2, 8), "f4"), np.zeros((100_000, 1), np.int64), np.ones((100_000, 8), "f4")
    case = cases.scatter("ScatterND", "add", ["2, 8", "m, 1", "m, 8"], [run])
    with webnn.create_context(device="cpu", threads=4) as context:
        check(case._replace(runs=case.runs * 5), context)


# Assignment through a mask.


@pytest.mark.parametrize(
    ("values", "form"),
    [
        ("values = Identity(two)", DYNAMO),
        ("values = Identity(row)", DYNAMO),
        *(("values = Identity(rows)", form) for form in (DYNAMO, TORCHSCRIPT)),
        *(("values = Mul(picked, two)", form) for form in (DYNAMO, TORCHSCRIPT)),
        ("low = Less(picked, row)  sum = Add(picked, rows)  values = Where(low, sum, two)", DYNAMO),
    ],
)
def test_an_assignment_through_a_mask_needs_no_fallback(context, values, form):
    check(cases.masked(values, form), context)


def test_an_accumulation_through_a_mask(context):
    check(cases.masked("values = Identity(row)", attributes='<reduction = "add">'), context)


@pytest.mark.parametrize(
    "values",
    [
        "values = CumSum(picked, zero)",
        "mirrored = Sub(minus, places)  values = GatherND(x, mirrored)",
        "other = Not(m)  f = NonZero(other)  p = Transpose(f)  g = GatherND(x, p)  t = ReduceSum(g, zero)"
        "  values = Add(picked, t)",
    ],
)
def test_values_that_depend_on_other_positions_still_fall_back(context, values):
    case = cases.masked(values)
    assert "fallback" in kinds(check(case._replace(runs=case.runs[:1]), context, fallback=True))


def test_a_selection_that_is_also_an_output_is_still_computed(context):
    case = cases.masked("values = Mul(picked, two)", outputs=", float[] values")
    assert "fallback" in kinds(check(case, context, fallback=True))


@pytest.mark.parametrize("nodes", ["y = NonZero()", "y = NonZero(, m)", "f = NonZero(m)  y = ScatterND(m, f)"])
def test_a_malformed_selection_is_explained(nodes):
    with pytest.raises(webnn.NotSupportedError, match="neither WebNN nor the fallback can run"):
        InferenceSession(model(f"g (bool[3] m) => (int64[] y) {{ {nodes} }}"))


# Recurrent layers.


@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize("op", ["RNN", "GRU", "LSTM"])
def test_each_sequence_ends_at_its_length(context, op, direction):
    check(cases.recurrent(op, direction, states=direction != "forward"), context)


def test_options_of_recurrent_layers(context):
    check(cases.recurrent("RNN", "bidirectional", False), context)
    check(cases.recurrent("RNN", "reverse", False, ', activations = ["Relu"]'), context)
    check(cases.recurrent("GRU", "reverse", True, ", linear_before_reset = 1"), context)
    check(cases.recurrent("LSTM", "forward", True, ', activations = ["Sigmoid", "Relu", "Relu"]'), context)


def test_lengths_are_clamped(context):
    case = cases.recurrent("LSTM", "reverse")
    feeds, expected = case.runs[0]
    check(case._replace(runs=[(feeds | {"lengths": np.int32([2, 99, -1, 1])}, expected)]), context)


@pytest.mark.parametrize(
    "case",
    [
        lambda: cases.top_k("2, n", [awkward("f4", (2, n)) for n in (70, 0)], None),
        cases.index_add,
        lambda: cases.masked("values = Add(picked, rows)"),
        lambda: cases.recurrent("LSTM", "bidirectional"),
    ],
)
def test_a_saved_graph_runs_at_any_size(reference, case, tmp_path):
    case, b = case(), webnn.MLGraphBuilder(reference)
    b.build(webnn.onnx.load(case.model, b)).save(tmp_path / "graph")
    graph = webnn.load(tmp_path / "graph", context=reference)
    case.check([list(reference.compute(graph, feeds).values()) for feeds, _ in case.runs])


# Trigonometry.


def test_trigonometry_is_within_a_few_ulp_everywhere(context):
    check(cases.trigonometry(cases.normal_floats(40), 4), context)
    check(cases.trigonometry(np.arange(1 << 16, dtype=np.uint16).view(np.float16), 1), context)
