"""`webnn check` and `webnn export`."""

import json
import sys

import numpy as np
import onnx
import pytest
from click.testing import CliRunner
from export_support import build, chrome_with_webnn
from onnx_support import model

from webnn._cli import export, main
from webnn._export import javascript

MODELS = {
    "lookup": "g (int64[batch, 4] ids) => (float[batch, 4, 2] y) { rows = Gather(table, ids)  y = Tanh(rows) }",
    "square": "g (int64[3] x) => (int64[3] y) { [square] y = Mul(x, x) }",
    "select": "g (float[4] x) => (int64[1, n] y) { r = Relu(x)  [pick] y = NonZero(r) }",
    "nameless": "g (float[?, 2] x) => (float[?, 2] y) { y = Relu(x) }",
    "text": "g (string[2] x) => (string[2] y) { y = Identity(x) }",
    "merged": """g (float[n, 2] x, bool[1] flag) => (float[n, 2] y) {
        y = If(flag) <then_branch = t () => (float[n, 2] a) { a = Neg(x) },
                      else_branch = e () => (float[n, 2] b) { b = Abs(x) }> }""",
    "layers": """g (float[n, 64] x) => (float[n, 64] y) {
        a = MatMul(x, w)  b = Relu(a)  c = MatMul(b, w)  [bend] d = Tanh(c)
        e = Add(d, x)  f = Neg(e)  y = MatMul(f, w) }""",
    "quantized": """g (float[1, 8] x) => (float[1, 8] y) <float step = {0.5}, uint8 zero = {0}> {
        [size] a = Abs(x)  q = QuantizeLinear(a, step, zero)  d = DequantizeLinear(q, step, zero)  y = Exp(d) }""",
    "masks": """g (int64[n] a, int64[n] b, int64[n] c) => (float[n, 2] y) {
        p = Gather(table, a)  q = Gather(table, b)  r = Gather(table, c)  y = Sum(p, q, r) }""",
    "count": "g (int64[n] mask) => (int64[1] y) { [total] y = ReduceSum(mask) }",
    "cache": "g (float[past, 2] old, float[1, 2] new) => (float[all, 2] y) { y = Concat<axis=0>(old, new) }",
}


