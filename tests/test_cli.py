"""The command line, on cases and a checkout that these tests write."""

import json
import os
import shutil
import signal
import subprocess
import sys
import tomllib
from importlib.metadata import EntryPoint
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from support import linux_only, python, unavailable

import webnn
from webnn._cli import main
from webnn._conformance import page, reading
from webnn._conformance.compare import compare
from webnn._conformance.judge import judge
from webnn._conformance.results import Outcome, Report, Result


def tensor(data, data_type="float32", shape=None):
    return {"data": data, "descriptor": {"shape": shape or [len(data)], "dataType": data_type}}


def unary(name, operator, x, y, data_type="float32", output="y"):
    graph = {
        "inputs": {"x": tensor(x, data_type)},
        "operators": [{"name": operator, "arguments": [{"input": "x"}], "outputs": output}],
        "expectedOutputs": {output: tensor(y, data_type)},
    }
    return {"name": name, "graph": graph, "tolerance": {"metric": "ULP", "value": 1}}


def softmax_call(name, axis, **ending):
    x = {"dataType": "float32", "shape": [2]}
    calls = [
        {"builder": 0, "method": "input", "args": ["x", x], "returns": [{"id": 0, **x}]},
        {"builder": 0, "method": "softmax", "args": [{"$operand": 0}, axis], **ending},
    ]
    return {"name": name, "calls": calls}


def write(path, *cases):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps({"cases": cases}))
    return path


def cli(*args):
    return CliRunner().invoke(main, [str(arg) for arg in args], catch_exceptions=False)


def statuses(report):
    return {result["name"]: result["status"] for result in report["results"]}


def assert_refused(result, message):
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr


RIGHT = unary("right", "relu", [-1, 2], [0, 2])
WRONG = unary("wrong <script>&", "neg", [-1, -2, "Infinity"], [1, 2 + 3 * 2**-22, "-Infinity"], output="<y>")


@pytest.fixture
def folder(tmp_path):
    write(tmp_path / "graphs" / "unary.json", RIGHT, WRONG)
    write(tmp_path / "calls" / "deep" / "softmax.json", softmax_call("bad axis", 1, throws="TypeError"))
    (tmp_path / "operators.json").write_text('{"operators": {}}')
    return tmp_path


def test_devices():
    listed = json.loads(cli("devices", "--json").stdout)
    assert [webnn.Device(**device) for device in listed] == webnn.devices()
    rows = [line.split()[:3] for line in cli("devices").stdout.splitlines()]
    assert rows[0] == ["name", "kind", "software"]
    assert ["reference", "cpu", "yes"] in rows


def test_the_script_is_declared_and_the_library_does_not_load_it():
    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
    assert EntryPoint("webnn", project["scripts"]["webnn"], "console_scripts").load() is main
    assert python("import sys, webnn; print({'click', 'rich', 'webnn._cli'} & sys.modules.keys())") == "set()"


def test_json_and_html_on_two_devices(folder):
    devices = ["--device", "reference", "--device", "cpu", "--device", "reference"]
    done = cli("conformance", folder, *devices, "--json", "--html", folder / "report.html")
    report = json.loads(done.stdout)
    assert (done.exit_code, report["ok"]) == (1, False)
    counts = {"passed": 2, "failed": 1, "crashed": 0, "timeout": 0, "unsupported": 0, "graphs": 2, "on_device": 2}
    assert report["summary"] == {"reference": counts, "cpu": counts}
    assert [(r["file"], r["operator"], r["status"], r["on_device"]) for r in report["results"]] == 2 * [
        ("calls/deep/softmax.json", "softmax", "passed", None),
        ("graphs/unary.json", "relu", "passed", True),
        ("graphs/unary.json", "neg", "failed", True),
    ]
    value = {"index": [1], "actual": 2, "expected": 2 + 3 * 2**-22, "ulp": 3, "difference": 3 * 2**-22}
    assert report["results"][-1]["mismatches"][0]["values"] == [value]

    html = (folder / "report.html").read_text()
    assert "<tr><th>operator</th><th>reference</th><th>cpu</th></tr>" in html
    assert "<tr><th>relu</th>" + 2 * '<td class="passed">1/1 passed</td>' in html
    assert html.count(f"<td>[1]</td><td>2.0</td><td>{2 + 3 * 2**-22}</td><td>3</td>") == 2
    assert "wrong &lt;script&gt;&amp;" in html
    assert not any(text in html for text in ("<script", "<y>", "src=", "href="))


