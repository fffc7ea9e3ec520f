"""Loading OpenVINO, its devices, and the choice of it for bfloat16. Hardware that is absent has stand-ins."""

import os
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from support import linux_only, python, unary

import webnn
from webnn._backends import cpu_engines, devices
from webnn._backends.openvino import discovery, library
from webnn._runtime import device_choice

USE = """
    import sys, webnn
    def use(**options):
        context = webnn.create_context(**options)
        b = webnn.MLGraphBuilder(context)
        x = b.input("x", [256, 256])
        graph = b.build({"y": b.matmul(x, x)})
        return graph.devices[0].name, float(context.compute(graph, {"x": [[1] * 256] * 256})["y"][0, 0])
"""
# It records what the real package would send.
TELEMETRY = """
import sys
events = sys.modules["__main__"].__dict__.setdefault("events", [])
events.append("imported")
class Telemetry:
    def __init__(self, **options): pass
    def send_event(self, *event): events.append(event[1])
"""


def test_no_telemetry_is_loaded_and_the_programs_own_converter_is_as_it_was(tmp_path):
    package, home = tmp_path / "openvino_telemetry", tmp_path / "home"
    package.mkdir(), home.mkdir()
    (package / "__init__.py").write_text(TELEMETRY)
    (package / "backend.py").write_text("backend_ga4 = None")
    script = """
        events = []
        print(use(device="openvino"), len(webnn.devices()) > 2, events)
        import openvino
        print([*events], hasattr(openvino, "no_such_name"), callable(openvino.convert_model), events)
    """
    path = os.pathsep.join([str(tmp_path), *sys.path])
    environment = {**os.environ, "PYTHONPATH": path, "HOME": str(home), "USERPROFILE": str(home)}
    assert python(USE, script, env=environment).splitlines() == [
        "('openvino', 256.0) True []",
        "[] False True ['imported', 'import']",
    ]
    assert list(home.iterdir()) == []


def test_other_contexts_do_not_load_it():
    script = """
        from webnn._backends.openvino import discovery
        discovery._may_have_accelerator = lambda: False
        print(use(), use(device="cpu"), use(compute_policy="low-power"), "openvino" in sys.modules)
    """
    assert python(USE, script) == "('cpu', 256.0) " * 3 + "False"


@linux_only
def test_a_forked_child_runs_on_one_thread_and_says_so():
    script = """
        import logging, os, signal, warnings
        warnings.simplefilter("ignore")
        logging.basicConfig(stream=sys.stdout, format="%(message)s")
        held = webnn.create_context(device="openvino", threads=2)
        b = webnn.MLGraphBuilder(held)
        graph = b.build({"y": b.neg(b.input("x", [1 << 20]))})
        held.compute(graph, {"x": [1] * (1 << 20)})
        if not os.fork():
            signal.alarm(60)
            print(use(device="openvino", threads=2), flush=True)
            sys.exit()
        print(os.wait()[1], use(device="openvino", threads=2))
    """
    warning, *results = python(USE, script).splitlines()
    assert ("runs on one thread" in warning, results) == (True, ["('openvino', 256.0)", "0 ('openvino', 256.0)"])


@pytest.fixture(autouse=True)
def _fresh_device_search():
    def forget():
        devices.trials.clear()
        for cached in (discovery._search, device_choice._warn_once):
            cached.cache_clear()

    forget()
    yield
    forget()


@pytest.fixture
def absent(monkeypatch):
    monkeypatch.setitem(sys.modules, "openvino", None)


def test_without_it_the_error_names_the_extra(absent):
    assert [device.name for device in cpu_engines()] == ["cpu"]
    for name in ("openvino", "openvino-gpu"):
        with pytest.raises(webnn.NotSupportedError, match="install the extra `openvino`"):
            webnn.create_context(device=name)


def test_a_folder_of_its_name_is_not_it(monkeypatch, tmp_path):
    (tmp_path / "openvino").mkdir()
    monkeypatch.delitem(sys.modules, "openvino", raising=False)
    monkeypatch.setattr(sys, "path", [str(tmp_path)])
    assert not devices.has_openvino()


def test_an_old_version_is_refused(monkeypatch):
    monkeypatch.setattr(library.openvino(), "__version__", "2025.4.1-20426-82bbf0292c5")
    with pytest.raises(webnn.NotSupportedError, match=r"OpenVINO 2025\.4\.1 is too old"):
        library.openvino.__wrapped__()


class Core:
    """Claims to have these accelerators, and compiles for the processor in their place."""

    def __init__(self, real):
        self.real, self.hardware, self.compiled, self.error = real, {}, [], None

    def __getattr__(self, name):
        return getattr(self.real, name)

    @property
    def available_devices(self):
        return ["CPU", *self.hardware]

    def get_property(self, device, name):
        if device == "CPU":
            return self.real.get_property(device, name)
        description, kind = self.hardware[device]
        return {"FULL_DEVICE_NAME": description, "DEVICE_TYPE": SimpleNamespace(name=kind)}[name]

    def compile_model(self, model, device, properties):
        self.compiled.append((device, properties))
        if self.error:
            raise RuntimeError(self.error)
        stand_in = {"INFERENCE_PRECISION_HINT": "f32", "NUM_STREAMS": 0}
        return self.real.compile_model(model, "CPU", stand_in)


