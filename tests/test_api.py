"""The public surface: its names, its agreement with the spec's IDL and its behaviour in the small."""

import inspect
import json
import os
import re
import threading
import typing
from pathlib import Path

import pytest
import wpt
from sampling import SPEC_OPERATORS
from support import python

import webnn

SOURCE = Path(webnn.__file__).parent
# The names that are both methods and functions of `ops`, beside the spec's operators.
SHARED = """all amax amin any argmax argmin chunk cumsum flatten flip log_softmax masked_fill mean permute prod
    repeat_interleave rsqrt square squeeze std sum topk tril triu unbind unsqueeze var"""
FUNCTIONS = f"""{SHARED} arange cat dropout einsum full full_like interpolate layer_norm ones ones_like rms_norm
    scaled_dot_product_attention silu stack tensor zeros zeros_like
    Tensor bool float float16 float32 half int8 int32 int64 long uint8 uint32 uint64"""
NOTATION = f"""{" ".join({*SPEC_OPERATORS} - {"concat"})} {SHARED} T astype bool clone contiguous cpu detach
    device dim dtype expand_as float half int item long ndim numel repeat size t to tolist type_as view"""

MEMBERS = {
    "MLContext": "accelerated compute compute_async compute_policy create_constant_tensor create_constant_tensor_async "
    "create_tensor create_tensor_async destroy device dispatch lost op_support_limits read_tensor read_tensor_async "
    "write_tensor save_graph load_graph list_graphs delete_graph",
    "MLGraph": "compute_shapes destroy devices inputs outputs save",
    "MLTensor": f"constant data_type destroy destroyed device numpy readable shape writable {NOTATION}",
    "MLOperand": f"data_type numpy shape {NOTATION}",
    "Function": "concrete trace_count",
    "ConcreteFunction": "graph",
    "Scope": "detach",
    "MLOperandDescriptor": "data_type shape",
    "MLDynamicDimension": "max_size min_size name",
    "MLGraphBuilder": " ".join([*SPEC_OPERATORS, "build", "build_async", "constant", "input", "range", "shape"]),
}

# Where our limits differ from the spec's tables. docs/spec.md gives the reasons.
FOUR_BIT = {"quantizeLinear": ["zeroPoint", "output"], "dequantizeLinear": ["input", "zeroPoint"]}
FLOATS_ONLY = {("isNaN", "a"), ("isInfinite", "a")}
SCALAR_ALLOWED = {("gather", "output")}


def public(thing):
    return {name for name in dir(thing) if not name.startswith("_")}


def test_public_names():
    assert public(webnn) == {*webnn.__all__, "nn", "onnx", "ops"}
    assert public(webnn.nn) == set(webnn.nn.__all__)
    assert public(webnn.ops) == {*SPEC_OPERATORS, *FUNCTIONS.split()}
    assert sorted(webnn.ops.__all__) == SPEC_OPERATORS
    assert public(webnn.onnx) == set(webnn.onnx.__all__)
    assert all(getattr(webnn, name).__name__ == name for name in webnn.__all__)
    assert {name: public(getattr(webnn, name)) for name in MEMBERS} == {k: set(v.split()) for k, v in MEMBERS.items()}


def test_type_checkers_see_the_names_that_load():
    typed = re.findall(r"(?m)^    from \.(\S+) import (\w+) as \2$", (SOURCE / "__init__.py").read_text())
    assert set(typed) == {(module, name) for module, names in webnn._MODULES.items() for name in names}


def test_every_public_member_has_a_docstring():
    members = [
        (name, member) for name, listed in MEMBERS.items() if "Descriptor" not in name for member in listed.split()
    ]
    assert [pair for pair in members if not getattr(getattr(webnn, pair[0]), pair[1]).__doc__] == []


@pytest.fixture(scope="module")
def idl():
    wpt.require("wpt")
    path = wpt.DATA / "wpt/operators.json"
    data = json.loads(path.read_text())
    assert sorted(map(wpt.snake_case, data["operators"])) == SPEC_OPERATORS
    return data


