"""`from_torch`, against PyTorch itself. A conversion takes a second, so each test makes the most of one."""

import collections
import logging
import math
import pickle
import re
from pathlib import Path

import numpy as np
import pytest
from support import python, unavailable
from torch_support import Apply, assert_agree, normal, torch

import webnn
from webnn._graph.sizes import Dimension
from webnn._passes.pipeline import optimize
from webnn._runtime.context import backend_of
from webnn._runtime.graph import executable_of
from webnn._torch.conversion import graph_from_torch
from webnn._torch.formulas import Formulas

Dim, F, nn = torch.export.Dim, torch.nn.functional, torch.nn
Pair = collections.namedtuple("Pair", "sum flags")


class Nested(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(4, 4), nn.Linear(4, 4)
        self.second.weight = self.first.weight

    def forward(self, x, extra, unused, scale=2, *, bias=None):
        y = self.second(self.first(x)) * scale
        return {"y": y, "pair": Pair(x + extra["same"], extra["flags"] & (x > 0)), "rest": [None, "text", 3, x]}


def arguments(rows):
    return normal(rows, 4), {"same": normal(rows, 4) + 1, "flags": normal(4) > 0}, normal(2)


@pytest.fixture(scope="module")
def nested():
    """The module is in training mode, which makes no difference to it, and is given one tensor twice."""
    module, (x, extra, unused), batch = Nested(), arguments(1), {0: Dim("batch", min=1, max=9)}
    shapes = batch, {"same": batch, "flags": None}, None, None
    return module, webnn.from_torch(module, (x, {**extra, "same": x}, unused), {"scale": 3}, dynamic_shapes=shapes)


def tensors(result):
    return result["y"], *result["pair"], result["rest"][3]


def test_arguments_and_results_keep_their_names_and_nesting(nested):
    (module, f), (x, extra, unused) = nested, arguments(5)
    assert isinstance(f, webnn.ConcreteFunction)
    assert list(f.graph.inputs) == ["x", "extra.same", "extra.flags"]
    assert list(f.graph.outputs) == ["y", "pair.sum", "pair.flags", "rest.3"]
    for given in (x, x.numpy(), x.double().numpy(), webnn.tensor(x)):
        result = f(unused=unused, extra=extra, x=given, bias=None)
        assert (type(result["pair"]), result["rest"][:3]) == (Pair, [None, "text", 3])
        assert_agree(tensors(result), tensors(module(x, extra, unused, 3)))
    with pytest.raises(webnn.ValidationError, match="scale is 2, and was 3"):
        f(x, extra, unused, 2)
    with pytest.raises(webnn.ValidationError, match="batch must be from 1 to 9"):
        f(*arguments(10))


def test_weights_are_copied_and_tied_ones_only_once(nested):
    module, f = nested
    matrices = [x for x in executable_of("", f.graph).graph.constants.values() if x.shape == (4, 4)]
    assert len(matrices) == 1
    assert not np.shares_memory(matrices[0], module.first.weight.detach().numpy())
    np.testing.assert_array_equal(matrices[0], module.first.weight.detach())


def test_it_composes_with_functions_and_modules(nested):
    (module, f), (x, extra, unused) = nested, arguments(5)
    expected = module(module(x, extra, unused, 3)["y"], extra, unused, 3)["y"].relu()

    class Twice(webnn.nn.Module):
        def forward(self, x, extra):
            return f(f(x, extra, unused)["y"], extra, unused)["y"].relu()

    twice = webnn.function(Twice())
    assert_agree(twice(x, extra), expected)
    with webnn.run_eagerly():
        assert_agree(twice(x, extra), expected)
    rows = webnn.MLOperandDescriptor(["rows", 4])
    dynamic = twice.concrete(rows, {**extra, "same": rows})
    assert_agree(dynamic(x, extra), expected)
    for function, complaint in [(twice, "batch must be from 1 to 9"), (dynamic, "with batch at most 9")]:
        with pytest.raises(webnn.ValidationError, match=complaint):
            function(*arguments(10)[:2])
    with pytest.raises(webnn.ValidationError, match=r"x has shape \[\w+, \w+\], but \[batch, 4\] is expected"):
        twice.concrete(webnn.MLOperandDescriptor(["rows", 5]), {**extra, "same": rows})


def test_it_is_saved_exported_and_pickled(nested, reference, tmp_path):
    (module, f), (x, extra, unused) = nested, arguments(2)
    expected = tensors(module(x, extra, unused, 3))
    f.graph.save(tmp_path / "graph.safetensors")
    feeds = {"x": x, "extra.same": extra["same"], "extra.flags": extra["flags"]}
    results = reference.compute(webnn.load(tmp_path / "graph.safetensors", reference), feeds)
    assert_agree(list(results.values()), expected)
    assert_agree(tensors(pickle.loads(pickle.dumps(f))(x, extra, unused)), expected)
    webnn.export_js(f, tmp_path / "site")
    assert "extra.same" in (tmp_path / "site/model.mjs").read_text(encoding="utf-8")


class Sized(nn.Module):
    def forward(self, x, longer, pairs, auto, *, fixed):
        odd = auto + 1 if auto.shape[0] % 2 else auto - 1
        return longer[1:] + x, pairs.view(-1, 2).sum(1), odd + fixed


def test_dimensions_keep_their_names_bounds_and_guards(reference):
    n, half = Dim("n", min=2, max=20), Dim("half", min=1, max=8)
    shapes = {"x": [n], "longer": [n + 1], "pairs": [2 * half], "auto": [Dim.DYNAMIC], "fixed": None}
    examples = np.zeros(3), normal(4), normal(6), normal(5)
    f = webnn.from_torch(Sized(), examples, {"fixed": normal(1)}, dynamic_shapes=shapes, context=reference)
    sizes = {name: x.shape[0] for name, x in f.graph.inputs.items()}
    assert (sizes["x"], sizes["longer"]) == (webnn.MLDynamicDimension("n", 2, 20), sizes["x"] + 1)
    assert (sizes["pairs"], sizes["auto"].name) == (webnn.MLDynamicDimension("2*half", 2, 16), "auto_0")
    assert f.graph.devices == [reference.device]

    def call(function, *lengths):
        return function(*map(normal, lengths), fixed=normal(1))

    assert_agree(call(f, 7, 8, 2, 9), call(Sized(), 7, 8, 2, 9))
    for lengths, complaint in [
        ((7, 9, 2, 9), r"n \+ 1 is 8"),
        ((7, 8, 5, 9), r"'2\*half' = 5"),
        ((7, 8, 2, 4), r"traced only for shapes with \(auto_0 % 2\) != 0"),
    ]:
        with pytest.raises(webnn.ValidationError, match=complaint):
            call(f, *lengths)


@pytest.mark.parametrize(
    "guard",
    [
        "a % 3 != 0",
        "not (a < b or a == 4) and max(1, a // 2) >= b - 1",
        "math.trunc(1.5*float(a)) > math.ceil(b / 2) or a**2 == b",
        "min(a, 5) == -a + 8 and True",
    ],
)
def test_guards_mean_what_they_do_in_python(guard):
    conditions = Formulas(lambda node: Dimension(node.id)).conditions(guard)
    for sizes in ({"a": a, "b": b} for a in range(1, 10) for b in range(1, 10)):
        holds = all(x if isinstance(x, bool) else x.holds(sizes) for x in conditions)
        assert holds == eval(guard, {"math": math}, sizes), sizes


def test_a_branch_on_a_size_of_1_is_guarded():
    f = webnn.from_torch(Apply(lambda x: -x if x.shape[0] == 1 else x), (normal(2),), dynamic_shapes=[["batch"]])
    with pytest.raises(webnn.ValidationError, match="traced only for shapes with batch != 1"):
        f(normal(1))


def test_a_program_runs_at_size_1_and_keeps_its_argument_names():
    module = nn.Linear(4, 2)
    program = torch.export.export(module, (normal(3, 4),), dynamic_shapes=[{0: Dim("rows", min=1, max=5)}])
    f = webnn.from_torch(program)
    assert f.graph.inputs["input"].shape == (webnn.MLDynamicDimension("rows", 1, 5), 4)
    assert_agree(f(input=normal(1, 4)), module(normal(1, 4)))
    with pytest.raises(webnn.ValidationError, match="pass it alone"):
        webnn.from_torch(program, (normal(3, 4),))


def idioms(x):
    """What the exporter writes with sequences, or gets wrong."""
    heads, written = x.unflatten(2, (4, 2)).transpose(1, 2), x.clone()
    written[:, :, 1:3] = 0
    hides_whole_rows = (x[..., :1] > 0) & (x[..., 1:2] > -1).mT
    return (
        *x.chunk(2, -1),
        *x.split(3, -1),
        *x.split([1, 7], -1),
        written,
        (x > 0) + (x > -1),
        torch.cat([torch.tensor([]), x, x[:, :0], x], 1),
        F.scaled_dot_product_attention(x, x, x, attn_mask=hides_whole_rows, scale=-0.3),
        F.scaled_dot_product_attention(heads, heads, heads, attn_mask=hides_whole_rows[:, None].float().log()),
        F.scaled_dot_product_attention(heads, heads[:, :2], heads[:, 2:], is_causal=True, enable_gqa=True),
    )


def test_idioms():
    f = webnn.from_torch(Apply(idioms), (normal(2, 5, 8),), dynamic_shapes=[{0: "batch", 1: "length"}])
    for shape in [(3, 7, 8), (1, 1, 8)]:
        assert_agree(f(normal(*shape)), idioms(normal(*shape)))


def test_a_transformer_is_fused_and_returns_its_model_output(cpu):
    try:
        from transformers import BertConfig, BertModel
    except ImportError:
        unavailable("transformers is not installed")
    sizes = {"vocab_size": 20, "hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
    model = BertModel(BertConfig(num_hidden_layers=1, **sizes), add_pooling_layer=False).eval()

    def feeds(batch, length):
        ids = torch.arange(batch * length).view(batch, length)
        return {"attention_mask": (ids % 4 != 3).long(), "input_ids": ids}

    axes = {0: Dim("batch", min=1, max=4), 1: Dim("length", min=1, max=64)}
    f = webnn.from_torch(model, (), feeds(2, 3), dynamic_shapes=dict.fromkeys(feeds(1, 1), axes), context=cpu)
    for given in (feeds(3, 6), feeds(1, 1)):
        result, expected = f(given["input_ids"], given["attention_mask"]), model(**given)
        assert (type(result), list(result), result.pooler_output) == (type(expected), ["last_hidden_state"], None)
        assert_agree(result.last_hidden_state, expected.last_hidden_state)
    fused = optimize(executable_of("", f.graph).graph, backend_of(cpu).target)
    assert {"attention", "layer_normalization", "gelu"} <= {node.op for node in fused.nodes}


def test_a_graph_can_be_had_without_a_device():
    graph = graph_from_torch(Apply(lambda x: (x + 1, x.half())), (normal(2),), output_names=["more", "half"])
    assert list(graph.inputs) == ["x"]
    assert {name: x.data_type for name, x in graph.outputs.items()} == {"more": "float32", "half": "float16"}


class NonZero(nn.Module):
    def forward(self, x):
        return x.nonzero()


class Eigenvalues(nn.Module):
    def forward(self, x):
        return torch.linalg.eigvalsh(x)


@pytest.mark.parametrize(("kind", "op"), [(NonZero, "nonzero"), (Eigenvalues, "_linalg_eigh")])
def test_an_operator_that_cannot_be_expressed_is_located(kind, op, capfd, caplog):
    """The importer lacks the first, and the exporter the second."""
    with pytest.raises(webnn.NotSupportedError) as raised:
        webnn.from_torch(Apply(layer := nn.Sequential(kind()), layer), (normal(2, 2),))
    _, operator, source = str(raised.value).splitlines()
    assert operator.startswith(f"  aten.{op}.default in the module 'function.0': ")
    assert source.startswith(f"    at {__file__}:{kind.forward.__code__.co_firstlineno + 1}: return ")
    logged = [record for record in caplog.records if record.levelno > logging.DEBUG]
    assert (*capfd.readouterr(), logged, logging.root.manager.disable) == ("", "", [], 0)


class Cache:
    pass


class Mistranslated(nn.Module):
    def forward(self, x):
        dropped = F.scaled_dot_product_attention(x, x, x, dropout_p=0.5)
        pooled = F.avg_pool2d(x, 2, divisor_override=3)
        return dropped, pooled, x.mT.as_strided([2], [1])


@pytest.mark.parametrize(
    ("module", "complaint"),
    [
        (Mistranslated(), r"(?s)random numbers.*call eval\(\).*ignores its divisor_override=3.*lies in memory"),
        (nn.BatchNorm2d(2), r"writes to running_mean, .*call eval\(\)"),
        (Apply(lambda x: x.double().sin().float()), r"no double type; convert the module .* float\(\)"),
        (Apply(lambda x: (x + 1, Cache())), r"has a .*Cache in its output, .* pass use_cache=False"),
        (Apply(lambda x: x if x.sum() > 0 else -x), r"depends on a tensor's values\n    at .*test_torch.py"),
    ],
)
def test_what_would_change_its_meaning_is_refused(module, complaint, capfd):
    with pytest.raises(webnn.NotSupportedError, match=complaint):
        webnn.from_torch(module, (normal(2, 2, 2, 2),))
    assert capfd.readouterr() == ("", "")


def test_wrong_arguments():
    module, x = nn.Linear(2, 2), normal(2, 2)
    for call, complaint in [
        (lambda: webnn.from_torch(torch.relu, (x,)), "must be a torch.nn.Module or an ExportedProgram"),
        (lambda: webnn.from_torch(module, x), r"args must be a tuple of example arguments, such as \(x,\)"),
        (lambda: webnn.from_torch(module, (x, x)), "do not fit Linear.forward"),
        (lambda: webnn.from_torch(module, (x,), context="cpu"), "context must be an MLContext"),
        (lambda: webnn.from_torch(module, (x,), dynamic_shapes=[{1: Dim("width")}]), r"violated \(width\)"),
        (lambda: webnn.from_torch(Apply(lambda x: None), (x,)), "returns no tensor"),
    ]:
        with pytest.raises(webnn.ValidationError, match=complaint):
            call()
    with pytest.raises(webnn.NotSupportedError, match=r"input is torch.bfloat16, which WebNN lacks; convert"):
        webnn.from_torch(module.bfloat16(), (x.bfloat16(),))


def test_torch_is_imported_only_when_it_is_used():
    script = """
        import sys, webnn, webnn._cli.models, webnn._cli.export
        [getattr(webnn, name) for name in webnn.__all__]
        assert not {"torch", "onnxscript"} & sys.modules.keys()
        sys.modules["torch"] = None
        for call in (lambda: webnn.from_torch(None, ()), lambda: webnn.export_js("model.pt2", "unused")):
            try:
                call()
            except webnn.NotSupportedError as error:
                print(error)
    """
    assert python(script).count("from the extra `torch`") == 2


def test_the_code_in_the_docs_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = (Path(__file__).parent.parent / "docs/pytorch.md").read_text(encoding="utf-8")
    exec("\n".join(re.findall(r"```python\n(.*?)```", text, re.DOTALL)), {})
    assert (tmp_path / "site/model.mjs").exists()
