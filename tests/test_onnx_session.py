"""InferenceSession: shapes, partitions, IO binding and lifetimes."""

import asyncio
import concurrent.futures
import gc
import itertools
import weakref

import numpy as np
import onnx
import pytest
from onnx_support import assert_matches_peer, assert_same, kinds, model, peer
from support import f32

import webnn
from webnn.onnx import InferenceSession
from webnn.onnx._session import steps_of

DOUBLE = model("g (float[n] x) => (float[n] y) { y = Add(x, x) }")
MIXED = model("""g (float[n] x) => (float[n] near, int64[1, k] places, float[1, k] far) {
    near = Relu(x)
    [find] places = NonZero(near)
    taken = Gather(x, places)
    far = Neg(taken)
}""")
BRANCHED = model(
    """g (bool flag, float[n] x) => (float[m] y, float[n] z) {
    a = Mul(x, w)
    b, z = If(flag) <
        then_branch = yes () => (float[m] t, float[n] u) { t = Concat<axis = 0>(a, x)  u = Identity(a) },
        else_branch = no () => (float[m] t, float[n] u) { s = Mod<fmod = 1>(a, x)  t = Mul(s, w)  u = Identity(x) }>
    y = Add(b, w)
}""",
    w=f32(3),
)
X = f32([1, -2, 3])


def filled(context, array):
    tensor = context.create_tensor(array.shape, array.dtype, readable=True, writable=True)
    context.write_tensor(tensor, array)
    return tensor


def test_shape_arithmetic_becomes_sizes(context):
    proto = model(
        """g (float[b, s, 6] x, float[b, p, 6] past)
        => (float[b, t, 2, 3] heads, int64[b, s] at, float[b, r, 6] tail, int64[3] dims) {
        all = Concat<axis = 1>(past, x)
        dims = Shape(all)
        lead = Slice(dims, zero, two)
        new_shape = Concat<axis = 0>(lead, parts)
        heads = Reshape(all, new_shape)
        before = Shape<start = 1, end = 2>(past)
        start = Squeeze(before)
        limit = Gather(dims, one)
        steps = Range(start, limit, one)
        two_axes = Shape<end = 2>(x)
        ones = ConstantOfShape<value = int64[1] {1}>(two_axes)
        unknown = Equal(two_axes, minus)
        target = Where(unknown, minus, two_axes)
        spread = Expand(steps, target)
        at = Mul(spread, ones)
        half = Div(before, two)
        back = Neg(half)
        tail = Slice(all, back, end, axis)
    }""",
        zero=[0], two=[2], parts=[2, 3], one=1, minus=[-1], end=[2**63 - 1], axis=[1],
    )  # fmt: skip
    numbers = np.random.default_rng(0)
    feeds = [
        {"x": numbers.random((b, s, 6), np.float32), "past": numbers.random((b, p, 6), np.float32)}
        for b, s, p in [(1, 3, 0), (2, 1, 7), (0, 2, 1)]
    ]
    assert kinds(assert_matches_peer(proto, *feeds, context=context, fallback=False)) == ["webnn"]


def test_overrides_and_bounds(context):
    fixed = InferenceSession(DOUBLE, context, free_dimension_overrides={"n": 3})
    bounded = InferenceSession(DOUBLE, context, free_dimension_bounds={"n": (1, 2)})
    assert (fixed.get_inputs()[0].shape, fixed.get_outputs()[0].shape, bounded.get_inputs()[0].shape) == (
        [3],
        [3],
        ["n"],
    )
    assert InferenceSession(DOUBLE, context).run(None, {"x": []})[0].shape == (0,)
    with pytest.raises(webnn.ValidationError, match=r"input 'x' has shape \[2\], but \[3\] is expected"):
        fixed.run(None, {"x": X[:2]})
    with pytest.raises(webnn.ValidationError, match="input 'x' has size 3 on axis 0, but n must be from 1 to 2"):
        bounded.run(None, {"x": X})