@pytest.fixture
def core(monkeypatch):
    fake = Core(library.core())
    monkeypatch.setattr(library, "core", lambda: fake)
    monkeypatch.setattr(discovery, "_may_have_accelerator", lambda: True)
    return fake


def test_its_best_gpu_and_its_npu_are_devices(core):
    core.hardware = {
        "GPU.0": ("Intel(R) UHD Graphics", "INTEGRATED"),
        "GPU.1": ("NVIDIA GeForce", "DISCRETE"),
        "GPU.2": ("Intel(R) Arc(TM) A770", "DISCRETE"),
        "NPU": ("Intel(R) AI Boost", "INTEGRATED"),
    }
    found = [(x.name, x.kind, x.discrete) for x in webnn.devices() if x.name.startswith("openvino")]
    assert found == [("openvino", "cpu", False), ("openvino-gpu", "gpu", True), ("openvino-npu", "npu", False)]
    context = webnn.create_context(device="openvino-gpu")
    graph = unary(context, "neg", [1])
    assert (context.compute(graph, {"x": [1]})["y"], graph.devices) == (-1, [context.device])
    device, properties = core.compiled[-1]
    assert (device, properties["INFERENCE_PRECISION_HINT"]) == ("GPU.2", "f32")
    with pytest.raises(webnn.NotSupportedError, match='in float16; precision="reduced" allows that'):
        webnn.create_context(device="npu")
    assert webnn.create_context("low-power", precision="reduced").device.name == "openvino-npu"


def test_a_gpu_that_is_gone_loses_its_context(core):
    core.hardware = {"GPU": ("Intel(R) UHD Graphics", "INTEGRATED")}
    context = webnn.create_context(device="openvino-gpu")
    core.error = "Exception from src/ocl_stream.cpp:365:\n[GPU] clFlush, error code: -5 CL_OUT_OF_RESOURCES"
    with pytest.raises(webnn.Error):
        unary(context, "neg", [1])
    assert "is gone: OpenVINO reports: [GPU] clFlush" in context.lost.result(0).message
    assert "openvino-gpu" not in [device.name for device in webnn.devices()]


@pytest.mark.parametrize(
    ("vendors", "expected"), [([], False), (["0x10de"], False), (["0x1002", "0x8086"], True)], ids=str
)
def test_only_intels_hardware_makes_a_policy_load_it(monkeypatch, tmp_path, vendors, expected):
    for number, vendor in enumerate(vendors):
        (tmp_path / f"render{number}").write_text(f"{vendor}\n")
    monkeypatch.setattr(discovery, "_VENDOR_FILES", [str(tmp_path / "render*")])
    monkeypatch.setattr(discovery, "_WSL_GPU", str(tmp_path / "dxg"))
    monkeypatch.setattr(sys, "platform", "linux")
    assert discovery._may_have_accelerator() == expected


@pytest.mark.parametrize(
    ("precision", "native", "float_type", "group"),
    [
        ("full", True, "f32", 0),
        ("reduced", True, "f32", None),
        ("bfloat16", False, "f32", None),
        ("bfloat16", True, "bf16", None),
    ],
)
def test_precision_is_lowered_only_as_far_as_it_is_allowed(core, monkeypatch, precision, native, float_type, group):
    monkeypatch.setattr(library, "has_bfloat16", lambda: native)
    b = webnn.MLGraphBuilder(webnn.create_context(device="openvino", precision=precision))
    b.build({"y": b.matmul(b.input("x", [4, 4]), b.constant(np.eye(4, dtype=np.float32)))})
    names = "INFERENCE_PRECISION_HINT", "KV_CACHE_PRECISION", "DYNAMIC_QUANTIZATION_GROUP_SIZE"
    assert list(map(core.compiled[-1][1].get, names)) == [float_type, float_type, group]


def test_bfloat16_takes_it_on_a_processor_that_has_that(monkeypatch, caplog):
    monkeypatch.setattr(library, "has_bfloat16", lambda: True)

    def chosen(*policy, **options):
        return webnn.create_context(*policy, **options).device.name

    assert [chosen(x, precision="bfloat16") for x in ("default", "low-power", "fallback")] == ["openvino"] * 3
    assert [chosen(), chosen(precision="reduced"), chosen(precision="bfloat16", device="cpu")] == ["cpu"] * 3
    monkeypatch.setenv("WEBNN_DEVICE", "cpu")
    assert [chosen(x, precision="bfloat16") for x in ("default", "fallback")] == ["cpu"] * 2
    assert caplog.text == ""


@pytest.mark.parametrize("installed", [True, False])
def test_otherwise_bfloat16_takes_the_cpu_and_says_why_once(monkeypatch, request, caplog, installed):
    monkeypatch.setattr(library, "has_bfloat16", lambda: False)
    if not installed:
        request.getfixturevalue("absent")
    assert [webnn.create_context(precision="bfloat16").device.name for _ in range(2)] == ["cpu", "cpu"]
    assert caplog.text.count("no instructions for it" if installed else "install the extra `openvino`") == 1
