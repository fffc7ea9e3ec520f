"""Programs for onnxruntime, with only the import changed: opening a session, its options, and its runs."""

import gc
import json
import os
import pickle
import queue
import threading
import time
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx_support import assert_same, kinds, model, peer
from onnxruntime.capi import onnxruntime_pybind11_state as engine
from support import f32, python

import webnn
from webnn._backends.devices import Device
from webnn.onnx import InferenceSession
from webnn.onnx._drop_in import providers
from webnn.onnx._session import _reopened

CPU = "CPUExecutionProvider"
X = f32([1, -2, 3])
FEEDS = {"x": X}
DOUBLE = model("g (float[n] x) => (float[n] y) { y = Add(x, x) }").SerializeToString()
SHIFT = model("g (float[n] x) => (float[n] y) { y = Add(x, w) }", w=f32([10, 20, 30])).SerializeToString()
TUNABLE = model(
    "g (float[n] x, float[k] w, float[1] v) => (float[n] y) { a = Add(x, w)  y = Mul(a, v) }", w=f32([10]), v=f32([2])
).SerializeToString()
COUNTING = model("""g (float[3] x, int64 trips) => (float[3] y) {
    y = Loop(trips, , x) <body = b (int64 i, bool go, float[3] v) => (bool on, float[3] w) {
        on = Identity(go)  w = Neg(v)
    }>
}""").SerializeToString()
ENDLESS = {"x": X, "trips": np.array(2**62)}


def options(entries=None, **attributes):
    result = onnxruntime.SessionOptions()
    for name, value in {"log_severity_level": 4, **attributes}.items():
        setattr(result, name, value)
    for pair in (entries or {}).items():
        result.add_session_config_entry(*pair)
    return result


def described(items):
    return [(x.name, x.type, x.shape) for x in items]


def both(program):
    """Run a program on each module, and return its results, which must be equal."""
    ours, theirs = program(webnn.onnx), program(onnxruntime)
    np.testing.assert_equal(ours, theirs)
    return ours


def terminating(delay=None):
    run_options = onnxruntime.RunOptions()
    if delay is None:
        run_options.terminate = True
    else:
        threading.Timer(delay, setattr, (run_options, "terminate", True)).start()
    return run_options


# Opening.


@pytest.mark.parametrize(
    "arguments",
    [
        lambda ort: ((DOUBLE,), {"providers": [CPU]}),
        lambda ort: ((), {"path_or_bytes": DOUBLE, "sess_options": None, "providers": None, "provider_options": None}),
        lambda ort: ((DOUBLE, ort.SessionOptions()), {}),
        lambda ort: ((DOUBLE, ort.SessionOptions(), [CPU], [{"arena_extend_strategy": "kSameAsRequested"}]), {}),
        lambda ort: ((DOUBLE, None, (CPU,)), {"provider_options": [{}]}),
        lambda ort: ((DOUBLE, None, [(CPU, {"use_arena": 1})]), {}),
        lambda ort: ((DOUBLE, None, []), {}),
        lambda ort: ((DOUBLE,), {"sess_options": ort.SessionOptions(), "disabled_optimizers": ["ConstantFolding"]}),
        lambda ort: ((DOUBLE,), {"providers": [CPU], "enable_fallback": False, "read_config_from_model": False}),
    ],
)
def test_each_way_to_call_the_constructor(arguments):
    def program(ort):
        by_position, by_name = arguments(ort)
        session = ort.InferenceSession(*by_position, **by_name)
        session.disable_fallback()
        session.enable_fallback()
        facts = session.get_providers(), session.get_provider_options(), session._providers, session._model_path
        profile = session.end_profiling(), session.get_profiling_start_time_ns()
        threads = session.get_session_options().intra_op_num_threads
        return session.run(None, FEEDS), facts, profile, threads, described(session._inputs_meta)

    assert both(program)[0][0].tolist() == [2, -4, 6]


def test_our_own_arguments_keep_their_positions(reference):
    session = InferenceSession(DOUBLE, reference, {"n": 3}, None, "ml-tensor", False)
    assert (session.context, session.get_inputs()[0].shape) == (reference, [3])
    assert session.run(None, FEEDS)[0].numpy().tolist() == [2, -4, 6]
    assert InferenceSession(DOUBLE, options(), {"n": 2}).get_inputs()[0].shape == [2]


