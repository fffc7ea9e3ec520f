"""Running a loaded export, on each back end: dynamic sizes, tensors on the device, several graphs, and its end."""

import numpy as np
import onnx
import pytest
from export_support import build, chrome_with_webnn
from onnx_support import model
from sites import visiting

import webnn
from webnn._export.browser import BACKENDS

MERGED = """g (float[n, 2] x, float[past, 2] old, bool[1] cached) => (float[?, 2] y) {
    y = If(cached) <then_branch = t () => (float[?, 2] a) { h = MatMul(x, w)  a = Concat<axis = 0>(old, h) },
                    else_branch = e () => (float[?, 2] b) { b = MatMul(x, w) }>
}"""
TABLE = np.random.default_rng(0).standard_normal((256, 128)).astype(np.float32)
on_every_backend = pytest.mark.parametrize("backend", BACKENDS)


def checked(b, x, mask):
    """It has bounds, a derived size, a condition and a name that is not an identifier."""
    return b.split(x, 2, axis=1)[0] + b.reduce_sum(mask)


@pytest.fixture(scope="module")
def graphs():
    with webnn.create_context(device="reference") as context:
        seq, past = webnn.MLDynamicDimension("seq len", 2, 8), webnn.MLDynamicDimension("past", 0)
        yield {
            "checked": build(context, checked, x=(["batch", seq],), mask=(["batch", seq + 1],)),
            "double": build(context, lambda b, x: x + x, x=(["n"],)),
            "square": build(context, lambda b, x: b.transpose(x), x=(["n", "n"],)),
            "append": build(context, lambda b, old, new: b.concat([old, new], 0), old=([past],), new=([1],)),
            "embed": build(context, lambda b, ids: b.gather(b.constant(TABLE), ids), ids=(["n"], "int64")),
            "best": build(
                context, lambda b, x: b.arg_max(x @ b.constant(TABLE.T), 1, output_data_type="int64"), x=(["n", 128],)
            ),
        }


@pytest.fixture(scope="module")
def visit(graphs, tmp_path_factory):
    root = tmp_path_factory.mktemp("site")
    onnx.save(model(MERGED, w=np.float32([[0, 1], [1, 0]])), root / "merged.onnx")
    with chrome_with_webnn() as chrome:
        webnn.export_js({**graphs, "merged": root / "merged.onnx"}, root / "all", fallback=True, limits=chrome.limits())
        webnn.export_js(graphs["double"], root / "double")
        webnn.export_js(root / "merged.onnx", root / "merged")
        with visiting(chrome, root) as visit:
            yield visit


@on_every_backend
def test_each_size_gives_its_own_result_and_shape(visit, backend):
    script = """
        const model = await load("all", {backend: given});
        const {double, square, append} = model.graphs, show = ({y}) => [[...y], y.shape];
        const earlier = (await square.run({x: floats(1, 2, 3, 4)})).y;
        return [model.backend, ...(await Promise.all([
            double.run({x: floats(1, 2, 3)}), double.run({x: {data: floats(4), shape: [1]}}), square.run({x: earlier}),
            append.run({old: floats(), new: floats(7)}), append.run({old: floats(5, 6), new: floats(7)}),
        ])).map(show)];
    """
    results = [[[2, 4, 6], [3]], [[8], [1]], [[1, 2, 3, 4], [2, 2]], [[7], [1]], [[5, 6, 7], [3]]]
    assert visit(script, backend) == [backend, *results]


@pytest.mark.parametrize(
    "shapes",
    [
        {"x": [1, 10], "mask": [1, 11]},
        {"x": [0, 4], "mask": [0, 5]},
        {"x": [1, 4], "mask": [2, 5]},
        {"x": [1, 4], "mask": [1, 4]},
        {"x": [1, 3], "mask": [1, 4]},
        {"x": [4], "mask": [1, 5]},
    ],
)
def test_sizes_are_refused_in_pythons_words(visit, graphs, shapes):
    with pytest.raises(webnn.ValidationError) as refusal:
        graphs["checked"].compute_shapes(shapes)
    script = """
        const feed = ([name, shape]) => [name, {data: new Float32Array(shape.reduce((a, b) => a * b)), shape}];
        const {checked} = (await load("all")).graphs;
        return attempt(() => checked.run(Object.fromEntries(Object.entries(given).map(feed))));
    """
    assert visit(script, shapes) == f"TypeError: {str(refusal.value).removeprefix('compute_shapes: ')}"