def test_it_describes_itself_as_onnxruntime_does():
    proto = model("g (float[n, ?] x, bool[2] flag, double d, string[1] s) => (float[n, ?] y) { y = Neg(x) }")
    proto.doc_string, proto.producer_name = "about", "maker"
    onnx.helper.set_model_props(proto, {"key": "value"})
    ours, theirs = InferenceSession(proto), peer(proto)
    for a, b in zip(ours.get_inputs() + ours.get_outputs(), theirs.get_inputs() + theirs.get_outputs(), strict=True):
        assert (a.name, a.type, a.shape) == (b.name, b.type, b.shape)
    assert vars(ours.get_modelmeta()) == {
        name: getattr(theirs.get_modelmeta(), name) for name in vars(ours.get_modelmeta())
    }


def test_outputs_by_name(context):
    session = InferenceSession(MIXED, context)
    assert [y.tolist() for y in session.run(["far", "near"], input_feed={"x": X})] == [[[-1, -3]], [1, 0, 3]]
    assert len(session.run([], {"x": X})) == 3


def test_partitions_say_what_fell_back_and_why(context):
    session = assert_matches_peer(MIXED, {"x": X}, {"x": -abs(X)}, context=context)
    assert [(p.kind, len(p.nodes)) for p in session.partitions] == [("webnn", 1), ("fallback", 1), ("webnn", 2)]
    assert session.partitions[1].nodes == ["find"]
    assert session.partitions[1].reasons == ["NonZero 'find': WebNN has nothing that computes NonZero"]
    with pytest.raises(webnn.NotSupportedError, match="fallback=False:\n  NonZero 'find'"):
        InferenceSession(MIXED, context, fallback=False)


def test_independent_fallback_nodes_share_their_partitions(context):
    proto = model("""g (float[3] x) => (float[3] y) {
        a1 = Neg(x)  a2 = Mod<fmod = 1>(a1, x)  a3 = Neg(a2)  b1 = Abs(x)  b2 = Mod<fmod = 1>(b1, x)
        b3 = Add(a3, b2)  c = Mod<fmod = 1>(x, x)  y = Add(b3, c)
    }""")
    assert kinds(assert_matches_peer(proto, {"x": X}, context=context)).count("webnn") == 2


def test_a_size_crosses_a_fallback_without_its_tensor(context):
    proto = model(
        """g (float[n] x) => (float[k] y, double[m] z) {
        places = NonZero(x)
        count = Size(places)
        steps = Range(zero, count, one)
        y = Cast<to = 1>(steps)
        dims = Shape(x)
        z = ConstantOfShape<value = double[1] {2}>(dims)
    }""",
        zero=0,
        one=1,
    )
    assert_matches_peer(proto, {"x": f32([0, 1, 1])}, {"x": f32([0])}, context=context)


def test_the_branches_of_an_if_run_on_webnn(context):
    session = assert_matches_peer(BRANCHED, *({"flag": np.array(f), "x": X} for f in (True, False)), context=context)
    assert kinds(session) == ["webnn", "fallback", "webnn", "fallback", "webnn", "webnn"]
    assert [p.reasons[0].split()[0] for p in session.partitions if p.reasons] == ["If", "Mod"]


def test_an_if_on_shapes_is_decided_at_import(context):
    proto = model(
        """g (float[n, 3] x) => (float[n, 3] y) {
        width = Shape<start = 1>(x)
        wide = Greater(width, two)
        y = If(wide) <then_branch = a () => (float[n, 3] t) { t = Neg(x) },
                      else_branch = b () => (float[n, 3] t) { t = Mod<fmod = 1>(x, x) }>
    }""",
        two=[2],
    )
    assert_matches_peer(proto, {"x": X[None]}, context=context, fallback=False)


def test_loops_sequences_strings_and_vendor_operators_fall_back(context):
    proto = model(
        """g (float[3] x, int64 trips, string[1] s) => (float[3] y, string[1] t) {
        step = Neg(x)
        looped = Loop(trips, , x)
            <body = b (int64 i, bool go, float[3] v) => (bool go, float[3] w) { w = Add(v, step) }>
        items = SequenceConstruct(looped, step)
        first = SequenceAt(items, zero)
        padded = com.microsoft.ExpandDims(first, axis)
        y = Reshape(padded, flat)
        t = StringConcat(s, s)
    }""",
        zero=0, axis=np.int32(0), flat=[3],
    )  # fmt: skip
    assert_matches_peer(proto, {"x": X, "trips": np.array(4), "s": np.array(["ab"], object)}, context=context)