@pytest.mark.parametrize(
    ("by_position", "by_name", "message"),
    [
        ((), {}, "model must be a path"),
        ((DOUBLE,), {"path_or_bytes": DOUBLE}, "give model or path_or_bytes, not both"),
        ((DOUBLE, options()), {"sess_options": options()}, "give sess_options or the same by position"),
        ((DOUBLE,), {"sess_options": {}}, "sess_options must be a SessionOptions, not {}"),
        ((DOUBLE,), {"providers": {CPU}}, "providers must be a list"),
        ((DOUBLE,), {"providers": [(CPU, 3)]}, "a provider must be a name"),
        ((DOUBLE,), {"providers": [CPU], "provider_options": [{}, {}]}, "as long as providers"),
        ((DOUBLE,), {"free_dimension_overrides": [("n", 3)]}, "free_dimension_overrides must map names"),
        ((DOUBLE,), {"fallbak": False}, "there is no argument 'fallbak' .did you mean 'fallback'"),
        ((DOUBLE,), {"contxt": None, "providers": [CPU]}, "did you mean 'context'"),
        ((DOUBLE,), {"free_dimension_override": {"n": 3}}, "did you mean 'free_dimension_overrides'"),
        ((DOUBLE,), {"dimension_bounds": {"n": (1, 3)}}, "did you mean 'free_dimension_bounds'"),
        ((DOUBLE,), {"output_location": "ml-tensor"}, "did you mean 'preferred_output_location'"),
    ],
)
def test_bad_arguments(by_position, by_name, message):
    with pytest.raises(webnn.ValidationError, match=message):
        InferenceSession(*by_position, **by_name)


@pytest.mark.parametrize(
    ("name", "hint"), [("provider", ".did you mean 'providers'"), ("use_gpu", "is"), ("disable_fallback", ".did you")]
)
def test_an_unknown_argument_is_passed_over_with_a_warning(name, hint):
    with pytest.warns(UserWarning, match=f"'{name}' {hint}") as caught:
        assert InferenceSession(DOUBLE, **{name: True}).run(None, FEEDS)[0].tolist() == [2, -4, 6]
    assert caught[0].filename == __file__


def test_the_module_stands_in_for_onnxruntime():
    for (
        name
    ) in "SessionOptions RunOptions GraphOptimizationLevel ExecutionMode OrtValue get_device __version__".split():
        assert getattr(webnn.onnx, name) is getattr(onnxruntime, name)
    session = InferenceSession(DOUBLE, providers=webnn.onnx.get_available_providers())
    assert isinstance(session.io_binding(), webnn.onnx.IOBinding)
    with pytest.raises(AttributeError, match=r"'webnn.onnx' has no attribute 'Sesion'"):
        webnn.onnx.Sesion  # noqa: B018


def test_telemetry_is_off_before_the_engine_loads_and_little_else_loads():
    script = """
        import os, sys
        del os.environ["ORT_DISABLE_TELEMETRY"]
        class Watch:
            def find_spec(self, name, *_):
                if name == "onnxruntime":
                    print(os.environ.get("ORT_DISABLE_TELEMETRY"))
        sys.meta_path.insert(0, Watch())
        from webnn.onnx import SessionOptions
        print([x for x in ("io_binding", "probes", "providers") if f"webnn.onnx._drop_in.{x}" in sys.modules])
    """
    assert python(script).split() == ["1", "[]"]


def test_our_class_can_be_patched_into_onnxruntime(monkeypatch):
    monkeypatch.setattr(onnxruntime, "InferenceSession", InferenceSession)
    session = onnxruntime.InferenceSession(COUNTING, options(), [CPU])
    assert (kinds(session), session.run(None, {"x": X, "trips": np.array(3)})[0].tolist()) == (
        ["fallback"],
        [-1, 2, -3],
    )


def test_an_ort_file_is_named_as_such(tmp_path):
    onnxruntime.InferenceSession(DOUBLE, options(optimized_model_filepath=str(path := tmp_path / "m.ort")))
    for source in (path, path.read_bytes()):
        with pytest.raises(webnn.ValidationError, match=r"is an \.ort file, in ONNX Runtime's own format"):
            InferenceSession(source, options({"session.load_model_format": "ORT"}))


