"""`@webnn.function`, and debugging it."""

import collections
import copy
import dataclasses
import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import f32
from test_eager import default, refuses  # noqa: F401  (One is a fixture.)

import webnn
from webnn import MLOperandDescriptor, ops

X = f32([1, 2, 3])
Pair = collections.namedtuple("Pair", "first second")


@dataclasses.dataclass(frozen=True)
class Batch:
    data: object
    name: str


def values(tensor):
    return tensor.numpy().tolist()


@pytest.fixture
def scale():
    return webnn.function(lambda x, by=2: x * by)


def test_it_traces_once_for_each_signature(scale):
    assert values(scale(X)) == values(scale(by=2, x=webnn.tensor(X))) == values(scale(X.astype(float), 2)) == [2, 4, 6]
    assert scale.trace_count == 1
    assert [values(scale(X[:1], by)) for by in (2, 2.0, 3, f32([4]), f32([5]))] == [[2], [2], [3], [4], [5]]
    assert scale.trace_count == 5
    reciprocal = webnn.function(lambda x, by: x / by)
    assert [values(reciprocal(X[:1], zero)) for zero in (0.0, -0.0)] == [[np.inf], [-np.inf]]


@pytest.mark.parametrize("eager", ["", "1"])
def test_nests_go_in_and_out(monkeypatch, eager):
    monkeypatch.setenv("WEBNN_EAGER", eager)

    @webnn.function
    def f(batch, *more, **named):
        y = batch.data + more[0].second
        return {"batch": Batch(y, batch.name), "rest": [Pair(y, None), (named["k"], X * 2, 7)]}

    result = f(Batch(X, "a"), Pair(X * 9, X), k=-X)
    (same, nothing), (passed, constant, number) = result["rest"]
    assert (result["batch"].name, type(result["rest"][0]), nothing, number) == ("a", Pair, None, 7)
    assert [values(y) for y in (result["batch"].data, same, constant, -passed)] == [[2, 4, 6]] * 3 + [[1, 2, 3]]
    assert f.trace_count == (not eager)


def test_no_attribute_of_an_argument_goes_stale():
    @dataclasses.dataclass
    class Derived:
        x: object

        def __post_init__(self):
            self.y = self.x * 2

    class Attributes(dict):
        def __init__(self, x):
            super().__init__(y=x * 2)
            self.__dict__ = self

    class Box:
        def __init__(self, x):
            self.y = x

    f = webnn.function(lambda nest: nest.y + 1)
    assert [values(f(kind(X[:1] * k))) for kind in (Derived, Attributes) for k in (1, 10)] == [[3], [21]] * 2
    assert values(webnn.function(lambda x: Derived(x))(X).y) == [2, 4, 6]
    with refuses("a change to a Box would go unnoticed"):
        f(Box(X))
    with refuses("has operands in a Box"):
        webnn.function(lambda x: (x, Box(-x)))(X)


def test_dynamic_sizes_index_captured_tensors_and_may_be_zero():
    positions, room = webnn.tensor(X * 10), MLOperandDescriptor([webnn.MLDynamicDimension("n", 0, 2)])
    f = webnn.function(lambda past: ops.concat([past, X[:1]], 0) + positions[: past.shape[0] + 1]).concrete(room)
    assert [values(f(X[:n])) for n in (0, 2)] == [[11], [11, 22, 31]]


@pytest.mark.parametrize(
    "test", [lambda n: n == 3, lambda n: n != 3, lambda n: n - 3, lambda n: (n,) == (3,), lambda n: n > 1]
)
def test_a_branch_on_a_dynamic_size_is_refused(test):
    with refuses("not known until the graph runs, at .*test_functions.py"):
        webnn.function(lambda x: x if test(x.shape[0]) else -x).concrete(MLOperandDescriptor(["n"]))


def test_constant_retracing_says_what_changed(scale):
    with pytest.warns(RuntimeWarning, match="by is 7, and was 6") as caught:
        results = [values(scale(X, by))[0] for by in range(40)]
    assert results == list(range(40))
    assert ([warning.filename for warning in caught], len(scale._traces.entries)) == ([__file__], 32)


