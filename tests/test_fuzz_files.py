"""Mutated saved graphs and ONNX models, and small files that ask for much: a clear error or a right result."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import mutation
import onnx
import pytest
from budget import examples, seeds
from hypothesis import given
from onnx import helper
from onnx_support import model
from support import linux_only

import webnn

pytestmark = linux_only


@pytest.fixture
def capped():
    """Calls a function in another process. If that crashes or runs out of time, the pool raises."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), mutation.cap) as pool:
        yield lambda *call: pool.submit(mutation.capped, *call).result()


@pytest.mark.parametrize("mutated", [mutation.saved_graph, mutation.onnx_model])
def test_mutations(capped, tmp_path, mutated):
    outcomes = set()

    @examples(200)
    @given(seeds)
    def check(seed):
        outcomes.add(capped(mutated, seed, tmp_path).partition(":")[0])

    check()
    assert {"close", "ValidationError"} <= outcomes


def doubling_functions(levels):
    functions = "".join(
        f'<domain: "local", opset_import: ["": 21, "local": 1]> F{n} (x) => (y) '
        + (f"{{ t = local.F{n - 1}(x) y = local.F{n - 1}(t) }}" if n else "{ y = Neg(x) }")
        for n in range(levels + 1)
    )
    return model(f"g (float[1] x) => (float[1] y) {{ y = local.F{levels}(x) }} {functions}")


def nested_branches(levels):
    proto = model("g (bool c, float[1] x) => (float[1] y) { y = Neg(x) }")
    graph = proto.graph
    for level in range(levels):
        node = graph.node[0]
        node.CopyFrom(helper.make_node("If", ["c"], node.output))
        for name in ("else_branch", "then_branch"):
            graph = node.attribute.add(name=name, type=onnx.AttributeProto.GRAPH).g
            graph.node.add(op_type="Neg", input=["x"], output=[graph.output.add(name=f"{name}{level}").name])
    return proto


def repeated(first, step, count):
    """`step` makes each `v` from the last."""
    steps = " ".join(f"v{n + 1} = " + step.replace("@", f"v{n}") for n in range(count))
    return model(f"g (float[a, b, c, d, e, f] x) => (int64[n] v{count}) {{ {first} {steps} }}")


def sparse():
    proto = model("g (float[1] x) => (float[n, m] y) { y = Add(x, w) }")
    empty = helper.make_tensor("i", onnx.TensorProto.INT64, [0], [])
    values = helper.make_tensor("w", onnx.TensorProto.FLOAT, [0], [])
    proto.graph.sparse_initializer.append(helper.make_sparse_tensor(values, empty, [2**20, 2**20]))
    return proto


def test_models_that_ask_for_too_much(capped):
    recursive = doubling_functions(1)
    recursive.functions[1].node[0].op_type = "F1"
    for proto, message in [
        (doubling_functions(20), "over 1000000 nodes"),
        (recursive, "over 30 deep"),
        (nested_branches(31), "over 30 deep"),
        (repeated("s = Shape(x) v0 = ReduceSum(s)", "Mul(@, @)", 40), "over 65536 terms"),
        (repeated("v0 = Shape<end = 1>(x)", "Mul(@, @)", 40), "over 32 factors"),
        (repeated("v0 = Constant<value_ints = [1]>()", "Concat<axis = 0>(@, @)", 40), "out of memory"),
        (sparse(), "out of memory"),
    ]:
        assert message in capped(mutation.opened, proto.SerializeToString())


def test_the_limits_on_nesting_can_be_reached(cpu):
    assert webnn.onnx.InferenceSession(nested_branches(30), cpu).run(None, {"c": True, "x": [2]})[0] == -2
    assert webnn.onnx.InferenceSession(doubling_functions(6), cpu).run(None, {"x": [2]})[0] == 2
    with pytest.raises(webnn.NotSupportedError, match="over 30 deep"):
        webnn.onnx.InferenceSession(nested_branches(2000), cpu)


def test_saved_graphs_that_ask_for_too_much(capped, tmp_path):
    def document(factors, size, nodes=()):
        names = [{"name": name, "min_size": 1, "max_size": 9} for name in "abc"]
        inputs = [{"name": "x", "shape": [{"terms": [[1, at]]} for at in range(3)], "data_type": "float32"}]
        last = {"op": "triangular", "operands": {"input": 0}, "options": {"diagonal": size}}
        outputs = [{"name": "y", "value": 1}]
        return {
            "factors": names + factors,
            "inputs": inputs,
            "constants": [],
            "nodes": [last, *nodes],
            "outputs": outputs,
        }

    def squared(at):
        return {"function": "max", "arguments": [{"terms": [[1, at, at]]}, {"terms": [[1, 0]]}]}

    total = {"function": "//", "arguments": [{"terms": [[1, 0], [1, 1], [1, 2]]}, 1]}
    for changed, message in [
        (document([], 0, [{}] * 1_000_000), "the limit is 1000000"),
        (document([total], {"terms": [[1, *[3] * 300]]}), "over 65536 terms"),
        (document([], {"terms": [[1, *[0] * 300]]}), "over 32 factors"),
        (document([squared(at) for at in range(2, 300)], {"terms": [[1, 300]]}), "overflows 64 bits"),
    ]:
        assert message in capped(mutation.forged, changed, tmp_path)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (b"Max", b"Ma\xff", "is not UTF-8"),
        (b"size", b"si\xffe", "is not UTF-8"),
        (b"\x0a\x01w", b"\x0a\x80\x00", "has an input with no name"),
    ],
)
def test_what_protobuf_lets_through(old, new, message):
    data = model("g (float[size] x) => (float[size] y) { y = Max(x, w) }", w=[1.0]).SerializeToString()
    with pytest.raises(webnn.ValidationError, match=message):
        webnn.onnx.InferenceSession(data.replace(old, new, 1))


def test_a_header_that_claims_too_much(double, tmp_path):
    double.save(path := tmp_path / "graph")  # It has no weights, so all that follows the length is JSON.
    path.write_bytes((2**31).to_bytes(8, "little") + path.read_bytes()[8:])
    with pytest.raises(webnn.ValidationError, match="over the limit"):
        webnn.load(path)


def test_numbers_that_onnx_cannot_take():
    with pytest.raises(webnn.ValidationError, match="imports version -"):
        webnn.onnx.InferenceSession(model("g (float[1] x) => (float[1] y) { y = Neg(x) }", -(2**40)))
    with pytest.raises(webnn.NotSupportedError, match="neither WebNN nor the fallback"):
        webnn.onnx.InferenceSession(model("g (float[1] x) => (float[1] y) { y = Cast<to = -2147483648>(x) }"))