def test_errors_are_also_of_the_classes_that_onnxruntime_raises(tmp_path):
    unknown = model("g (float[3] x) => (y) { y = local.Mystery(x) }").SerializeToString()
    reshape = model("g (float[n] x, int64[1] to) => (y) { y = Reshape(x, to) }").SerializeToString()
    old = onnx.load_from_string(TUNABLE)
    old.ir_version = 3
    for fail in [
        lambda ort: ort.InferenceSession(tmp_path / "absent.onnx"),
        lambda ort: ort.InferenceSession(b"not a model"),
        lambda ort: ort.InferenceSession(unknown, options()),
        lambda ort: ort.InferenceSession(DOUBLE).run(None, {}),
        lambda ort: ort.InferenceSession(DOUBLE).run(None, {"x": X[None]}),
        lambda ort: ort.InferenceSession(DOUBLE).run(["z"], FEEDS),
        lambda ort: ort.InferenceSession(DOUBLE).run(None, FEEDS, terminating()),
        lambda ort: ort.InferenceSession(DOUBLE).run_async(None, {}, print, None),
        lambda ort: ort.InferenceSession(reshape, options()).run(None, {"x": X, "to": np.array([2])}),
        lambda ort: ort.InferenceSession(DOUBLE).io_binding().bind_cpu_input("z", X),
        lambda ort: ort.InferenceSession(DOUBLE).io_binding().bind_output("y", "gup"),
        lambda ort: ort.InferenceSession(old.SerializeToString()).run(None, FEEDS | {"w": X}),
    ]:
        with pytest.raises(Exception) as theirs:  # noqa: PT011
            fail(onnxruntime)
        with pytest.raises(theirs.type) as ours:
            fail(webnn.onnx)
        again = pickle.loads(pickle.dumps(ours.value))
        assert isinstance(again, webnn.Error)
        assert (type(again), again.args, again.__module__) == (ours.type, ours.value.args, "webnn")
    with pytest.raises(engine.InvalidProtobuf) as damaged:
        InferenceSession(b"not a model")
    assert not isinstance(damaged.value, engine.NoSuchFile)


# Providers.


@pytest.mark.parametrize("absent", ["CUDAExecutionProvider", "DmlExecutionProvider", "NoSuchExecutionProvider"])
def test_an_absent_provider_is_passed_over_with_a_warning(absent):
    with pytest.warns(UserWarning, match=f"Specified provider '{absent}' is not in available provider names") as caught:
        session = InferenceSession(DOUBLE, providers=[(absent, {"device_id": 1}), CPU])
    assert (session.get_providers(), caught[0].filename) == ([CPU], __file__)
    assert session.run(None, FEEDS)[0].tolist() == [2, -4, 6]


def test_a_provider_is_a_device_and_can_be_changed():
    pytest.importorskip("webnn._backends.openvino")
    session = InferenceSession(SHIFT, providers=["OpenVINOExecutionProvider", CPU])
    assert (session.context.device.name, session._providers) == ("openvino", ["OpenVINOExecutionProvider", CPU])
    first, binding = session.context, session.io_binding()
    binding.bind_cpu_input("x", X)
    binding.bind_output("y")
    assert session.run(None, FEEDS)[0].tolist() == [11, 18, 33]
    session.set_providers([CPU])
    first.destroy()
    session.run_with_iobinding(binding)
    assert (session.context.device.name, session._providers) == ("cpu", [CPU])
    assert_same([*session.run(None, FEEDS), *binding.copy_outputs_to_cpu()], [f32([11, 18, 33])] * 2)


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ({"device_id": 1}, "device_id=1, but webnn uses only its first device; choose it with CUDA_VISIBLE_DEVICES"),
        ({"use_tf32": True}, "use_tf32=True, which would change the results"),
        ({"user_compute_stream": 1234}, "user_compute_stream=1234"),
    ],
)
def test_provider_options_that_cannot_be_honoured_are_refused(monkeypatch, entries, message):
    monkeypatch.setattr(providers, "choose_device", lambda name, *_: Device(name, "gpu", "made up"))
    with pytest.raises(webnn.NotSupportedError, match=message):
        InferenceSession(DOUBLE, providers=[("CUDAExecutionProvider", {"gpu_mem_limit": 1, **entries}), CPU])