@pytest.fixture(autouse=True)
def models(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    numbers = np.random.default_rng(0)
    weights = {"table": numbers.random((100, 2), np.float32), "w": numbers.standard_normal((64, 64), np.float32) / 8}
    for name, text in MODELS.items():
        onnx.save(model(text, **weights), f"{name}.onnx")


@pytest.fixture(scope="module")
def _browser():
    with chrome_with_webnn():  # The commands start their own.
        pass


needs_browser = pytest.mark.usefixtures("_browser")


def invoke(line, status=0):
    result = CliRunner().invoke(main, line.split(), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return json.loads(result.stdout) if "--json" in line else result.output


def test_check_passes_what_can_be_rewritten():
    output = invoke("check lookup.onnx")
    assert "runs wholly on WebNN, within the spec's required limits" in output
    assert "'batch' = 8" in output
    assert "'ids' is computed as int32" in output
    report = invoke("check lookup.onnx --dim batch=1:64 --json")
    assert (report["runs"], report["assumed_dims"], report["problems"]) == (True, {"batch": 64}, [])


@pytest.mark.parametrize("line", ["check masks.onnx", "export masks.onnx site"])
def test_a_repeated_note_is_said_once(line):
    output = invoke(line)
    assert (output.count("computed as int32"), "The inputs 'a', 'b', 'c' are computed as int32" in output) == (1, True)


def test_what_fits_only_at_bounded_sizes_is_a_warning():
    report = invoke("check count.onnx --json")
    assert (report["problems"], "reduce_sum [total]" in str(report["dynamic_problems"])) == ([], True)
    assert "--dim NAME=MIN:MAX" in invoke("export count.onnx site")
    assert "Warning" not in invoke("export count.onnx site --dim n=1:512")


def test_an_if_on_an_input_is_checked_and_exported_as_its_branches(tmp_path):
    assert "runs wholly" in invoke("check merged.onnx")
    invoke("export merged.onnx site --dim n=1:4")
    assert (tmp_path / "site/model.mjs").read_text().count("function record_") == 2


@pytest.mark.parametrize(("text", "size"), [("4096", 4096), ("4kB", 4000), ("4 KiB", 4096), ("0.008MB", 8000)])
def test_shard_sizes_take_units(text, size, tmp_path):
    result = CliRunner().invoke(main, ["export", "layers.onnx", "site", "--shard-size", text])
    assert (result.exit_code, (tmp_path / "site/weights.bin").stat().st_size) == (0, size)


def test_check_names_a_node_that_falls_back():
    (problem,) = invoke("check select.onnx --json", 1)["problems"]
    assert (problem["node"], problem["kind"]) == ("NonZero 'pick'", "fallback")
    assert problem["reason"] == "WebNN has nothing that computes NonZero"
    assert f"NonZero 'pick'\n  why: {problem['reason']}\n  fix: Compute it" in invoke("check select.onnx", 1)


def test_check_holds_a_model_to_the_limits_given(reference, tmp_path):
    problems = invoke("check square.onnx --json", 1)["problems"]
    assert [x["node"] for x in problems] == ["mul [square]", "input 'x'", "output 'y'"]
    assert all("is int64, but the supported types are" in x["reason"] for x in problems)
    (tmp_path / "limits.json").write_text(json.dumps(reference.op_support_limits()))
    assert "runs wholly" in invoke("check square.onnx --limits limits.json")


def test_a_saved_graph_is_checked_and_exported(reference, tmp_path):
    build(reference, lambda b, x: b.relu(x), x=(["n"],)).save("graph.webnn")
    assert "runs wholly" in invoke("check graph.webnn")
    report = invoke("export graph.webnn site --dim n=5 --json")
    assert report["files"] == {str(x.relative_to(tmp_path)): x.stat().st_size for x in (tmp_path / "site").iterdir()}
    assert "shape: [5]" in (tmp_path / "site/model.mjs").read_text()


def test_an_axis_with_no_name_can_be_fixed(tmp_path):
    invoke("export nameless.onnx site")
    assert 'shape: ["x[0]", 2]' in (tmp_path / "site/model.mjs").read_text()
    assert "names 'x[1]'" in invoke("export nameless.onnx site --dim x[0]=7 --dim x[1]=2", 2)
    invoke("export nameless.onnx site --dim x[0]=7")
    assert "shape: [7, 2]" in (tmp_path / "site/model.mjs").read_text()


def test_check_fails_a_model_whose_inputs_webnn_cannot_hold():
    assert "WebNN has no string type" in invoke("check text.onnx", 1)


def test_export_warns_beyond_the_required_limits_and_refuses_beyond_a_browsers(reference, tmp_path):
    assert "Warning: these go beyond the spec's required limits" in invoke("export square.onnx site")
    (tmp_path / "limits.json").write_text(json.dumps({**reference.op_support_limits(), "mul": {}}))
    assert "mul [square]\n  why: there is no mul operator" in invoke("export square.onnx no --limits limits.json", 1)
    assert "NonZero 'pick'" in invoke("export select.onnx no", 1)
    assert not (tmp_path / "no").exists()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("export lookup.onnx site --input lookup.onnx", "--input is for --verify"),
        ("export lookup.onnx site --shard-size big", "must be a number of bytes, such as 25MB"),
        ("export lookup.onnx site --shard-size 25", "outside the range 1024"),
        ("export lookup.onnx site --runtime .", "is not a copy of onnxruntime-web"),
        ("export lookup.onnx site --verify --timeout nan", "'--timeout': nan is not a number"),
        ("export lookup.onnx site --verify --tolerance nan", "'--tolerance': nan is not a number"),
        ("ship model site --timeout nan", "'--timeout': nan is not a number"),
        ("export lookup.onnx site --dim bach=1", "did you mean 'batch'"),
        ("export square.onnx lookup.onnx", "is a file"),
        ("export square.onnx site --verify", "WEBNN_CHROME is 'absent', which is not a program"),
        ("check absent.onnx", "cannot be read"),
        ("check square.onnx --limits square.onnx", "cannot be read as JSON"),
        ("check square.onnx --limits square.onnx --browser", "not both"),
    ],
)
def test_user_errors(line, message, monkeypatch):
    monkeypatch.setenv("WEBNN_CHROME", "absent")
    assert message in invoke(line, 2)


def test_the_missing_extra_is_named(monkeypatch):
    monkeypatch.setenv("WEBNN_CHROME", sys.executable)
    monkeypatch.setitem(sys.modules, "playwright.sync_api", None)
    assert "the extra `browser`" in invoke("check square.onnx --browser", 2)