def test_bad_calls_name_their_cause(visit):
    script = """
        const model = await load("all"), {checked, square, double, merged} = model.graphs, x = floats(1, 2);
        return Promise.all([
            () => checked.run({x: new Float32Array(4), mask: new Float32Array(5)}),
            () => square.run({x}),
            () => double.run({x: {data: x, shape: [3]}}),
            () => double.run({x: {data: x}}),
            () => double.run({x}, {keep: ["z"]}),
            () => double.run({x}, {keep: "y"}),
            () => model.run({x}),
            () => merged.run({x}),
            () => merged.run({x, cached: Uint8Array.of(1)}),
            () => load("all", {backend: "webgl"}),
            () => load("all", {onprogress() {}}),
            () => load("all", {dims: {m: 1}}),
            () => load("double", {dims: {n: 0}}),
            () => load("all", {dims: {"seq len": 3}}),
            () => load("double", {backend: "wasm"}),
        ].map(attempt));
    """
    causes = [
        'TypeError: The input "x" has shape [batch, seq len], which its length does not tell. Give it as {data, shape}',
        'TypeError: The input "x" has shape [n, n], so its length cannot be 2.',
        'TypeError: The input "x" has shape [3], so its length is 3, not 2.',
        'TypeError: The shape of the input "x" must be an array of whole numbers',
        'TypeError: There is no output "z".',
        "TypeError: keep must be an array",
        'TypeError: This model has the graphs ["checked",',
        'TypeError: The input "cached" is missing.',
        'TypeError: The input "old" is missing.',
        'TypeError: There is no backend "webgl".',
        'TypeError: There is no option "onprogress".',
        'TypeError: dims names "m", which is not a dynamic dimension',
        "TypeError: dims has 0, but n must be at least 1",
        "TypeError: split: splits=2 does not divide",
        'NotSupportedError: The backend "wasm" needs an export that was made with the fallback.',
    ]
    assert [found[: len(cause)] for found, cause in zip(visit(script), causes, strict=True)] == causes


def test_a_bounded_number_of_graphs_is_kept(visit):
    script = """
        count(MLGraphBuilder, "build"); count(MLGraph, "destroy");
        const model = await load("double", given), seen = [];
        for (const n of [1, 2, 1, 3, 1, 2]) {
            await model.run({x: new Float32Array(n)});
            seen.push(calls.build);
        }
        const runs = Array.from({length: 30}, (_, n) => model.run({x: new Float32Array(n + 1).fill(n)}));
        const sums = await Promise.all(runs);
        return [seen, sums.every(({y}, n) => y.length === n + 1 && y[n] === 2 * n), calls.build - calls.destroy];
    """
    assert visit(script, {"maxGraphs": 2}) == [[1, 2, 2, 3, 3, 4], True, 2]
    assert visit(script, {"dims": {"n": 3}}) == [[2, 3, 3, 3, 3, 3], True, 8]


@on_every_backend
def test_feeds_may_be_reused_as_soon_as_run_returns(visit, backend):
    script = """
        const {double} = (await load("all", {backend: given})).graphs, x = floats(1, 2, 3, 4, 5);
        const first = double.run({x}, {keep: ["y"]});
        x.fill(0);
        const {y} = await first, [second, read] = [double.run({x: y}), y.read()];
        y.destroy();
        y.destroy();
        const errors = [await attempt(() => y.read()), await attempt(() => double.run({x: y}))];
        return [[...(await second).y], [...(await read)], ...errors];
    """
    assert visit(script, backend) == [
        [4, 8, 12, 16, 20],
        [2, 4, 6, 8, 10],
        "TypeError: The tensor was destroyed.",
        'TypeError: The tensor for the input "x" was destroyed.',
    ]


@on_every_backend
def test_tensors_pass_between_graphs_with_no_read(visit, backend):
    script = """
        const {embed, best, append} = (await load("all", {backend: given})).graphs, keep = {keep: ["y"]};
        count(MLContext, "readTensor"); count(GPUBuffer, "mapAsync");
        let cache = floats();
        for (const step of [1, 2, 3]) cache = (await append.run({old: cache, new: floats(step)}, keep)).y;
        const {y: rows} = await embed.run({ids: BigInt64Array.of(3n, 200n)}, keep);
        const reads = calls.readTensor + calls.mapAsync;
        const {y: ids} = await best.run({x: rows}, keep), {y: again} = await embed.run({ids}, keep);
        const onWebNN = calls.readTensor;
        const values = async (tensor) => Array.from(await tensor.read(), Number);
        return [reads, onWebNN, await values(cache), await values(ids), again.shape, await values(again)];
    """
    assert visit(script, backend) == [0, 0, [1, 2, 3], [3, 200], [2, 128], TABLE[[3, 200]].ravel().tolist()]