def test_a_context_that_is_given_or_in_use_is_kept(reference):
    assert InferenceSession(DOUBLE, reference, providers=[CPU], sess_options=options()).context is reference
    assert InferenceSession(DOUBLE, options(), [CPU]).context is webnn.default_context()
    with webnn.use(reference):
        assert InferenceSession(DOUBLE, providers=CPU).context is reference
    with webnn.create_context(device="cpu", precision="reduced") as reduced, webnn.use(reduced):
        settings = InferenceSession(DOUBLE, options(intra_op_num_threads=1), [CPU]).context._backend.settings
    assert (settings.threads, settings.precision) == (1, "reduced")


def test_providers_may_come_in_the_options():
    chosen = options()
    chosen.set_provider_selection_policy(onnxruntime.OrtExecutionProviderDevicePolicy.PREFER_CPU)
    assert both(lambda ort: ort.InferenceSession(DOUBLE, chosen).get_providers()) == [CPU]


# Session options.


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (options(intra_op_num_threads=3, inter_op_num_threads=2), (3, True, False)),
        (options({"session.intra_op.allow_spinning": "0"}), (None, False, False)),
        (options(use_deterministic_compute=True), (None, True, True)),
        (options({"session.intra_op_thread_affinities": "1"}, intra_op_num_threads=2), (2, True, False)),
        (
            options(enable_cpu_mem_arena=False, execution_mode=onnxruntime.ExecutionMode.ORT_PARALLEL),
            (None, True, False),
        ),
    ],
)
def test_options_for_threads_choose_a_context(given, expected):
    session, other = InferenceSession(SHIFT, given), InferenceSession(DOUBLE, given)
    settings = session.context._backend.settings
    assert (settings.threads, settings.spin, settings.deterministic) == expected
    assert (session.context, session.get_session_options()) == (other.context, given)
    assert session.run(None, FEEDS)[0].tolist() == [11, 18, 33]


def test_free_dimension_overrides_by_name_and_by_denotation():
    proto = model("g (float[n, ?, c] x, float[m] z) => (float[n, ?, c] y) { y = Neg(x) }")
    proto.graph.input[0].type.tensor_type.shape.dim[1].denotation = "DATA_FEATURE"
    given = options()
    given.add_free_dimension_override_by_name("n", 2)
    given.add_free_dimension_override_by_name("not_in_the_model", 9)
    given.add_free_dimension_override_by_denotation("data_feature", 5)
    shapes = both(lambda ort: [x.shape for x in ort.InferenceSession(proto.SerializeToString(), given).get_inputs()])
    assert shapes == [[2, 5, "c"], ["m"]]
    assert InferenceSession(proto, given, {"m": 4}).get_inputs()[1].shape == [4]
    with pytest.raises(webnn.ValidationError, match="'n' is overridden to 3, and by sess_options to 2"):
        InferenceSession(proto, given, {"n": 3})


@pytest.mark.parametrize("size", [3, 3000])
def test_add_initializer_replaces_a_weight(size):
    proto = model("g (float[n] x) => (y) { a = Add(x, w)  y = Mul(a, v) }", w=np.ones(size, "f"), v=f32(2))
    before, values, given = proto.SerializeToString(), np.arange(size, dtype="f"), options()
    given.add_initializer("w", value := onnxruntime.OrtValue.ortvalue_from_numpy(values))
    given.add_initializer("not_in_the_model", value)
    (expected,) = both(lambda ort: ort.InferenceSession(before, given).run(None, {"x": X[:1]}))
    session = InferenceSession(proto, given)
    values[:] = -1
    for each in (session, pickle.loads(pickle.dumps(session))):
        assert_same(each.run(None, {"x": X[:1]}), [expected])
    assert (expected[:3].tolist(), proto.SerializeToString()) == ([2, 4, 6], before)


def test_add_initializer_reaches_constant_nodes_and_subgraphs():
    proto = model("""g (float[3] x, bool c) => (y) {
        w = Constant<value_floats = [1.0, 1.0, 1.0]>()
        a = Add(x, w)
        y = If(c) <then_branch = p () => (float[3] t) <float[3] v = {1, 1, 1}> { t = Mul(a, v) },
                   else_branch = q () => (float[3] e) { e = Neg(a) }>
    }""").SerializeToString()
    given, value = options(), onnxruntime.OrtValue.ortvalue_from_numpy(X)
    for name in "wv":
        given.add_initializer(name, value)
    (y,) = both(lambda ort: ort.InferenceSession(proto, given).run(None, {"x": X, "c": np.array(True)}))
    assert y.tolist() == [2, 8, 18]