def test_summary_on_the_default_device(folder):
    with webnn.create_context(device="reference") as context, webnn.use(context):
        done = cli("conformance", folder / "graphs" / "unary.json")
    assert done.exit_code == 1
    assert [" ".join(line.split()) for line in done.stdout.splitlines()] == [
        "FAILED on reference: unary.json: wrong <script>&",
        "1 of 3 values of '<y>' from dispatch() are off by up to 3 ULP; 1 ULP is allowed",
        "",
        "device passed failed crashed timeout unsupported wholly on the device",
        "reference 1 1 0 0 0 2/2 (100.0%)",
    ]


def test_filters_on_all_devices(folder, monkeypatch):
    found = [device for device in webnn.devices() if device.name in ("cpu", "reference")]
    monkeypatch.setattr(webnn, "devices", lambda: found)
    done = cli("conformance", folder, "--device", "all", "--filter", "RIGHT", "--filter", "deep/", "--json")
    report = json.loads(done.stdout)
    assert (done.exit_code, statuses(report)) == (0, {"right": "passed", "bad axis": "passed"})
    assert list(report["summary"]) == [device.name for device in found]


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["missing"], "does not exist"),
        (["operators.json"], "there are no cases in"),
        (["empty"], "there are no cases in"),
        ([".", "--filter", "nothing"], "none of the 3 cases in . matches 'nothing'"),
        ([".", "--device", "abacus"], "'abacus'"),
        ([".", "--timeout", "0"], "--timeout"),
        ([".", "--timeout", "nan"], "--timeout"),
        ([".", "--html", "missing/report.html"], "there is no folder missing"),
    ],
)
def test_bad_arguments(folder, monkeypatch, args, message):
    (folder / "empty").mkdir()
    monkeypatch.chdir(folder)
    assert_refused(cli("conformance", "--device", "reference", *args), message)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"cases": [', "bad.json is not valid JSON"),
        ('{"cases": 3}', '"cases" is not a list'),
        ([RIGHT, {"name": "bare"}], "bad.json: case 2 is malformed"),
        ([RIGHT | {"tolerance": {"metric": "RTOL", "value": 1}}], '"tolerance"'),
        ([RIGHT | {"graph": RIGHT["graph"] | {"expectedOutputs": {}}}], '"expectedOutputs"'),
        ([RIGHT | {"graph": RIGHT["graph"] | {"inputs": {"x": tensor([1], shape=[2])}}}], "1 values for the shape [2]"),
        ([unary("text", "relu", ["one"], [1])], "not numbers"),
        ([unary("double", "relu", [1], [1], "float64")], "unknown data type 'float64'"),
        ([softmax_call("no ending", 0)], '"throws" or "returns"'),
    ],
)
def test_malformed_files(folder, content, message):
    (folder / "bad.json").write_text(content if isinstance(content, str) else json.dumps({"cases": content}))
    assert_refused(cli("conformance", folder, "--device", "reference"), message)