def test_local_functions_and_unordered_nodes(context):
    proto = model("""g (float[n] x) => (float[n] y) { y = local.Scaled<by = 3.0>(a)  a = Neg(x) }
        <domain: "local", opset_import: ["": 21]> Scaled <by> (v) => (w)
        { k = Constant<value_float: float = @by>()  w = Mul(v, k) }""")
    assert InferenceSession(proto, context, fallback=False).run(None, {"x": X})[0].tolist() == [-3, 6, -9]


@pytest.mark.parametrize("opset", [7, 9, 11, 12])
def test_older_opsets(context, opset):
    attributes = "Slice<starts = [1], ends = [9], axes = [2]>(c)" if opset < 10 else "Identity(c)"
    proto = model(
        f"""g (float[n, 2, 3] x) => (float[n, a, b] y) {{
        a = Softmax(x)  b = Unsqueeze<axes = [0]>(a)  c = ReduceSum<axes = [0], keepdims = 0>(b)
        d = {attributes}  y = Dropout(d)
    }}""",
        opset,
    )
    assert_matches_peer(proto, {"x": np.arange(12, dtype=np.float32).reshape(2, 2, 3)}, context=context, fallback=False)


def test_bool_is_bool_in_arrays_and_uint8_in_tensors(context):
    proto = model("g (bool[n] a) => (bool[n] y, float[n] z) { y = Not(a)  z = Cast<to = 1>(a) }")
    session = assert_matches_peer(proto, {"a": np.array([True, False])}, context=context, fallback=False)
    assert session.run(None, {"a": filled(context, np.uint8([0, 1]))})[0].tolist() == [True, False]


@pytest.mark.parametrize(
    ("proto", "extra"), [(MIXED, {}), (BRANCHED, {"flag": np.array(True)}), (BRANCHED, {"flag": np.array(False)})]
)
def test_every_output_can_be_a_tensor_and_is_the_callers_own(context, proto, extra):
    session, source = InferenceSession(proto, context, preferred_output_location="ml-tensor"), filled(context, X)
    first = session.run(None, {"x": source, **extra})
    context.write_tensor(source, 2 * X)
    second = session.run(None, {"x": source, **extra})
    session.destroy()
    assert {type(tensor) for tensor in first + second} == {webnn.MLTensor}
    assert_same([tensor.numpy() for tensor in first], peer(proto).run(None, {"x": X, **extra}))
    assert_same([tensor.numpy() for tensor in second], peer(proto).run(None, {"x": 2 * X, **extra}))
    assert source.numpy().tolist() == (2 * X).tolist()


def test_results_never_share_memory(context):
    proto = model(
        "g (float[3] x) => (float[3] a, float[3] b, float[3] c, float[3] d) "
        "{ a = Identity(x)  b = Neg(x)  c = Identity(b)  d = Identity(w) }",
        w=X,
    )
    session = InferenceSession(proto, context)
    results = [X, *session.run(None, {"x": X}), *session.run(None, {"x": filled(context, X)})]
    assert not any(np.shares_memory(a, b) for index, a in enumerate(results) for b in results[:index])
    assert all(array.flags.writeable for array in results)


def test_tensors_pass_between_sessions_and_graphs_without_a_copy(context, double, monkeypatch):
    session = InferenceSession(DOUBLE, context, preferred_output_location={"y": "ml-tensor"})
    program, seen = steps_of(session)[0][0].executable.program, []
    dispatch = program.dispatch
    monkeypatch.setattr(program, "dispatch", lambda i, o, plan: (seen.extend([*i, *o]), dispatch(i, o, plan)))
    source, middle = filled(context, X), context.create_tensor([3])
    context.dispatch(double, {"x": source}, {"y": middle})
    (once,) = session.run(None, {"x": middle})
    (twice,) = session.run(None, {"x": once})
    assert seen == [tensor._storage.buffer for tensor in (middle, once, once, twice)]
    assert twice.numpy().tolist() == (8 * X).tolist()