@pytest.mark.parametrize("form", ["one of two", "all", "files", "files beside others", "folder", "none"])
def test_external_data_may_come_from_the_options(tmp_path, form):
    w, v = np.arange(2000, dtype="f"), np.full(2000, 2, "f")
    proto = model("g (float[1] x) => (y) { a = Add(x, w)  y = Mul(a, v) }", w=w, v=v)
    onnx.save(proto, path := tmp_path / "m.onnx", save_as_external_data=True, location="data", size_threshold=0)
    values = [onnxruntime.OrtValue.ortvalue_from_numpy(x) for x in (-w, v)]
    given, contents = options(), np.concatenate([-w, v]).tobytes()
    if form in ("one of two", "all"):
        count = 2 if form == "all" else 1
        given.add_external_initializers(["w", "v"][:count], values[:count])
    elif form.startswith("files"):
        given.add_external_initializers_from_files_in_memory(["data"], [contents], [len(contents)])
    else:
        (tmp_path / "data").write_bytes(contents)
        if form == "folder":
            given.add_session_config_entry("session.model_external_initializers_file_folder_path", str(tmp_path))
    source = path.read_bytes() if form in ("all", "files", "folder") else path
    assert both(lambda ort: ort.InferenceSession(source, given).run(None, {"x": X[:1]}))[0][:3].tolist() == [2, 0, -2]


def test_an_external_initializer_that_the_model_lacks_is_refused():
    given, value = options(), onnxruntime.OrtValue.ortvalue_from_numpy(X)
    given.add_external_initializers(["other"], [value])
    with pytest.raises(webnn.NotSupportedError, match=r"sess_options cannot be used to open the model: .*other"):
        InferenceSession(SHIFT, given)


@pytest.mark.parametrize(
    "key", ["optimization.enable_gelu_approximation", "session.set_denormal_as_zero", "session.disable_cpu_ep_fallback"]
)
def test_entries_that_cannot_be_honoured_are_refused(key):
    assert InferenceSession(DOUBLE, options({key: "0", "of.our.own": "1"})).run(None, FEEDS)[0].tolist() == [2, -4, 6]
    with pytest.raises(webnn.NotSupportedError, match=f"sess_options has {key}=1"):
        InferenceSession(DOUBLE, options({key: "1"}))


def test_the_optimized_model_is_written(tmp_path):
    given = options(optimized_model_filepath=str(path := tmp_path / "optimized.onnx"))
    InferenceSession(SHIFT, given)
    assert InferenceSession(path).run(None, FEEDS)[0].tolist() == [11, 18, 33]
    assert given.optimized_model_filepath == str(path)


def test_the_profile_has_each_run(tmp_path):
    given = options(enable_profiling=True, profile_file_prefix=str(tmp_path / "times"))
    session = InferenceSession(SHIFT, given)
    for _ in range(3):
        session.run(None, FEEDS)
    path = Path(session.end_profiling())
    events = json.loads(path.read_text())
    assert [x["name"] for x in events] == ["session_initialization", *["model_run"] * 3]
    assert [x["ts"] for x in events] == sorted(x["ts"] for x in events)
    assert 0 < time.time_ns() - session.get_profiling_start_time_ns() < 300e9
    assert (session.end_profiling(), list(tmp_path.iterdir())) == ("", [path])
    InferenceSession(SHIFT, given)  # A session that is dropped writes its profile.
    assert len(list(tmp_path.iterdir())) == 2


# Models and feeds that onnxruntime takes.


@pytest.mark.parametrize(
    ("node", "imported"), [("com.microsoft.Gelu", ""), ("ai.onnx.ml.Binarizer", ""), ("Softmax", "com.microsoft")]
)
def test_the_engines_domains_need_no_import(node, imported):
    proto = model(f"g (float[3] x) => (y) {{ y = {node}(x) }}")
    kept = [x for x in proto.opset_import if x.domain == imported]
    proto = onnx.helper.make_model(proto.graph, ir_version=10, opset_imports=kept)
    assert_same(InferenceSession(proto).run(None, FEEDS), peer(proto).run(None, FEEDS))


def test_an_input_that_is_declared_as_a_scalar_takes_any_shape(context):
    proto = model("g (float x) => (float y, float z) { y = Relu(x)  a = Mod<fmod = 1>(x, w)  z = Neg(a) }", w=f32(2))
    session = InferenceSession(proto, context)
    for x in (np.array(-3, "f"), X, X[None], X[:2], X[:1, None], X[:0], np.array(3, "f")):
        assert_same(session.run(None, {"x": x}), peer(proto).run(None, {"x": x}))
    assert session.run(None, {"x": [3]})[0].shape == ()