def test_a_concrete_function_serves_all_sizes_and_checks_its_arguments():
    f = webnn.function(lambda x, unused, by=2: (x * by, x.shape[0] + 1))
    concrete = f.concrete(MLOperandDescriptor(["n"]), MLOperandDescriptor(["n"], "int32"), by=3)
    results = [concrete(X[:n], unused=np.arange(n)) for n in (1, 3)]
    assert ([(values(y), size) for y, size in results], f.trace_count) == ([([3], 2), ([3, 6, 9], 4)], 1)
    assert (list(concrete.graph.inputs), list(concrete.graph.outputs)) == (["x"], ["0"])
    for call, message in [
        (lambda: concrete(X, np.arange(2)), "unused"),
        (lambda: concrete(X, webnn.tensor(X)), "unused is float32, but must be int32"),
        (lambda: concrete(X, np.arange(3), 4), "by is 4, and was 3"),
        (lambda: concrete(X), "unused"),
        (lambda: webnn.function(lambda x: concrete(x, np.arange(2)))(X), "unused"),
        (lambda: f(MLOperandDescriptor([1]), X), "pass it to concrete"),
        (lambda: f(X, {1}), "must be hashable"),
    ]:
        with refuses(message):
            call()


def test_each_object_has_its_own_traces_which_go_with_it():
    class Model:
        def __init__(self, weight):
            self.weight = webnn.tensor(weight)

        @webnn.function
        def __call__(self, x):
            return self.weight * x

    first = Model(2.0)
    with webnn.scope():
        assert values(first(X)) == [2, 4, 6]
    second = copy.copy(first)
    second.weight = 3
    assert (values(second(X)), values(first(X)), first.__call__.trace_count) == ([3, 6, 9], [2, 4, 6], 1)
    graph = weakref.ref(first.__call__.concrete(X).graph)
    del first
    gc.collect()
    assert graph() is None


def test_a_method_that_returns_its_object_does_not_keep_it():
    class Model:
        @webnn.function
        def step(self, x):
            return self, -x

    model = Model()
    assert [model.step(X)[0] for _ in range(2)] == [model] * 2
    gone = weakref.ref(model)
    del model
    gc.collect()
    assert gone() is None


def test_a_repeated_call_sees_all_that_changed():
    factors = [2]
    f, g = webnn.function(lambda x, by=factors: x * by[0]), webnn.function(lambda **named: named["a"] - named["b"])
    assert values(f(X)) == values(f(X)) == [2, 4, 6]
    factors[0] = 3
    assert (values(f(X)), values(f(X[::-1])), f(X.astype("f2")).data_type) == ([3, 6, 9], [9, 6, 3], "float16")
    concrete = g.concrete(a=X, b=X)
    assert values(concrete(b=X, a=X * 2)) == values(g(b=X, a=X * 2)) == [1, 2, 3]
    concrete, whole = f.concrete(X, [1]), X.astype("i4")
    assert [concrete(x).numpy().dtype for x in (X, whole, whole)] == [np.float32] * 3
    tensor = webnn.tensor(X)
    assert values(concrete(tensor)) == [1, 2, 3]
    tensor.destroy()
    with refuses("x was destroyed"):
        concrete(tensor)


def test_functions_are_inlined_in_traces_and_builders(context, b, scale):
    outer = webnn.function(lambda x: scale(x) + scale(X, 10) + webnn.function(lambda: -x)())
    assert (values(outer(X)), scale.trace_count) == ([11, 22, 33], 0)
    assert context.compute(b.build({"y": scale(b.input("x", [3]))}), {"x": X})["y"].tolist() == [2, 4, 6]


def test_threads_share_one_trace(scale):
    tensors = [webnn.tensor(X + i) for i in range(16)]
    with ThreadPoolExecutor(8) as pool:
        assert [values(y)[0] for y in pool.map(scale, tensors)] == list(range(2, 34, 2))
    assert scale.trace_count == 1


def test_an_operand_has_no_data_and_cannot_escape():
    escaped = []

    @webnn.function
    def branching(x):
        escaped.append(x)
        return x if x.reduce_sum() > 0 else -x

    with refuses(r"truth value at .*test_functions.py:\d+ \(`return x if .* where\(\)"):
        branching(X)
    with refuses("used as an array at .*test_functions.py"):
        webnn.function(lambda x: np.sin(x))(X)
    for use in (lambda: escaped[0] + 1, lambda: webnn.function(lambda x: x + escaped[0])(X)):
        with refuses("escaped from the trace of .*branching", webnn.InvalidStateError):
            use()
    with webnn.run_eagerly():
        assert values(branching(-X)) == [1, 2, 3]