def test_signatures_are_the_idls(idl):
    def choices(annotation):
        if typing.get_origin(annotation) is typing.Literal:
            return list(typing.get_args(annotation))
        return [choice for part in typing.get_args(annotation) for choice in choices(part)]

    for name, op in idl["operators"].items():
        method = getattr(webnn.MLGraphBuilder, wpt.snake_case(name))
        _, *parameters = inspect.signature(method).parameters.values()
        hints = typing.get_type_hints(method)
        assert [p.name for p in parameters if p.kind is not p.KEYWORD_ONLY] == [
            wpt.snake_case(a["name"]) for a in op["arguments"]
        ]
        defaults = {wpt.snake_case(option["name"]): option.get("default") for option in op["options"]}
        assert {p.name: p.default for p in parameters if p.kind is p.KEYWORD_ONLY} == {**defaults, "label": ""}
        assert hints["return"] == (webnn.MLOperand if op["returns"] == "MLOperand" else list[webnn.MLOperand])
        for option in op["options"]:
            enum = option["type"].removeprefix("sequence<").removesuffix(">")
            if enum in idl["enums"] and enum != "MLOperandDataType":
                assert choices(hints[wpt.snake_case(option["name"])]) == idl["enums"][enum]


def test_support_limits_are_the_specs(idl, context):
    limits = json.loads(json.dumps(context.op_support_limits()))
    assert limits.keys() == {
        *idl["operators"],
        "preferredInputLayout",
        "maxTensorByteLength",
        "input",
        "constant",
        "output",
    }
    for name, op in idl["operators"].items():

        def allowed(operand, key, operands=op["operands"]):
            item = operands[operand][key]
            return allowed(item["sameAs"], key) if "sameAs" in item else item

        assert limits[name].keys() == op["operands"].keys()
        for operand, ours in limits[name].items():
            types = {*allowed(operand, "allowedDataTypes"), *(["int4", "uint4"] * (operand in FOUR_BIT.get(name, [])))}
            ranks = allowed(operand, "allowedRanks")
            assert set(ours["dataTypes"]) == ({"float32", "float16"} if (name, operand) in FLOATS_ONLY else types)
            least = 0 if (name, operand) in SCALAR_ALLOWED else ranks["min"]
            assert ours["rankRange"] == {"min": least, "max": ranks["max"] or 8}, (name, operand)


def test_engines_load_on_first_use_and_without_telemetry():
    script = """
        import os, sys, webnn
        heavy = {"onnx", "onnxruntime", "ml_dtypes", "asyncio", "tempfile", "xxhash"}
        loaded = lambda: sorted(heavy & sys.modules.keys())
        b = webnn.MLGraphBuilder(webnn.create_context(device="reference"))
        b.build({"y": b.relu(b.input("x", [1]))})
        print(loaded())
        @sys.addaudithook
        def watch(event, args):
            if event == "import" and args[0] == "onnxruntime":
                print(os.environ["ORT_DISABLE_TELEMETRY"])
        webnn.create_context()
    """
    env = {name: value for name, value in os.environ.items() if name != "ORT_DISABLE_TELEMETRY"}
    assert python(script, env=env).split() == ["[]", "1"]


def test_type_checkers_see_the_operators(tmp_path):
    from mypy import api

    program = tmp_path / "program.py"
    program.write_text(
        "import webnn\n"
        "b = webnn.MLGraphBuilder(webnn.create_context())\n"
        "x = b.input('x', [1, 'n'])\n"
        "parts: list[webnn.MLOperand] = b.split(b.conv2d(x, x, strides=[2, 2], label='stem'), 2)\n"
        "b.conv2d(x, x, input_layout='chwn')\n"
        "b.relu(x, alpha=1)\n"
        "y: webnn.MLOperand = (x.conv2d(x, strides=[2, 2]) + webnn.ops.pad(x, [1], [1], mode='edge')).relu()\n"
        "x.rleu()\n"
        "webnn.ops.pad(x, [1], [1], mode='wrap')\n"
        "z: webnn.MLOperand = x.softmax(dim=-1).sum(axis=-1, keepdims=True).view(-1, x.size(0)).max(dim=0).values\n"
        "z = webnn.ops.interpolate(webnn.ops.cat([z.max(), z[x] % 2], dim=-1), scale_factor=2).float().topk(2)[1]\n"
        "x.sum(keep=True)\n"
        "webnn.ops.mean(x, dim='rows')\n"
        "x.max(dim=1).relu()\n"
        "webnn.nn.Conv1d(1, 1, 3, padding='full')\n"
    )
    report, _, _ = api.run(["--strict", "--cache-dir", str(tmp_path), str(program)])
    lines = [int(line.split(":")[1]) for line in report.splitlines() if ": error:" in line]
    assert lines == [5, 6, 8, 9, 12, 13, 14, 15], report