def test_one_name_may_stand_for_two_sizes(cpu):
    proto = model("g (float[n] x, float[n] z) => (y, sum) { y = Concat<axis = 0>(x, z)  sum = Add(x, z) }")
    session, uneven = InferenceSession(proto), {"x": X, "z": X[:1]}
    for feeds in (uneven, uneven, {"x": X, "z": X}, {"x": X[:1], "z": X}):
        assert_same(session.run(None, feeds), peer(proto).run(None, feeds))
    with pytest.raises(webnn.Error, match="broadcast"):
        session.run(None, {"x": X, "z": X[:2]})
    for strict in (InferenceSession(proto, cpu), InferenceSession(proto, free_dimension_bounds={"n": (1, 9)})):
        with pytest.raises(webnn.ValidationError, match="n is 3"):
            strict.run(None, uneven)


def test_uneven_feeds_are_refused_as_such_once_the_file_is_gone(tmp_path):
    onnx.save(model("g (float[n] x, float[n] z) => (y) { y = Add(x, z) }"), path := tmp_path / "m.onnx")
    session = InferenceSession(path)
    path.unlink()
    with pytest.raises(webnn.ValidationError, match="n is 3") as caught:
        session.run(None, {"x": X, "z": X[:2]})
    assert "has changed or gone" in str(caught.value.__cause__)


def test_overridable_initializers_can_be_fed(context, tmp_path):
    (path := tmp_path / "m.onnx").write_bytes(TUNABLE)
    session, theirs = InferenceSession(path, context), peer(TUNABLE)
    path.unlink()
    assert described(session.get_overridable_initializers()) == described(theirs.get_overridable_initializers())
    assert described(session.get_inputs()) == described(theirs.get_inputs())
    for extra in [{}, {"w": X}, {"w": -X}, {"w": X[:1]}, {"v": X[1:2]}, {"w": X, "v": X[2:]}, {"w": None}, {}] * 2:
        assert_same(session.run(None, FEEDS | extra), theirs.run(None, FEEDS | extra))
    with pytest.raises(webnn.ValidationError, match=r"input 'v' has shape \[3\], but \[1\] is expected"):
        session.run(None, FEEDS | {"v": X})


def test_a_later_change_to_the_callers_proto_is_not_compiled():
    session = InferenceSession(proto := onnx.load_from_string(TUNABLE))
    proto.graph.node[0].op_type = "Sub"
    assert session.run(None, FEEDS | {"w": X})[0].tolist() == [4, -8, 12]


def test_the_weights_of_an_old_model_cannot_be_fed():
    proto = onnx.load_from_string(TUNABLE)
    proto.ir_version = 3
    assert both(lambda ort: ort.InferenceSession(proto.SerializeToString()).get_overridable_initializers()) == []
    with pytest.raises(webnn.NotSupportedError, match="'w' is a weight, which cannot be fed before IR version 4"):
        InferenceSession(proto).run(None, FEEDS | {"w": X})


def test_an_active_adapter_feeds_its_parameters(tmp_path):
    stored, adapter, run_options = onnxruntime.AdapterFormat(), onnxruntime.LoraAdapter(), onnxruntime.RunOptions()
    stored.set_parameters({"w": (value := onnxruntime.OrtValue.ortvalue_from_numpy(f32([1, 2, 3])))})
    stored.export_adapter(str(tmp_path / "a.onnx_adapter"))
    adapter.Load(str(tmp_path / "a.onnx_adapter"))
    run_options.add_active_adapter(adapter)

    def program(ort):
        session = ort.InferenceSession(TUNABLE, options())
        return [session.run(None, FEEDS, x)[0].tolist() for x in (run_options, ort.RunOptions(), run_options)]

    assert both(program) == [(2 * (X + value.numpy())).tolist(), [22, 16, 26], [4, 0, 12]]
    for ort in (onnxruntime, webnn.onnx):
        with pytest.raises(engine.InvalidArgument, match="Invalid input name: w"):
            ort.InferenceSession(SHIFT, options()).run(None, FEEDS, run_options)