def test_the_callers_tensors_are_written_into(context):
    session, room = InferenceSession(MIXED, context), webnn.MLDynamicDimension("k", 0, 2)
    outputs = {
        "near": context.create_tensor([3], readable=True),
        "places": context.create_tensor([1, room], "int64", readable=True),
    }
    near, places, far = session.run(None, {"x": X}, outputs)
    assert (near, places) == tuple(outputs.values())
    assert (near.numpy().tolist(), places.numpy().tolist(), far.tolist()) == ([1, 0, 3], [[0, 2]], [[-1, -3]])
    with pytest.raises(webnn.ValidationError, match="output 'places' does not fit its tensor"):
        session.run(None, {"x": abs(X)}, outputs)
    with pytest.raises(webnn.ValidationError, match="each needs its own"):
        session.run(None, {"x": near}, outputs)


def test_buffers_between_partitions_are_pooled_by_shape_and_type(context, monkeypatch):
    sessions, source = [InferenceSession(MIXED, context) for _ in range(2)], filled(context, X)
    expected = sessions[0].run(None, {"x": source})
    monkeypatch.setattr(context._pool, "_allocate", None)
    assert_same(sessions[1].run(None, {"x": source}), expected)
    monkeypatch.undo()
    assert context._pool.take((3,), "int32").data_type == "int32"


def test_run_async_captures_its_feeds_and_keeps_its_turn(context, hold):
    session, source, array = InferenceSession(DOUBLE, context), filled(context, X), X.copy()
    release = hold()
    promises = [session.run_async(None, {"x": array}), session.run_async(None, {"x": source})]
    array[:] = 0
    context.write_tensor(source, array)
    session.destroy()
    release()

    async def main():
        return [results[0].tolist() for results in await asyncio.gather(*promises)]

    assert asyncio.run(main()) == [[2, -4, 6]] * 2
    assert isinstance(session.run_async(None, {"x": X}).exception(), webnn.InvalidStateError)


def test_threads_share_a_session(context):
    session = InferenceSession(MIXED, context)

    def work(count):
        x = np.ones(count, np.float32)
        return {session.run(["far"], {"x": feed})[0].sum() for feed in [x, filled(context, x)] * 20}

    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(1, 9))) == [{-count} for count in range(1, 9)]


@pytest.mark.parametrize("end", ["with", "loss", "drop"])
def test_a_session_is_freed(context, end):
    gc.disable()
    try:
        session = InferenceSession(
            model(
                "g (float[999] x) => (float[999] y) { a = Add(x, w)  y = Mod<fmod = 1>(a, x) }",
                w=np.ones(999, np.float32),
            ),
            context,
        )
        (weights,) = steps_of(session)[0][0].executable.graph.constants.values()
        freed = weakref.ref(weights.base)
        del weights
        if end == "drop":
            del session
        else:
            context.destroy() if end == "loss" else session.__exit__()
            with pytest.raises(webnn.InvalidStateError):
                session.run(None, {"x": np.zeros(999)})
        assert freed() is None
    finally:
        gc.enable()


def test_load_puts_a_model_between_the_callers_own_operators(context, b):
    proto = model(
        "g (float[n, 2] x, float[n, 1] shift) => (float[n, 2] y, int64[2] dims, float[n, 2] same) "
        "{ a = Mul(x, w)  y = Add(a, shift)  dims = Shape(x)  same = Identity(x) }",
        w=f32([1, 10]),
    )
    x = b.cast(b.input("pixels", ["rows", 2], "uint8"), "float32")
    outputs = webnn.onnx.load(proto, b, {"x": x})
    graph = b.build({**outputs, "best": b.arg_max(outputs["y"], 1)})
    assert [str(descriptor) for descriptor in graph.inputs.values()] == ["uint8[rows, 2]", "float32[rows, 1]"]
    results = context.compute(graph, {"pixels": [[1, 2], [90, 3]], "shift": [[0], [1]]})
    assert [y.tolist() for y in results.values()] == [[[1, 20], [91, 31]], [2, 2], [[1, 2], [90, 3]], [1, 0]]