def test_ctrl_c_is_not_taken_for_a_failing_case(folder, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("webnn._conformance.runner.run", interrupt)
    done = cli("conformance", folder, "--device", "reference")
    assert (done.exit_code, done.stderr) == (130, "Interrupted\n")


SABOTAGE = """
import os, time, webnn

def build(self, outputs, build=webnn.MLGraphBuilder.build):
    print("engine noise", flush=True)
    if "crash" in outputs:
        os.kill(os.getpid(), 9)
    if "hang" in outputs:
        time.sleep(60)
    if "lose" in outputs:
        contexts[0].destroy()
    return build(self, outputs)

def create_context(create=webnn.create_context, **options):
    contexts.append(create(**options))
    return contexts[-1]

contexts = []
webnn.MLGraphBuilder.build, webnn.create_context = build, create_context
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
def test_the_run_outlives_a_crash_a_hang_and_a_lost_context(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(SABOTAGE)
    path = write(
        tmp_path / "a.json", *(unary(x, "relu", [1], [1], output=x) for x in ("crash", "hang", "lose", "fine"))
    )
    command = [sys.executable, "-m", "webnn", "conformance", path, "--device", "reference", "--timeout", "3", "--json"]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"PYTHONPATH": str(tmp_path)})
    report = json.loads(done.stdout)
    assert (done.returncode, done.stderr) == (1, "")
    assert statuses(report) == {"crash": "crashed", "hang": "timeout", "lose": "failed", "fine": "passed"}
    assert [result["message"] for result in report["results"][:2]] == [
        f"the process ended with signal 9 ({signal.strsignal(9)})\nengine noise",
        "no result after 3 s",
    ]


@pytest.mark.parametrize(
    ("case", "message"),
    [
        (softmax_call("", 0, throws="TypeError"), "call 2, softmax(), should throw TypeError but returned"),
        (softmax_call("", 1, returns=[]), "call 2, softmax(), should return but threw"),
        (softmax_call("", 0, returns=[{"id": 1, "dataType": "float32", "shape": [3]}]), "not [('float32', [3])]"),
        (unary("", "relu", [1, 2], [1]), "'y' is float32 [2], not float32 [1]"),
        (unary("", "levitate", [1], [1]), "levitate"),
    ],
)
def test_failures_other_than_values(reference, case, message):
    outcome = judge(reference, reference.op_support_limits(), case)
    assert outcome.status == "failed"
    assert message in outcome.message


def test_unlisted_data_types_are_unsupported(reference):
    limits = reference.op_support_limits()
    limits["neg"]["input"]["dataTypes"].remove("float32")
    for operand in limits["softmax"].values():
        operand["dataTypes"].remove("float32")
    chain = unary("", "relu", [1], [-1])
    chain["graph"]["operators"] = [
        {"name": "relu", "arguments": [{"input": "x"}], "outputs": "between"},
        {"name": "neg", "arguments": [{"input": "between"}], "outputs": "y"},
    ]
    call = softmax_call("", 0, returns=[{"id": 1, "dataType": "float32", "shape": [2]}])
    reason = "op_support_limits() does not list float32 for "
    assert judge(reference, limits, chain) == Outcome("unsupported", reason + "neg.input")
    assert judge(reference, limits, call) == Outcome("unsupported", reason + "softmax")
    assert judge(reference, limits, unary("", "neg", [1], [-1], "float16")) == Outcome("passed", on_device=True)


def test_a_graph_that_leaves_the_device_lowers_the_share(reference, monkeypatch):
    limits, device = reference.op_support_limits(), reference.device
    outcomes = [judge(reference, limits, RIGHT), judge(reference, limits, RIGHT), Outcome("unsupported")]
    monkeypatch.setattr(webnn.MLGraph, "devices", webnn.devices())
    outcomes.append(judge(reference, limits, RIGHT))
    report = Report([device], [Result(device.name, "a.json", "a", "relu", outcome) for outcome in outcomes], [], [])
    assert report.ok
    assert "3/3 passed, 1 unsupported<small> wholly on the device: 2/3 (66.6%)</small>" in page.render(report)


@pytest.mark.parametrize(
    ("data_type", "actual", "expected", "ulp"),
    [
        ("float32", -0.0, 0, None),
        ("float32", np.nan, "NaN", None),
        ("float32", -(2**-149), 2**-149, 2),
        ("float32", np.nan, "Infinity", 0x400000),
        ("float16", -0.0, 0, None),
        ("float16", 1 + 2**-10, 1, 1),
        ("float16", -(2**-24), 2**-24, 32768),
        ("int64", 2**63 - 1, str(2**63 - 2), 1),
        ("int64", 2**63 - 1, str(-(2**63)), str(2**64 - 1)),
        ("uint8", 0, 255, 255),
    ],
)
def test_ulp_distance(data_type, actual, expected, ulp):
    exact = {"metric": "ULP", "value": 0}
    found = compare(np.array([actual], data_type), tensor([expected], data_type), exact, output="y", call="compute")
    assert (found and found.values[0].ulp) == ulp


def test_every_element_is_judged_and_the_first_are_listed():
    actual = np.ones((2, 1000), np.float32)
    actual[1, :60], actual[1, -1], actual[0, 0] = 1.5, 3, 1.25
    found = compare(actual, tensor(1, shape=[2, 1000]), {"metric": "ATOL", "value": 0.25}, output="y", call="compute")
    assert (found.wrong, found.worst, len(found.values)) == (61, 2, 50)
    assert (found.values[0].index, found.values[0].ulp, found.values[0].difference) == ((1, 0), 2**22, 0.5)


HELPERS = """
const webnn_conformance_test = () => { throw new Error('needs a browser'); };
const run = () => {};
const tensor = (data, dataType = 'float32') => ({data, descriptor: {shape: [data.length], dataType}});
const step = (name, input, outputs, ...more) => ({name, arguments: [{input}, ...more], outputs});
const sample = (name, x, y, ...operators) => ({name, graph: {inputs: {x}, operators, expectedOutputs: {y}}});
"""
SCRIPTS = {
    "graphs.any.js": """
        const neg = step('neg', 'x', 'y', undefined);
        const twice = [step('tile', 'x', 'tiled', {repetitions: [3]}), step('identity', 'tiled', 'y')];
        const bySize = (graph, operands) => ({metricType: 'ULP', value: operands.tiled.shape[0]});
        const unnamed = () => ({metricType: 'ULP'});
        webnn_conformance_test(run, bySize, sample('near', tensor([1]), tensor([1, 1, 1 + 3 * 2 ** -23]), ...twice));
        webnn_conformance_test(run, bySize, sample('far', tensor([1]), tensor([1, 1, 1 + 4 * 2 ** -23]), ...twice));
        webnn_conformance_test([
          sample('special', tensor([-0, NaN, Infinity]), tensor([0, NaN, -Infinity]), neg),
          sample('large', tensor([2n ** 62n + 1n], 'int64'), tensor([-(2n ** 62n) - 1n], 'int64'), neg),
          sample('renamed', tensor([1]), tensor([1]), step('maxPool2d', 'x', 'y', {options: {roundingType: 'ceil'}})),
        ], run, unnamed);
    """,
    "broken.any.js": "missing();",
    "scripted.any.js": "promise_test(async () => {}, 'one'); promise_test(async () => {}, 'two');",
}


@pytest.fixture
def checkout(tmp_path):
    for folder in ("resources", "conformance_tests"):
        (tmp_path / "webnn" / folder).mkdir(parents=True)
    (tmp_path / "webnn/resources/helpers.js").write_text(HELPERS)
    for name, source in SCRIPTS.items():
        (tmp_path / "webnn/conformance_tests" / name).write_text("// META: script=../resources/helpers.js\n" + source)
    return tmp_path


@pytest.fixture
def node():
    if not shutil.which("node"):
        unavailable("Node.js is not installed")


@pytest.mark.usefixtures("node")
def test_a_checkout_is_read_as_it_is(checkout):
    suite = reading.read(checkout / "webnn/conformance_tests/graphs.any.js")
    cases = {case.name: case.body for case in suite.cases}
    assert [case["tolerance"]["value"] for case in cases.values()] == [3, 3, 0, 0, 0]
    assert json.dumps(cases["special"]["graph"]["inputs"]["x"]["data"]) == '[-0.0, "NaN", "Infinity"]'
    assert cases["large"]["graph"]["inputs"]["x"]["data"] == [str(2**62 + 1)]
    assert cases["renamed"]["graph"]["operators"][0]["arguments"][1] == {"options": {"outputShapeRounding": "ceil"}}


@pytest.mark.usefixtures("node")
def test_a_checkout_runs_with_its_own_tolerances(checkout):
    done = cli("conformance", checkout, "--device", "reference", "--json", "--filter", "ar", "--filter", "special")
    report = json.loads(done.stdout)
    assert statuses(report) == {"near": "passed", "far": "failed", "special": "passed", "large": "passed"}
    assert report["unread"] == [{"file": "broken.any.js", "reason": "ReferenceError: missing is not defined"}]
    assert report["skipped"] == [{"file": "scripted.any.js", "reason": "2 of its tests are scripts rather than graphs"}]


@pytest.mark.usefixtures("node")
def test_an_unread_file_is_not_a_pass(checkout):
    done = cli("conformance", checkout / "webnn", "--device", "reference", "--filter", "near")
    assert (done.exit_code, "FAILED" in done.stdout) == (1, False)
    assert "not read: broken.any.js: ReferenceError" in done.stderr


@pytest.mark.usefixtures("node")
def test_scripts_have_the_globals_of_a_window(checkout):
    (script := checkout / "webnn/conformance_tests/web.any.js").write_text(
        """// META: script=../resources/helpers.js
        const original = sample('original', tensor([1]), tensor([-1]), step('neg', 'x', 'y'));
        const copy = structuredClone(original);
        copy.name = `${atob(btoa('copy'))} ${copy.graph.operators instanceof Array}`;
        copy.graph.inputs.x.data[0] = new TextEncoder().encode('é').length;
        copy.graph.expectedOutputs.y.data[0] = -new Blob(['é']).size;
        console.log(performance.now(), crypto.randomUUID(), new URL(location.href).searchParams.get('device'));
        setInterval(() => missing(), 1);
        queueMicrotask(() => fetch('../resources/absent.json'));
        webnn_conformance_test([original, copy], run, () => ({metricType: 'ULP', value: 0}));
        """,
        encoding="utf-8-sig",
    )
    report = json.loads(cli("conformance", script, "--device", "reference", "--json").stdout)
    assert statuses(report) == {"original": "passed", "copy true": "passed"}


@linux_only
@pytest.mark.usefixtures("node")
def test_a_checkout_in_a_folder_whose_name_is_not_unicode(checkout):
    (folder := checkout / os.fsdecode(b"caf\xe9")).mkdir()
    (checkout / "webnn").rename(folder / "webnn")
    assert len(reading.read(folder).cases) == 5


def test_a_checkout_needs_node(checkout, monkeypatch):
    monkeypatch.setenv("PATH", str(checkout))
    assert_refused(cli("conformance", checkout, "--device", "reference"), "needs Node.js")
