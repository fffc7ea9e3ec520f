"""Execution providers that this computer lacks, on an engine that claims to have them but runs on the CPU."""

import functools
import json
import sys
from types import SimpleNamespace

import numpy as np
import onnx
import onnxruntime
import pytest
from click.testing import CliRunner
from onnx import helper
from support import unary

import webnn
from webnn._backends import devices
from webnn._backends.ort import backend, cuda, engine, plugins, providers, tables
from webnn._cli import main
from webnn._conformance import runner
from webnn._runtime import device_choice


class Engine:
    """Stands in for the providers of the installed engine. `opened` has the provider and options of each session."""

    def __init__(self, monkeypatch):
        self.compiled_in, self.plugins, self.libraries, self.opened, self.models = [], [], {}, [], []
        self.error, self.rounds, self.takes_nodes, self._requested = None, False, True, None
        monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: [*self.compiled_in, "CPUExecutionProvider"])
        monkeypatch.setattr(onnxruntime, "get_ep_devices", lambda: self.plugins)
        monkeypatch.setattr(onnxruntime, "register_execution_provider_library", self._register)
        monkeypatch.setattr(onnxruntime.SessionOptions, "add_provider_for_devices", self._request)
        monkeypatch.setattr(backend, "gpu_of", lambda provider: None)

    def add(self, name, kind, vendor="", path="", **metadata):
        hardware = SimpleNamespace(type=SimpleNamespace(name=kind), vendor=vendor, metadata={})
        metadata["library_path"] = path
        self.plugins.append(SimpleNamespace(ep_name=name, ep_metadata=metadata, device=hardware))

    def _register(self, name, path):
        for kind in self.libraries.get(path, ()):
            self.add(name, kind, path=path)  # As QNN's does, the provider takes the name that it is registered under.

    def _request(self, found, options):
        self._requested = found[0].ep_name, options

    def open(self, model, options, providers, **keywords):
        name, given = providers[0] if providers else self._requested
        self.opened.append((plugins.provider_name(name), given))
        self.models.append(proto := onnx.ModelProto.FromString(model))
        if name == "CPUExecutionProvider":
            return onnxruntime.InferenceSession(model, options, **keywords)
        if self.rounds:
            output, proto.graph.node[-1].output[0] = proto.graph.node[-1].output[0], "exact"
            proto.graph.node.append(helper.make_node("Cast", ["exact"], ["half"], to=onnx.TensorProto.FLOAT16))
            proto.graph.node.append(helper.make_node("Cast", ["half"], [output], to=onnx.TensorProto.FLOAT))
        real = onnxruntime.InferenceSession(proto.SerializeToString(), options, ["CPUExecutionProvider"])._sess
        return SimpleNamespace(_sess=Session(self, real), get_providers=lambda: [name])


class Session:
    def __init__(self, engine, real):
        self.engine, self.real = engine, real

    def get_provider_graph_assignment_info(self):
        return [] if self.engine.takes_nodes else self.real.get_provider_graph_assignment_info()

    def __getattr__(self, name):
        if self.engine.error:
            raise RuntimeError(self.engine.error)
        return getattr(self.real, name)


@pytest.fixture
def ort(monkeypatch):
    def forget():
        devices.trials.clear()
        for cached in (cuda.preload_libraries, device_choice._warn_once):
            cached.cache_clear()

    # The real plugins stay registered, so the record of that is set aside rather than cleared.
    monkeypatch.setattr(plugins, "register_installed", functools.cache(plugins.register_installed.__wrapped__))
    binding = onnxruntime.SessionIOBinding
    monkeypatch.setattr(onnxruntime, "SessionIOBinding", lambda session: binding(getattr(session, "real", session)))
    monkeypatch.setitem(sys.modules, "openvino", None)  # As if it were not installed.
    monkeypatch.delenv("NVIDIA_TF32_OVERRIDE", raising=False)
    fake = Engine(monkeypatch)
    token = engine.opener.set(fake.open)
    forget()
    yield fake
    forget()
    engine.opener.reset(token)