@needs_browser
def test_the_browsers_own_limits():
    assert "runs wholly on WebNN, within the limits of the browser" in invoke("check square.onnx --browser")


@needs_browser
@pytest.mark.parametrize("arguments", ["lookup.onnx site --dim batch=2", "cache.onnx site --dim past=0 --browser"])
def test_verify(arguments):
    report = invoke(f"export {arguments} --verify --json")
    assert (report["verified"], [x["output"] for x in report["outputs"]]) == (True, ["y"])
    assert report["outputs"][0]["difference"] < 1e-5


@needs_browser
def test_verify_tries_several_sizes_on_every_back_end():
    report = invoke("export cache.onnx site --fallback --verify --json")
    tried = [(check["backend"], check["dims"]["past"]) for check in report["checks"]]
    assert (report["verified"], tried) == (True, [(x, past) for x in ("webnn", "webgpu", "wasm") for past in (0, 2)])


@needs_browser
def test_verify_takes_inputs_and_runs_the_branch_that_they_choose():
    np.savez("feeds.npz", x=np.float32([[1, 2]] * 7), flag=[True])
    (check,) = invoke("export merged.onnx site --verify --input feeds.npz --json")["checks"]
    assert (check["graph"], check["dims"], check["outputs"][0]["difference"]) == ("then_branch", {"n": 7}, 0)
    np.savez("feeds.npz", x=np.ones((7, 3), np.float32), flag=[False])
    assert "input 'x' has shape [7, 3], but [n, 2] is expected" in invoke(
        "export merged.onnx site --verify --input feeds.npz", 2
    )


@needs_browser
def test_verify_holds_stored_weights_to_the_usual_tolerance_and_says_what_they_cost():
    report = invoke("export layers.onnx site --weights int4 --verify --json")
    assert report["verified"]
    assert report["outputs"][0]["difference"] < 1e-4 < 1e-2 < report["weights_differences"]["y"]


def with_a_fault(monkeypatch, right, wrong):
    """Every export from now on has a wrong call, as if the browser computed one operator wrongly."""
    source = javascript.module_source
    monkeypatch.setattr(javascript, "module_source", lambda *given: source(*given).replace(right, wrong))


@needs_browser
def test_verify_names_the_first_operator_that_differs(monkeypatch):
    with_a_fault(monkeypatch, "builder.tanh(", "builder.sin(")
    output = invoke("export layers.onnx site --verify", 1)
    assert output.count("On webnn the results first differ at tanh [bend], which gives float32[n, 64].") == 1


@needs_browser
def test_verify_tells_rounding_from_a_fault(monkeypatch):
    np.save("x.npy", np.float32([[0.5, 0.2, 0.9, 1.2, 2.1, 3.3, 0.7, 1.9]]) / 2)  # The first is a tie.
    line = "export quantized.onnx site --verify --input x.npy"
    with_a_fault(monkeypatch, "builder.abs(", "((x) => builder.linear(x, {beta: 1e-6}))(")
    output = invoke(line)
    assert ("the difference is rounding" in output, "matches" in output) == (True, True)
    with_a_fault(monkeypatch, "beta: 1e-6", "beta: 0.25")  # Now most values are one step too high.
    output = invoke(line, 1)
    assert ("rounding" in output, "first differ at abs [size]" in output) == (False, True)


@needs_browser
def test_verify_has_a_timeout(monkeypatch):
    with_a_fault(monkeypatch, "function record(builder, weight) {", "function record(builder, weight) { for (;;);")
    assert "there was no result after 2 seconds" in invoke(
        "export lookup.onnx site --dim batch=1 --verify --timeout 2", 1
    )


@needs_browser
@pytest.mark.parametrize(("method", "message"), [("sin", "DIFFERS"), ("no", "not a function")])
def test_verify_catches_a_wrong_export(monkeypatch, method, message):
    def write_wrongly(parts, directory, *options, write=export.write_export):
        files, module = write(parts, directory, *options), directory / "model.mjs"
        module.write_text(module.read_text().replace("builder.tanh(", f"builder.{method}("))
        return files

    monkeypatch.setattr(export, "write_export", write_wrongly)
    assert message in invoke("export lookup.onnx site --dim batch=2 --verify", 1)