def test_feeds_may_be_ort_values_or_none():
    feeds = {"x": onnxruntime.OrtValue.ortvalue_from_numpy(X), "absent": None}
    assert both(lambda ort: ort.InferenceSession(DOUBLE).run([], feeds))[0].tolist() == [2, -4, 6]


def test_output_names_may_be_a_view_or_a_generator():
    def program(ort):
        session, values = ort.InferenceSession(DOUBLE), {"x": ort.OrtValue.ortvalue_from_numpy(X)}
        results = [session.run(names, FEEDS) for names in ({"y": 0}.keys(), (x.name for x in session.get_outputs()))]
        return [*results, [x.numpy() for x in session.run_with_ort_values(map(str, "y"), values)]]

    assert np.array_equal(both(program), [[2 * X]] * 3)


# Run options.


def test_run_options_by_name_or_by_position(context):
    session, run_options = InferenceSession(DOUBLE, context), onnxruntime.RunOptions()
    run_options.add_run_config_entry("memory.enable_memory_arena_shrinkage", "cpu:0")
    for _ in range(2):
        results = [session.run(None, FEEDS, run_options), session.run(None, input_feed=FEEDS, run_options=run_options)]
        assert_same([y for (y,) in results], [2 * X] * 2)
        run_options.terminate = True
        with pytest.raises(webnn.OperationError, match="terminate flag"):
            session.run(None, FEEDS, run_options)
        assert_same(session.run(None, FEEDS, None), [2 * X])
        run_options.terminate = False
    with pytest.raises(webnn.ValidationError, match="run_options must be a RunOptions"):
        session.run(None, FEEDS, run_options={})


def test_terminate_stops_a_fallback_from_another_thread(cpu):
    session, binding = (session := InferenceSession(COUNTING, cpu)), session.io_binding()
    for name, value in ENDLESS.items():
        binding.bind_cpu_input(name, value)
    binding.bind_ortvalue_output("y", cpu.create_tensor([3]))
    for run in [
        lambda x: session.run(None, ENDLESS, x),
        lambda x: session.run_async(None, ENDLESS, run_options=x).result(),
        lambda x: session.run_with_iobinding(binding, x),
    ]:
        with pytest.raises(webnn.OperationError, match="terminate flag"):
            run(terminating(0.05))
        assert_same(session.run(None, {"x": X, "trips": np.array(1)}), [-X])


def test_terminate_stops_a_graph_at_its_next_node_and_no_other_run(cpu):
    body = " ".join(f"a{i + 1} = MatMul(a{i}, a0)" for i in range(600))
    session = InferenceSession(model(f"g (float[n, n] a0) => (a600) {{ {body} }}"), cpu)
    large, small = {"a0": np.eye(2048, dtype="f")}, {"a0": np.eye(2, dtype="f")}  # All of the first takes a minute.
    start, run_options = time.monotonic(), onnxruntime.RunOptions()
    promise = session.run_async(None, large, run_options=run_options)
    time.sleep(0.1)
    run_options.terminate = True
    assert_same(session.run(None, small, onnxruntime.RunOptions()), [small["a0"]])
    assert "terminate flag" in str(promise.exception())
    assert time.monotonic() - start < 20


def test_a_lost_context_stops_a_run_that_has_options(cpu):
    session, run_options = InferenceSession(COUNTING, cpu), onnxruntime.RunOptions()
    threading.Timer(0.05, cpu.destroy).start()
    with pytest.raises(webnn.InvalidStateError, match="the context is lost"):
        session.run(None, ENDLESS, run_options)
    assert not run_options.terminate


# Callbacks.


def test_run_async_reports_to_a_callback():
    def program(ort):
        session, reports, seen = ort.InferenceSession(DOUBLE, options(intra_op_num_threads=2)), queue.Queue(), []

        def callback(results, user_data, error):
            reports.put((results, user_data, bool(error), threading.current_thread() is threading.main_thread()))

        for start in [
            lambda: session.run_async(None, FEEDS, callback, "first"),
            lambda: session.run_async(output_names=["y"], input_feed=FEEDS, callback=callback, user_data=None),
            lambda: session.run_async(["z"], FEEDS, callback, 3),
            lambda: session.run_async(None, FEEDS, callback, 4, stopped),
        ]:
            start()
            seen.append(reports.get(timeout=30))
        return seen

    stopped = terminating()
    assert [report[1:3] for report in both(program)] == [("first", False), (None, False), (3, True), (4, True)]