def test_a_refused_load_leaves_the_builder_as_it_was(context, b):
    with pytest.raises(webnn.NotSupportedError, match="NonZero 'find'"):
        webnn.onnx.load(MIXED, b)
    with pytest.raises(webnn.ValidationError, match=r"has shape \[2, 2\], but the model's has \['n'\]"):
        webnn.onnx.load(DOUBLE, b, {"x": b.input("square", [2, 2])})
    assert context.compute(b.build(webnn.onnx.load(DOUBLE, b)), {"x": X})["y"].tolist() == [2, -4, 6]


def test_the_backend_interface():
    node = onnx.helper.make_node("Sub", ["a", "b"], ["c"])
    assert webnn.onnx.backend.run_node(node, [X, 2 * X])["c"].tolist() == (-X).tolist()
    assert webnn.onnx.backend.run_model(DOUBLE, X, fallback=False)[0].tolist() == (2 * X).tolist()
    assert [webnn.onnx.backend.supports_device(device) for device in ("CPU", "CUDA")] == [True, False]


@pytest.mark.parametrize(
    ("body", "weights"),
    [
        ('a = Resize<mode = "cubic">(x, , s)  y = Relu(a)', {"s": f32([1, 1, 0.7, 0.7])}),
        ("a, i = MaxPool<kernel_shape = [2, 2], strides = [3, 3], pads = [1, 1, 1, 1], ceil_mode = 1>(x) "
         "y = Add(a, a)", {}),
        ("a = QuantizeLinear<output_dtype = 22>(x, s)  t = Transpose(a)  y = DequantizeLinear(t, s)", {"s": f32(16)}),
        ("a = Cast<to = 16>(x)  b = Cast<to = 1>(a)  r = Neg(b)  c = Cast<to = 16>(r)  d = Concat<axis = 0>(a, c) "
         "y = Cast<to = 1>(d)", {}),
        ("a = Mul(x, s)  i = Cast<to = 6>(a)  y = ReduceL2(i)", {"s": f32(1000)}),
    ],
)  # fmt: skip
def test_values_cross_partitions_whatever_their_type_and_inferred_shape(body, weights):
    proto = model(f"g (float[1, 1, 10, 10] x) => (y) {{ {body} }}", **weights)
    assert_matches_peer(proto, {"x": np.arange(100, dtype=np.float32).reshape(1, 1, 10, 10)})


def test_sizes_may_pass_through_floats(context):
    proto = model(
        """g (float[1, 1, h, w] x) => (y, z) {
        dims = Shape(x)
        lead, image = Split<num_outputs = 2>(dims)
        real = Cast<to = 1>(image)
        scaled = Mul(real, factors)
        whole = Floor(scaled)
        area = Cast<to = 7>(whole)
        sizes = Concat<axis = 0>(lead, area)
        y = Resize<mode = "linear">(x, , , sizes)
        halved = Div(real, two)
        rounded = Ceil(halved)
        ends = Cast<to = 7>(rounded)
        z = Slice(x, starts, ends, axes)
    }""",
        factors=f32([2, 1.5]), two=f32(2), starts=[0, 0], axes=[2, 3],
    )  # fmt: skip
    feeds = ({"x": np.arange(h * w, dtype=np.float32).reshape(1, 1, h, w)} for h, w in [(3, 5), (4, 2)])
    assert_matches_peer(proto, *feeds, context=context, fallback=False)


def test_calls_after_run_async_see_a_shape_that_depends_on_data(context):
    session = InferenceSession(MIXED, context)
    places = context.create_tensor([1, webnn.MLDynamicDimension("k", 0, 8)], "int64", readable=True)
    session.run(["places"], {"x": [1, 1, 1]}, {"places": places})
    session.run_async(["places"], {"x": [0, 0, 0, 0, 1]}, {"places": places})
    assert places.numpy().tolist() == [[4]]


