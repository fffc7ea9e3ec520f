"""The sizes that the commands choose for dimensions that the user left open."""

import json

import numpy as np
import onnx
import pytest
from click.testing import CliRunner
from onnx_support import model, peer

import webnn
from webnn._cli import main


def ones(*shape):
    return np.ones(shape, np.float32)


def unet(levels):
    down = " ".join(f"d{i + 1} = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(d{i})" for i in range(levels))
    up = " ".join(
        f"t{i} = ConvTranspose<strides = [2, 2]>(u{i + 1}, up) "
        f"c{i} = Concat<axis = 1>(t{i}, d{i})  u{i} = Conv(c{i}, mix)"
        for i in reversed(range(levels))
    )
    body = f"d0 = Conv(x, stem) {down} u{levels} = Relu(d{levels}) {up}"
    weights = {"stem": ones(1, 3, 1, 1), "up": ones(1, 1, 2, 2), "mix": ones(1, 2, 1, 1)}
    return model(f"g (float[batch, 3, h, w] x) => (float[] u0) {{ {body} }}", **weights)


def vit(patches):
    text = """g (float[batch, channels, height, width] x) => (float[] y) <int64[3] flat = {0, 2, -1}> {
        p = Conv<strides = [16, 16]>(x, w)  r = Reshape(p, flat)  y = Add(r, table) }"""
    return model(text, w=ones(2, 3, 16, 16), table=ones(1, 2, patches))


MODELS = {
    "audio": lambda: model(
        "g (float[1, 1, n] x) => (float[] y) { a = Conv<strides = [5]>(x, w)  y = Conv(a, v) }",
        w=ones(1, 1, 10),
        v=ones(1, 1, 79),
    ),
    "clip": lambda: model("g (float[batch, n] x) => (float[] y) { y = Mul(x, w) }", w=ones(480_000)),
    "unet": lambda: unet(6),
    "vit": lambda: vit(24 * 24),
    "small vit": lambda: vit(12 * 12),
    "windows": lambda: model(
        "g (float[batch, n] x) => (float[] y) { r = Reshape(x, to)  y = MatMul(r, w) }",
        to=np.int64([0, -1, 7]),
        w=ones(7, 2),
    ),
    "trimmed": lambda: model(
        "g (float[n] x) => (float[] y) { y = Slice(x, start, end) }", start=np.int64([100]), end=np.int64([2**62])
    ),
    "sliced table": lambda: model(
        "g (float[n] x) => (float[] y) { n = Shape(x)  p = Slice(table, zero, n)  y = Add(x, p) }",
        table=ones(6),
        zero=np.int64([0]),
    ),
    "gathered table": lambda: model(
        """g (float[n] x) => (float[] y) <int64 zero = {0}, int64 one = {1}, int64 two = {2}> {
            n = Size(x)  r = Range(zero, n, one)  i = Add(r, two)  p = Gather(table, i)  y = Add(x, p) }""",
        table=ones(7),
    ),
    "decoder": lambda: model(
        """g (float[batch, new] x, float[batch, past_length] past, float[batch, total] mask) => (float[] y) {
            keys = Concat<axis = 1>(past, x)  y = Mul(keys, mask) }"""
    ),
    "cache": lambda: model(
        """g (float[batch, n] x, float[batch, held] cache, float[batch, n] mask) => (float[] y) {
            keys = Concat<axis = 1>(cache, x)  y = Concat<axis = 0>(keys, mask) }"""
    ),
    "nameless": lambda: model(
        "g (float[?] a, float[?] b, float[?] c) => (float[] y) { s = Sum(a, b, c)  y = Reshape(s, to) }",
        to=np.int64([-1, 5]),
    ),
    "branch": lambda: model(
        """g (bool c, float[1, 1, n] x) => (float[] y) { y = If(c) <
            then_branch = one () => (float[] a) { a = Neg(x) },
            else_branch = two () => (float[] b) { b = Conv(x, w) }> }""",
        w=ones(1, 1, 50),
    ),
    "after a fallback": lambda: model(
        "g (float[1, 1, n] x) => (float[] y) { a = Mod<fmod = 1>(x, x)  y = Conv(a, w) }", w=ones(1, 1, 50)
    ),
}


@pytest.fixture
def cli(tmp_path, monkeypatch):
    def invoke(command, name, *dims, status=0):
        if name in MODELS:
            proto = MODELS[name]()
            proto.graph.output[0].type.tensor_type.ClearField("shape")
            onnx.save(proto, name := "m.onnx")
        first, *rest = command.split()
        arguments = [first, name, *rest, "--json", *(f"--dim={dim}" for dim in dims)]
        done = CliRunner().invoke(main, arguments, catch_exceptions=False)
        assert done.exit_code == status, done.output
        return done.stderr if status else json.loads(done.stdout)

    monkeypatch.chdir(tmp_path)
    return invoke