def test_a_callback_may_block_raise_or_outlive_its_session(monkeypatch):
    raised, barrier = queue.Queue(), threading.Barrier(2, timeout=30)
    monkeypatch.setattr(threading, "excepthook", lambda report: raised.put(report.exc_value))

    def callback(results, user_data, error):
        barrier.wait()
        raise KeyError(results[0].tolist())

    for _ in range(2):
        InferenceSession(DOUBLE, options(intra_op_num_threads=5)).run_async(None, FEEDS, callback, None)
    gc.collect()
    assert [raised.get(timeout=30).args for _ in range(2)] == [([2, -4, 6],)] * 2


# Forks.


@pytest.mark.skipif(not hasattr(os, "fork"), reason="This platform cannot fork.")
def test_a_forked_process_opens_its_inherited_sessions_again():
    script = f"""
        import multiprocessing, numpy as np, webnn, webnn.onnx as ort
        from concurrent.futures import ThreadPoolExecutor
        source, feeds, options = {SHIFT!r}, dict(x=np.ones(3, "f")), ort.SessionOptions()
        options.intra_op_num_threads = 2
        options.add_initializer("w", value := ort.OrtValue.ortvalue_from_numpy(np.full(3, 4, "f")))
        plain, tuned, bound, awaited, dropped, ended = (ort.InferenceSession(source, x) for x in [None, *[options] * 5])
        strict, binding = ort.InferenceSession(source, webnn.default_context()), bound.io_binding()
        binding.bind_cpu_input("x", feeds["x"])
        binding.bind_output("y")
        ended.destroy()

        def outcome(session):
            try:
                return int(session.run(None, feeds, ort.RunOptions())[0][0])
            except webnn.InvalidStateError:
                return "lost"

        def work():
            dropped.destroy()
            bound.run_with_iobinding(binding)
            with ThreadPoolExecutor(4) as pool:
                print(*pool.map(outcome, [tuned] * 4), tuned.context._backend.settings.threads)
            results = plain.run(None, feeds), binding.copy_outputs_to_cpu(), awaited.run_async(None, feeds).result()
            print(*(int(y[0]) for (y,) in results), *map(outcome, (strict, dropped, ended)), flush=True)

        def in_child(target, *args):
            (child := multiprocessing.get_context("fork").Process(target=target, args=args)).start()
            child.join()

        plain.run(None, feeds), outcome(tuned)
        in_child(work)
        in_child(in_child, work)
        print(*map(outcome, (plain, tuned, strict, dropped)))
    """
    assert python(script).splitlines() == ["5 5 5 5 2", "11 5 5 lost lost lost"] * 2 + ["11 5 11 5"]


# Subclasses.


class Counting(InferenceSession):
    def __init__(self, source, label):
        super().__init__(source, sess_options=options(intra_op_num_threads=1), providers=[CPU])
        self.label, self._inputs, self._providers = label, [], "its own"

    def run(self, output_names, input_feed, run_options=None):
        self._inputs.append(list(input_feed))
        return super().run(output_names, input_feed, run_options)


class Picklable(InferenceSession):
    """The usual way to send onnxruntime's sessions to other processes."""

    def __init__(self, source, **keywords):
        super().__init__(source, **keywords)
        self.source = source

    def __getstate__(self):
        return {"source": self.source}

    def __setstate__(self, state):
        self.__init__(state["source"])


def test_a_pickle_of_an_earlier_release_opens():
    class Earlier:
        def __reduce__(self):
            return _reopened, (SHIFT, None, {"n": 3}, None, "cpu", True)

    session = pickle.loads(pickle.dumps(Earlier()))
    assert (session.get_inputs()[0].shape, session.run(None, FEEDS)[0].tolist()) == ([3], [11, 18, 33])


def test_subclasses_run_and_are_pickled():
    counting = Counting(SHIFT, "mine")
    counting.run(None, FEEDS)
    copies = pickle.loads(pickle.dumps([counting, Picklable(SHIFT, providers=[CPU])]))
    assert [(type(x), x.run(None, FEEDS)[0].tolist()) for x in copies] == [
        (x, [11, 18, 33]) for x in (Counting, Picklable)
    ]
    assert (copies[0].label, copies[0]._inputs, copies[0].context._backend.settings.threads) == ("mine", [["x"]] * 2, 1)