def test_a_sequence_is_captured_too(context, hold):
    session = InferenceSession(model("g (seq(float[n]) x) => (y) { y = SequenceAt(x, k) }", k=0), context)
    items, release = [X.copy()], hold()
    promise = session.run_async(None, {"x": items})
    items[0][:] = 9
    release()
    assert promise.result()[0].tolist() == X.tolist()


@pytest.mark.parametrize("branching", [False, True])
def test_a_run_compiles_nothing_and_skips_the_partitions_that_it_does_not_need(context, monkeypatch, branching):
    body = "s = MatMul(x, x) w = Softmax(s) y = MatMul(w, x) t = Mod<fmod = 1>(w, y) z = MatMul(t, t)"
    if branching:
        inner = "then_branch = p () => (float[2,2] y, float[2,2] w, float[2,2] z) {" + body + "}"
        other = "else_branch = e () => (float[2,2] a, float[2,2] b, float[2,2] d) { a = Neg(x) b = Abs(x) d = Exp(x) }"
        body = f"y1, w1, z1 = If <{inner}, {other}> (c)"
    names = [name + "1" * branching for name in "ywz"]
    source = model(f"m (float[2,2] x, bool c) => ({', '.join(f'float[2,2] {x}' for x in names)}) {{ {body} }}")
    session, feeds = InferenceSession(source, context), {"x": np.float32([[1, 2], [0, -1]]), "c": np.array(True)}
    monkeypatch.setattr(context._backend, "compile", None)
    for wanted in (names[:1], names[1:], names[:1], None):
        assert_same(session.run(wanted, feeds), peer(source).run(wanted, feeds))
    for step, _ in steps_of(session)[1:]:
        monkeypatch.setattr(step, "run", None)
    assert_same(session.run(names[:2], feeds), peer(source).run(names[:2], feeds))


def test_a_trace_notices_that_a_session_wrote_into_a_tensor(context):
    class Shift(webnn.nn.Module):
        def forward(self, x):
            return x + self.offset

    module, x = Shift(), filled(context, X)
    module.offset = context.create_tensor([3], readable=True)
    traced = webnn.function(module)
    assert traced(x).numpy().tolist() == X.tolist()
    InferenceSession(DOUBLE, context).run(None, {"x": X}, {"y": module.offset})
    assert traced(x).numpy().tolist() == (3 * X).tolist()


def test_a_repeated_run_takes_a_shortcut_to_the_same_results(context):
    proto = model(
        """g (float[n] x, bool[n] keep, float[n] unused) => (float[n] y, bool[n] big, float[n] twin, float[n] same,
        int64[1] size) {
        y = Where(keep, x, w)  big = Greater(x, w)  twin = Identity(y)  same = Identity(x)  size = Shape(x)
    }""",
        w=f32(2),
    )
    session, theirs = InferenceSession(proto, context), peer(proto)
    for names in (["big", "y"], ("y",), None, ["y", "twin"], ["same"], ["size"]):
        for x in (X, -X, np.tile(X, 2)[::2], X[:2], X[:0]):
            feeds = {"unused": x, "x": x, "keep": x < 3}
            for results in (session.run(names, feeds), session.run(names, input_feed=feeds)):
                assert_same(results, theirs.run(names and list(names), feeds))
                assert not any(np.shares_memory(a, b) for a, b in itertools.combinations([x, *results], 2))
    assert {key[:-3] for key in session._shortcuts} >= {("big", "y"), ("y",)}

    feeds = {"unused": X, "x": X, "keep": X < 3}
    for _ in range(2):
        assert_same(session.run(["y"], feeds | {"x": X.astype(np.float64)}), [f32([1, -2, 2])])
        with pytest.raises(webnn.ValidationError, match="n is 3"):
            session.run(["y"], feeds | {"unused": X[:2]})
        with pytest.raises(webnn.ValidationError, match="not both"):
            session.run(["y"], feeds, input_feed=feeds)
    session.destroy()
    with pytest.raises(webnn.InvalidStateError, match="destroyed"):
        session.run(["y"], feeds)