def test_a_tensor_belongs_to_its_context_and_outlives_a_model_that_borrowed_that(visit):
    script = """
        const context = await navigator.ml.createContext();
        const [first, second, other, wasm] = await Promise.all(
            [load("all", {context}), load("double", context), load("double"), load("all", {backend: "wasm"})]);
        const {y} = await first.graphs.double.run({x: floats(1, 2)}, {keep: ["y"]});
        first.destroy();
        count(MLContext, "readTensor");
        const {y: z} = await second.run({x: y}, {keep: ["y"]}), reads = calls.readTensor;
        const results = [
            reads, second.context === context, [...(await z.read())], await attempt(() => other.run({x: y})),
            [...(await wasm.graphs.double.run({x: z})).y], await attempt(() => wasm.graphs.embed.run({ids: z})),
        ];
        context.destroy();
        return [...results, (await second.lost).message.split(":")[0], (await attempt(() => z.read())).split(":")[0]];
    """
    assert visit(script) == [
        *(0, True, [4, 8]),
        'TypeError: The tensor for the input "x" belongs to another context.',
        [8, 16],
        'TypeError: The input "ids" is int64, but the tensor is float32.',
        *("The context was lost", "InvalidStateError"),
    ]


@on_every_backend
def test_destroying_a_model_settles_all_that_waits_on_it(visit, backend):
    script = """
        const model = await load("all", {backend: given}), {double} = model.graphs;
        const {y} = await double.run({x: floats(1)}, {keep: ["y"]});
        const waiting = [2, 3, 4].map((n) => attempt(() => double.run({x: new Float32Array(n)})));
        model.destroy();
        model.destroy();
        waiting.push(attempt(() => double.run({x: floats(1)})), attempt(() => y.read()));
        const again = await (await load("all", {backend: given})).graphs.double.run({x: floats(4)});
        return [await model.lost, ...new Set(await Promise.all(waiting)), again.y[0]];
    """
    message = "The model was destroyed."
    assert visit(script, backend) == [{"message": message}, f"InvalidStateError: {message}", 8]


@pytest.mark.parametrize(
    ("backend", "device"), [("webnn", "model.context"), ("webgpu", "[...devices].at(-1)")], ids=["webnn", "webgpu"]
)
def test_a_lost_device_ends_the_model_and_another_can_be_loaded(visit, backend, device):
    script = f"""
        const devices = new Set(), {{createBuffer}} = GPUDevice.prototype;
        GPUDevice.prototype.createBuffer = function (x) {{ devices.add(this); return createBuffer.call(this, x); }};
        if (given === "webgpu") delete Navigator.prototype.ml;
        const model = await load("all");
        await model.graphs.double.run({{x: floats(1)}});
        const waiting = attempt(() => model.graphs.double.run({{x: new Float32Array(9)}}));
        {device}.destroy();
        await Promise.all([model.lost, waiting]);
        const [error, again] = [await attempt(() => model.graphs.double.run({{x: floats(1)}})), await load("all")];
        const {{y}} = await again.graphs.double.run({{x: floats(4)}});
        return [model.backend, error.split(":").slice(0, 2), again.backend, y[0]];
    """
    assert visit(script, backend) == [backend, ["InvalidStateError", " The context was lost"], backend, 8]


@on_every_backend
def test_an_if_on_an_input_runs_the_graph_of_its_branch(visit, backend):
    script = """
        const all = await load("all", {backend: given}), x = floats(1, 2), old = floats(5, 6, 7, 8), results = [];
        for (const merged of [all.graphs.merged, await load("merged")]) {
            const runs = [
                merged.run({x, cached: Uint8Array.of(0)}), merged.run({x, old, cached: Uint8Array.of(0)}),
                merged.run({x, old, cached: {data: Uint8Array.of(1), shape: [1]}}),
                merged.graphs.then_branch.run({x, old}),
            ];
            results.push([Object.keys(merged.graphs), ...(await Promise.all(runs)).map(({y}) => [...y])]);
        }
        return results;
    """
    first, later = [2, 1], [5, 6, 7, 8, 2, 1]
    assert visit(script, backend) == [[["else_branch", "then_branch"], first, first, later, later]] * 2