@pytest.fixture
def install(ort, tmp_path, monkeypatch):
    """Makes a plugin's package, whose library has devices of the given kinds."""
    packages = []

    def make(package, name, *kinds, source="get_ep_name, get_library_path = lambda: {!r}, lambda: {!r}"):
        (tmp_path / package).mkdir()
        (tmp_path / package / "__init__.py").write_text(source.format(f"{name}ExecutionProvider", package))
        ort.libraries[package] = kinds
        packages.append(package)
        monkeypatch.syspath_prepend(tmp_path)

    yield make
    for package in packages:
        sys.modules.pop(package, None)


def accelerators():
    return [(device.name, device.kind) for device in webnn.devices()[2:]]


def test_providers_and_plugins_become_devices(ort):
    ort.compiled_in = [f"{name}ExecutionProvider" for name in ("Tensorrt", "CUDA", "Azure")]
    for name, kind, vendor in [("WebGpu", "GPU", "Intel"), ("WebGpu", "GPU", "NVIDIA"), ("OpenVINO", "NPU", "Intel")]:
        ort.add(f"{name}ExecutionProvider", kind, vendor)
    ort.add("OpenVINOExecutionProvider", "GPU", "Intel")
    ort.add("OpenVINOExecutionProvider.AUTO", "GPU", "Intel", ov_meta_device="AUTO")
    ort.add("NovelExecutionProvider", "NPU")
    assert [(device.name, device.kind, device.discrete) for device in webnn.devices()[2:]] == [
        ("cuda", "gpu", True),
        ("tensorrt", "gpu", True),
        ("openvino", "npu", False),
        ("openvino-gpu", "gpu", False),
        ("novel", "npu", False),
        ("webgpu", "gpu", True),
    ]


def test_installed_plugins_are_registered_with_options_for_each_kind(ort, install):
    install("onnxruntime_qnn", "QNN", "CPU", "GPU", "NPU")
    install("onnxruntime_ep_openvino", "OpenVINO", "GPU", "CPU")
    install("onnxruntime_ep_other", "Other", "GPU", source="ep_name, library_path = lambda: {!r}, lambda: {!r}")
    assert accelerators() == [
        ("openvino", "gpu"), ("openvino-cpu", "cpu"), ("other", "gpu"), ("qnn", "npu"), ("qnn-gpu", "gpu"),
    ]  # fmt: skip
    float32 = {"INFERENCE_PRECISION_HINT": "f32"}
    assert [options for _, options in ort.opened] == [
        {"load_config": json.dumps({"GPU": float32})},
        {"load_config": json.dumps({"CPU": float32})},
        {},
        {"backend_type": "htp"},
        {"backend_type": "gpu"},
    ]
    assert "QNNExecutionProvider" not in [item.ep_name for item in ort.plugins]  # The program can still register it.


def test_openvino_itself_takes_the_plain_names_from_its_plugin(ort, install, monkeypatch):
    install("onnxruntime_ep_openvino", "OpenVINO", "GPU", "CPU")
    monkeypatch.setattr(providers, "has_openvino", lambda: True)
    assert accelerators() == [("ort-openvino", "gpu"), ("ort-openvino-cpu", "cpu")]
    assert tables.table_for("ort-openvino") is tables.OPENVINO


def test_a_plugin_that_the_program_registered_is_not_registered_again(ort, install):
    install("onnxruntime_qnn", "QNN", "NPU")
    onnxruntime.register_execution_provider_library("QNNExecutionProvider", "onnxruntime_qnn")
    assert (accelerators(), len(ort.plugins)) == ([("qnn", "npu")], 1)


def test_a_plugin_that_cannot_load_is_named_and_harms_no_other(ort, install):
    install("onnxruntime_qnn", "QNN", source="raise OSError('libcdsprpc.so is missing')")
    install("onnxruntime_ep_other", "Other", "GPU")
    assert accelerators() == [("other", "gpu")]
    with pytest.raises(webnn.NotSupportedError, match=r"onnxruntime_qnn cannot be loaded: libcdsprpc\.so is missing"):
        webnn.create_context(device="qnn")


def test_a_folder_in_the_working_folder_is_no_plugin(ort, install, tmp_path, monkeypatch):
    install("onnxruntime_ep_notes", "Notes", "GPU")
    monkeypatch.chdir(tmp_path)
    assert (accelerators(), "onnxruntime_ep_notes" in sys.modules) == ([], False)