def test_names_may_hold_any_character(context, b):
    names = ["a\0b", "a\0c", "\udc80", " ", "v0", "日本語"]
    graph = b.build({name: b.neg(b.input(name, [])) for name in names})
    results = context.compute(graph, {name: index for index, name in enumerate(names)})
    assert {name: -value for name, value in results.items()} == {name: index for index, name in enumerate(names)}


def test_a_graph_describes_itself(context, b):
    second, _, first = b.input("second", ["n", 2]), b.input("unused", [1]), b.input("first", [2], "float16")
    y = b.add(second, b.cast(first, "float32"), label="sum")
    graph = b.build({"z": b.mul(y, b.constant(0.5)), "y": y})
    assert graph.inputs == {
        "second": webnn.MLOperandDescriptor(["n", 2]),
        "first": webnn.MLOperandDescriptor([2], "float16"),
    }
    assert (list(graph.inputs), list(graph.outputs), graph.devices) == (
        ["second", "first"],
        ["z", "y"],
        [context.device],
    )
    assert str(graph).splitlines() == [
        "%0: float32[n, 2] = input('second')",
        "%1: float16[2] = input('first')",
        "%2: float32[] = constant(0.5)",
        "%3: float32[2] = cast(input=%1, data_type='float32')",
        "%4: float32[n, 2] = add(a=%0, b=%3)  # sum",
        "%5: float32[n, 2] = mul(a=%4, b=%2)",
        "output('z', %5)",
        "output('y', %4)",
    ]


def test_results_take_a_name_or_a_position(context, double):
    with context.compute(double, {"x": [1, 2, 3]}) as results:
        assert results["y"] is results[0] is results[-1]
        assert (list(results), "y" in results, 0 in results, results.get("z")) == (["y"], True, False, None)
        with pytest.raises(KeyError, match="the outputs are 'y'"):
            results["z"]
        with pytest.raises(IndexError, match="no output 1"):
            results[1]


@pytest.mark.parametrize(
    ("options", "policy"),
    [
        ({}, "default"),
        ({"power_preference": "low-power"}, "low-power"),
        ({"accelerated": False}, "fallback"),
        ({"compute_policy": "high-performance", "threads": 1}, "high-performance"),
    ],
)
def test_policies(options, policy):
    with webnn.create_context(**options) as context:
        b = webnn.MLGraphBuilder(context)
        assert context.compute(b.build({"y": b.neg(b.input("x", []))}), {"x": 2})["y"] == -2
        assert (context.compute_policy, context.device.name, context.accelerated) == (policy, "cpu", False)


def test_the_environment_sets_the_default_device(monkeypatch):
    monkeypatch.setenv("WEBNN_DEVICE", "reference")
    assert [webnn.create_context(device=device).device.name for device in (None, "cpu")] == ["reference", "cpu"]


def test_the_default_context(reference):
    shared, seen = webnn.default_context(), []
    with webnn.use(reference):
        thread = threading.Thread(target=lambda: seen.append(webnn.default_context()))
        thread.start()
        thread.join()
        assert (webnn.default_context(), seen) == (reference, [shared])
    assert webnn.default_context() is shared
    shared.destroy()
    assert not webnn.default_context().lost.done()