@pytest.mark.parametrize(
    ("name", "dims", "sizes"),
    [
        ("audio", [], {"n": 400}),
        ("clip", [], {"batch": 1, "n": 480_000}),
        ("unet", [], {"batch": 1, "h": 256, "w": 256}),
        ("unet", ["h=64", "w=1:200"], {"batch": 1, "w": 192}),
        ("vit", [], {"batch": 1, "channels": 3, "height": 384, "width": 384}),
        ("vit", ["height=192"], {"batch": 1, "channels": 3, "width": 768}),
        ("small vit", [], {"batch": 1, "channels": 3, "height": 192, "width": 192}),
        ("windows", [], {"batch": 1, "n": 21}),
        ("trimmed", [], {"n": 101}),
        ("sliced table", [], {"n": 6}),
        ("gathered table", [], {"n": 5}),
        ("decoder", [], {"batch": 1, "new": 16, "past_length": 0, "total": 16}),
        ("decoder", ["past_length=5"], {"batch": 1, "new": 16, "total": 21}),
        ("decoder", ["new=2", "total=40"], {"batch": 1, "past_length": 38}),
        ("cache", [], {"batch": 1, "n": 16, "held": 0}),
        ("nameless", [], {"a[0]": 20, "b[0]": 20, "c[0]": 20}),
        ("branch", [], {"n": 50}),
        ("after a fallback", [], {"n": 50}),
    ],
)
def test_every_command_chooses_sizes_that_the_model_accepts(cli, name, dims, sizes):
    found = cli("run", name, *dims)
    assert found["dims"] == cli("inspect", name, *dims)["dims"] == sizes
    feeds = {key: np.zeros(x["shape"], x["data_type"]) for key, x in found["inputs"].items()}
    assert [list(x.shape) for x in peer("m.onnx").run(None, feeds)] == [x["shape"] for x in found["outputs"].values()]
    if not found["fallback_nodes"]:
        assumed = cli("check", name, *dims)["assumed_dims"]
        assert assumed.keys() == sizes.keys()
        assert cli("export site", name, *(x for x in dims if ":" not in x), *(f"{k}={n}" for k, n in assumed.items()))[
            "files"
        ]


def test_bench_and_saved_graphs(cli):
    cli("convert m.safetensors", "audio")
    assert cli("bench --runs 1", "m.safetensors")["dims"] == {"n": 400}


def test_check_takes_the_greatest_size_that_fits_within_a_bound(cli):
    assert cli("check", "windows", "n=1:100")["assumed_dims"] == {"batch": 8, "n": 98}
    assert cli("check", "decoder", "new=1:512", "past_length=0")["assumed_dims"] == {
        "batch": 8,
        "new": 512,
        "total": 512,
    }


def test_export_suggests_sizes_but_does_not_choose_them(cli, tmp_path):
    cli("export site", "audio")
    assert "n: {min: 0, sample: 400}" in (tmp_path / "site/model.mjs").read_text()


@pytest.mark.parametrize("command", ["run", "check", "export site"])
def test_where_no_size_fits_the_users_options_are_named(cli, command):
    message = cli(command, "windows", "n=8:13", status=2)
    assert "no sizes were found for 'batch', 'n' that the model accepts, with --dim n=8:13" in message
    assert "reshape" in message


def test_inspect_counts_nothing_at_sizes_that_do_not_fit(cli):
    found = cli("inspect", "windows", "n=8:13")
    assert (found["dims"], found["flops"], found["uncounted_nodes"]) == ({}, 0, 1)


def test_a_model_with_hundreds_of_dimensions(cli, reference):
    b = webnn.MLGraphBuilder(reference)
    x = b.input("x", [1, 4, "n", 24])
    caches = [b.input(f"k{i}", [f"{axis}{i}" for axis in "abcd"]) for i in range(64)]
    b.build({f"y{i}": b.concat([cache, x], 2) for i, cache in enumerate(caches)}).save("m.safetensors")
    sizes = cli("inspect", "m.safetensors")["dims"]
    assert [sizes[f"{axis}63"] for axis in "abcd"] == [1, 4, 16, 24]


def test_a_hopeless_search_ends(cli, reference):
    b = webnn.MLGraphBuilder(reference)
    whole = b.concat([b.input(name, [name]) for name in "abcdef"], 0)
    longer = b.pad(whole, [0], [1])
    b.build({"even": b.split(whole, 2)[0], "odd": b.split(longer, 2)[0]}).save("m.safetensors")
    assert "no sizes were found for 'a', 'b'" in cli("run", "m.safetensors", status=2)


def test_an_empty_output_does_not_make_the_input_huge(tmp_path):
    text = "g (float[n] x) => (float[] y) { y = Slice(x, start, end) }"
    onnx.save(model(text, start=np.int64([2_000_000]), end=np.int64([2**40])), path := tmp_path / "model.onnx")
    assert "with n=16\n" in CliRunner().invoke(main, ["bench", str(path), "--runs", "1"]).stdout