def test_check_numerics_names_the_first_operator_that_goes_wrong():
    @webnn.function
    def f(x):
        masked = (x + f32([0, 0, -np.inf])).exp()
        return ops.log(masked, label="score") * 2

    message = r"log \[score\] made an infinity, at .*py:\d+ \(`return ops.log"
    with refuses(message, webnn.OperationError), webnn.check_numerics():
        f(X)
    with refuses("sqrt made a NaN", webnn.OperationError), webnn.check_numerics():
        ops.sqrt(-X)
    with refuses("add made an infinity", webnn.OperationError), webnn.check_numerics():
        ops.add(webnn.tensor(X, "float16"), -1e9)
    assert values(f(X))[2] == -np.inf
    for call in (lambda: 1 / webnn.tensor([np.inf, 0]), lambda: ops.sqrt(f32([np.nan, -1]))):
        with refuses("made a", webnn.OperationError), webnn.check_numerics():
            call()


def test_an_empty_cache_can_be_stepped_through():
    f = webnn.function(lambda past, x: ops.concat([past * 2, x], 0))
    concrete = f.concrete(MLOperandDescriptor([webnn.MLDynamicDimension("n", 0)]), X)
    with webnn.run_eagerly():
        assert values(concrete(X[:0], X)) == [1, 2, 3]


def test_a_function_outlives_its_graph_and_refuses_slots(scale):
    scale(X), scale.concrete(X).graph.destroy()
    assert values(scale(X)) == [2, 4, 6]
    with refuses("would go unnoticed"):
        scale(X, type("Slotted", (), {"__slots__": ("k",)})())


@pytest.mark.parametrize(
    ("body", "refused"),
    [
        (lambda x, n: x + 1, False),
        (lambda x, n: x.clamp(max_value=n), False),
        (lambda x, n: x.softmax(n), True),
        (lambda x, n: x.reduce_sum(axes=[n]), True),
        (lambda x, n: x.relu(label=n), True),
        (lambda x, n: x.reshape(-1, n), True),
        (lambda x, n: x[n:], True),
        (lambda x, n: x[:n], False),
        (lambda x, n: x.cast("int32") + [n, 1], True),  # noqa: RUF005  (It adds, and does not concatenate.)
    ],
)
def test_a_huge_integer_has_the_same_outcome_eagerly_and_traced(body, refused):
    x, huge = webnn.tensor([1.0, 2.0]), 10**5000
    traced, listed = webnn.function(body), webnn.function(lambda x, numbers: body(x, *numbers))
    calls = [lambda: body(x, huge), lambda: traced(x, huge), lambda: traced(x, n=huge), lambda: listed(x, [huge])]
    calls.append(lambda: traced.concrete(x, huge)(x, huge))
    for call in calls * 2:  # The second time takes the fast path.
        if refused:
            with pytest.raises(webnn.ValidationError):
                call()
        else:
            assert call().numpy().tolist() == body(x, 3).numpy().tolist()


def test_a_huge_integer_can_be_named_in_a_message():
    x, huge = webnn.tensor([1.0]), 10**5000
    traced = webnn.function(lambda x, n: -x)
    with pytest.warns(RuntimeWarning, match="n is an integer of 16617 bits"):
        [traced(x, huge << shift) for shift in range(8)]
    graph = traced.concrete(x, 0).graph
    with pytest.raises(webnn.ValidationError, match="there is no input an integer of 16610 bits"):
        webnn.default_context().compute(graph, {huge: 1})
    with pytest.raises(IndexError, match="there is no output an integer of 16610 bits"):
        webnn.default_context().compute(graph, {"x": [1]})[huge]
    with pytest.raises(IndexError, match="an integer of 16610 bits is out of range"):
        x[huge]


def test_the_fast_path_tells_keyword_tensors_and_arrays_apart():
    a, b = webnn.tensor([1.0]), webnn.tensor([5.0])
    traced = webnn.function(lambda x, y: x - y)
    assert [float(traced(y=p, x=q)) for p, q in ((a, a), (a, b), (b, a))] == [0, 4, -4]
    assert [float(a + np.float32([n])) for n in (1, 2)] == [2, 3]
    assert [float(webnn.ops.sub(b=p, a=q)) for p, q in ((a, a), (a, b), (b, a))] == [0, 4, -4]