def test_graphs_on_an_accelerator_are_compiled_once(ort):
    ort.add("NovelExecutionProvider", "GPU")
    context = webnn.create_context(device="novel", threads=2)
    ort.opened.clear()
    graphs = [unary(context, "neg", ["n"]) for _ in range(20)]
    assert [context.compute(graph, {"x": [1]})["y"] for graph in graphs] == [-1] * 20
    assert len(ort.opened) == 20


def test_a_provider_that_takes_no_node_is_not_offered(ort):
    ort.add("QNNExecutionProvider", "NPU")
    ort.takes_nodes = False
    assert accelerators() == []
    with pytest.raises(webnn.NotSupportedError, match="leaves even a matrix product to the CPU"):
        webnn.create_context(device="npu", precision="reduced")


@pytest.mark.parametrize(
    ("provider", "kind", "name", "cause"),
    [
        ("QNN", "NPU", "qnn", "in float16"),
        ("QNN", "NPU", "npu", "in float16"),
        ("OpenVINO", "NPU", "openvino", "in float16"),
        ("Tensorrt", None, "tensorrt", "in TF32"),
        ("NvTensorRTRTX", "GPU", "gpu", "in TF32"),
        ("Novel", "GPU", "novel", "with fewer bits"),
    ],
)
def test_a_device_that_rounds_float32_needs_reduced_precision(ort, provider, kind, name, cause):
    ort.add(f"{provider}ExecutionProvider", kind) if kind else ort.compiled_in.append(f"{provider}ExecutionProvider")
    ort.rounds = provider == "Novel"
    with pytest.raises(webnn.NotSupportedError, match=f'{cause}.*precision="reduced" allows that'):
        webnn.create_context(device=name)
    assert webnn.create_context(device=name, precision="reduced").device == webnn.devices()[-1]


def test_a_policy_passes_over_a_device_that_rounds_and_says_so(ort, caplog):
    ort.add("QNNExecutionProvider", "NPU")
    assert webnn.create_context("low-power").device.name == "cpu"
    assert "cpu is used rather than qnn, because it computes float32 in float16" in caplog.text
    assert webnn.create_context("low-power", precision="reduced").device.name == "qnn"


def test_float32_is_kept_where_an_option_can_do_that(ort, monkeypatch):
    ort.compiled_in = [f"{name}ExecutionProvider" for name in ("CUDA", "Tensorrt", "CoreML")]
    monkeypatch.setenv("NVIDIA_TF32_OVERRIDE", "0")
    for name in ("cuda", "tensorrt", "coreml"):
        webnn.create_context(device=name)
    assert [options for _, options in ort.opened] == [{"use_tf32": "0"}, {}, {"ModelFormat": "MLProgram"}]


def test_openvino_gets_recurrent_layers_without_a_branch(ort):
    ort.add("OpenVINOExecutionProvider", "GPU")
    b = webnn.MLGraphBuilder(webnn.create_context(device="openvino"))
    b.build({"y": b.gru(b.input("x", [2, 1, 3]), b.input("w", [1, 12, 3]), b.input("r", [1, 12, 4]), 2, 4)[0]})
    assert {"GRU", "If"} & {node.op_type for node in ort.models[-1].graph.node} == {"GRU"}


def test_cudas_libraries_are_loaded_before_its_first_session_and_in_silence(ort, monkeypatch, capsys):
    ort.compiled_in = ["CUDAExecutionProvider"]
    monkeypatch.setattr(onnxruntime, "preload_dlls", lambda: (ort.opened.append("preload"), print("Skip loading")))
    assert [webnn.create_context().device.name for _ in range(2)] == ["cuda", "cuda"]
    assert (ort.opened[0], ort.opened.count("preload"), capsys.readouterr().out) == ("preload", 1, "")


def test_missing_libraries_are_named_with_the_way_to_install_them(ort, monkeypatch, caplog):
    ort.compiled_in, ort.error = ["CUDAExecutionProvider"], "no provider"
    failure = "Failed to load libcublas.so.13: libcublas.so.13: cannot open shared object file"
    monkeypatch.setattr(onnxruntime, "preload_dlls", lambda: print(failure))
    with pytest.raises(webnn.NotSupportedError, match=r"libcublas\.so\.13 cannot be loaded.*gpu\[cuda,cudnn\]"):
        webnn.create_context(device="cuda")
    assert webnn.create_context().device.name == "cpu"
    assert "cpu is used rather than cuda, because libcublas.so.13" in caplog.text