# Chromium's CPU back end has no constant tensors, so this stands in for a back end that has.
CONSTANT_TENSORS = """
    const held = new Map(), {constant} = MLGraphBuilder.prototype;
    MLContext.prototype.createConstantTensor = async function (descriptor, data) {
        const tensor = await this.createTensor(descriptor);
        held.set(tensor, [descriptor, data.slice()]);
        return tensor;
    };
    MLGraphBuilder.prototype.constant = function (...given) {
        return constant.apply(this, held.get(given[0]) ?? given);
    };
"""


@pytest.mark.parametrize(
    ("setup", "options", "copies"),
    [("", {}, 1 + 3), ("", {"shareWeights": True}, 1), (CONSTANT_TENSORS, {}, 1)],
    ids=["tables", "shareWeights", "constant tensors"],
)
def test_graphs_share_their_weights(visit, setup, options, copies):
    script = f"""{setup}
        let copies = 0;
        const copying = [[MLContext, "writeTensor"], [MLContext, "createConstantTensor"], [MLGraphBuilder, "constant"]];
        for (const [type, method] of copying) {{
            const original = type.prototype[method];
            type.prototype[method] = function (...given) {{
                copies += given[1]?.length === {TABLE.size};
                return original.apply(this, given);
            }};
        }}
        const {{embed, best}} = (await load("all", {{backend: "webnn", ...given}})).graphs, found = [];
        for (const n of [1, 2, 3]) {{
            const {{y}} = await embed.run({{ids: new BigInt64Array(n).fill(BigInt(n))}});
            found.push(Number((await best.run({{x: y}})).y[0]));
        }}
        return [found, copies];
    """
    assert visit(script, options) == [[1, 2, 3], copies]


def test_sizes_that_never_repeat_stop_copying_the_weights(visit, reference):
    weight = np.diag(np.arange(3000, dtype=np.float32))  # 36 MB
    webnn.export_js(build(reference, lambda b, x: x @ b.constant(weight), x=(["n", 3000],)), visit.root / "large")
    script = """
        count(MLGraphBuilder, "constant");
        const model = await load("large", {cache: false}), copies = [];
        for (const n of given) {
            const {y} = await model.run({x: new Float32Array(3000 * n).fill(n)});
            copies.push(y.at(-1) === 2999 * n && calls.constant);
        }
        return copies;
    """
    assert visit(script, [*range(1, 8), *[7] * 9]) == [1, 2, 3, *[4] * 11, 5, 5]


def test_destroying_a_model_as_it_builds_leaves_nothing_on_the_callers_context(visit):
    script = """
        const context = await navigator.ml.createContext(), model = await load("all", {context, backend: "webnn"});
        const live = new Set(), {createTensor} = MLContext.prototype, {destroy} = MLTensor.prototype;
        MLTensor.prototype.destroy = function () { live.delete(this); destroy.call(this); };
        let made = 0;
        MLContext.prototype.createTensor = async function (descriptor) {
            const tensor = await createTensor.call(this, descriptor);
            live.add(tensor);
            if (made++ === given) model.destroy();
            return tensor;
        };
        const error = await attempt(() => model.graphs.embed.run({ids: BigInt64Array.of(1n)}));
        await new Promise((resolve) => setTimeout(resolve, 300));
        return [error, live.size];
    """
    for tensors_before in range(3):  # The table, the input and the output.
        assert visit(script, tensors_before) == ["InvalidStateError: The model was destroyed.", 0]


def test_the_page_runs_each_graph(visit):
    page = visit.page.context.new_page()
    page.goto(f"{visit.host.origin}/all/index.html")
    for choice, output in [("square", "float32[n, n]"), ("merged / then_branch", "float32[n + past, 2]")]:
        page.wait_for_selector("[data-state=done]")
        page.select_option("#graph", label=choice)
        page.wait_for_selector("[data-state=done]")
        assert output in page.inner_text("#outputs")
    assert 'model.graphs["merged"].graphs["then_branch"].run(' in page.inner_text("#usage")
    page.close()