def test_an_overwritten_gpu_package_is_noticed(ort, monkeypatch, tmp_path, caplog):
    (tmp_path / "capi").mkdir()
    (tmp_path / "capi" / "libonnxruntime_providers_cuda.so").touch()
    monkeypatch.setattr(onnxruntime, "__file__", str(tmp_path / "__init__.py"))
    with pytest.raises(webnn.NotSupportedError, match="overwritten onnxruntime-gpu; run `pip uninstall -y onnxruntime"):
        webnn.create_context(device="cuda")
    assert webnn.create_context().device.name == "cpu"
    assert "overwritten onnxruntime-gpu" in caplog.text


def lose(ort, device, error):
    context = webnn.create_context(device=device, precision="reduced")
    graph, ort.error = unary(context, "neg", [1]), error
    with pytest.raises(webnn.InvalidStateError, match="the context is lost"):
        context.compute(graph, {"x": [1]})


def test_cuda_is_not_offered_again_after_a_fatal_error(ort, caplog):
    ort.compiled_in = ["CUDAExecutionProvider", "TensorrtExecutionProvider"]
    lose(ort, "cuda", "CUDA error cudaErrorIllegalAddress:an illegal memory access was encountered")
    ort.error = None
    assert accelerators() == []
    with pytest.raises(webnn.NotSupportedError, match=r"illegal memory access.*only in a new process"):
        webnn.create_context(device="cuda")
    assert webnn.create_context().device.name == "cpu"
    assert "cpu is used rather than cuda, because CUDA had a fatal error" in caplog.text


@pytest.mark.parametrize("recovers", [False, True])
def test_another_lost_device_is_offered_again_only_if_it_works(ort, recovers):
    ort.add("QNNExecutionProvider", "NPU")
    lose(ort, "qnn", "NPU crashed. SSR detected during QNN graph execute.")
    ort.error = None if recovers else ort.error
    assert accelerators() == [("qnn", "npu")] * recovers


@pytest.mark.parametrize("version", ["1.24.4", "1.9.0", "1.31.1"])
def test_an_old_engine_is_refused_wherever_it_would_run(monkeypatch, reference, version):
    monkeypatch.setattr(onnxruntime, "__version__", version)
    monkeypatch.setattr(onnxruntime, "package_name", "onnxruntime-directml")
    x, y = (helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [name]) for name in "xy")
    graph = helper.make_graph([helper.make_node("Unique", ["x"], ["y"])], "fallback", [x], [y])
    model = helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 21)])
    for call in (
        webnn.devices,
        webnn.create_context,
        lambda: webnn.create_context(device="cpu"),
        lambda: webnn.onnx.InferenceSession(model, context=reference),
    ):
        with pytest.raises(webnn.NotSupportedError, match=f"onnxruntime-directml {version}.*pip uninstall"):
            call()
    assert reference.compute(unary(reference, "neg", [1]), {"x": np.ones(1)})["y"] == -1


@pytest.mark.parametrize("version", ["1.32.0.dev20261001", "1.100.0"])
def test_a_later_engine_is_accepted(monkeypatch, version):
    monkeypatch.setattr(onnxruntime, "__version__", version)
    assert webnn.create_context(device="cpu").device.name == "cpu"


def test_the_command_line_can_allow_reduced_precision(ort, tmp_path):
    ort.add("QNNExecutionProvider", "NPU")
    unary(webnn.create_context(device="cpu"), "neg", [1]).save(path := tmp_path / "graph.safetensors")
    refused, allowed = (
        CliRunner().invoke(main, ["run", str(path), "--device", "qnn", "--json", *more])
        for more in ([], ["--precision", "reduced"])
    )
    assert (refused.exit_code, "in float16" in refused.stderr) == (2, True)
    assert json.loads(allowed.stdout)["devices"] == ["qnn"]
    assert runner.open_context("qnn").device.name == "qnn"
