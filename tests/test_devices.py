"""Choosing a device, on made-up lists, and losing one."""

from types import SimpleNamespace

import pytest

import webnn
from webnn import Device
from webnn._backends.devices import CPU, REFERENCE, Trial, preferred
from webnn._runtime import device_choice

DISCRETE = Device("cuda", "gpu", "", discrete=True)
INTEGRATED = Device("webgpu", "gpu", "")
EMULATED = Device("webgpu", "gpu", "", software=True)
NPU = Device("qnn", "npu", "")
OTHER_CPU = Device("openvino", "cpu", "")


@pytest.mark.parametrize(
    ("extra", "choices"),
    [
        ([], [CPU, CPU, CPU]),
        ([EMULATED, OTHER_CPU], [CPU, CPU, CPU]),
        ([INTEGRATED], [INTEGRATED, INTEGRATED, INTEGRATED]),
        ([DISCRETE], [DISCRETE, DISCRETE, CPU]),
        ([INTEGRATED, DISCRETE], [DISCRETE, DISCRETE, INTEGRATED]),
        ([NPU], [CPU, CPU, NPU]),
        ([INTEGRATED, NPU, DISCRETE], [DISCRETE, DISCRETE, NPU]),
    ],
)
def test_policies(extra, choices):
    for devices in ([REFERENCE, CPU, *extra], [*extra, CPU, REFERENCE]):
        assert [preferred(devices, policy)[0] for policy in ("default", "high-performance", "low-power")] == choices
        assert preferred(devices, "fallback") == [CPU]


@pytest.fixture
def broken_cuda(monkeypatch):
    monkeypatch.setattr(device_choice, "installed_devices", lambda: [CPU, REFERENCE, DISCRETE, INTEGRATED])
    monkeypatch.setattr(device_choice, "_trial", lambda device: Trial("it has no driver" * (device == DISCRETE)))


def test_a_device_that_does_not_work_is_not_offered(broken_cuda):
    assert webnn.devices() == [CPU, REFERENCE, INTEGRATED]
    assert [device_choice.choose_device(wanted, "default") for wanted in (None, "gpu", INTEGRATED)] == [INTEGRATED] * 3
    with pytest.raises(webnn.NotSupportedError, match="it is installed, but it has no driver"):
        webnn.create_context(device="cuda")
    with pytest.raises(webnn.NotSupportedError, match=r"builds with DirectML are too old.*onnxruntime-ep-webgpu"):
        webnn.create_context(device="directml")


def test_the_fallback_policy_is_the_cpu_alone(broken_cuda, monkeypatch):
    monkeypatch.setenv("WEBNN_DEVICE", "webgpu")
    assert webnn.create_context(accelerated=False).device == CPU
    assert webnn.create_context(accelerated=False, power_preference="high-performance").device == CPU
    with pytest.raises(webnn.ValidationError, match="for the CPU alone"):
        webnn.create_context("fallback", device="webgpu")


def failing_graph(context, message):
    def fail(*args):
        raise RuntimeError(message)

    b = webnn.MLGraphBuilder(context)
    graph = b.build({"y": b.neg(b.input("x", [1]))})
    program = graph._executable.program
    program._held.value = SimpleNamespace(run=fail, run_with_iobinding=fail)
    program._bind = lambda *args: (None, [])
    return graph


@pytest.mark.parametrize(
    "message",
    [
        "WebGPU device lost (3): reset",
        "[Device] is lost",
        "CUDA failure 700: an illegal memory access",
        "CUDA error cudaErrorIllegalAddress:an illegal memory access was encountered",
        "CUDA error cudaErrorLaunchFailure:unspecified launch failure",
        "CUDA error 716 (cudaErrorMisalignedAddress): misaligned address",
        "CUDA Error: an illegal instruction was encountered",
        "CUDA failure 214: uncorrectable ECC error encountered",
        "NPU crashed. SSR detected. Caused QNN graph execute error. Error code: 1007",
        "DXGI_ERROR_DEVICE_REMOVED",
    ],
)
@pytest.mark.parametrize("blocking", [False, True])
def test_an_error_that_means_the_device_is_gone_loses_only_that_context(cpu, message, blocking):
    context = webnn.create_context(device="cpu")
    graph, (x, y) = failing_graph(context, message), (context.create_tensor([1], readable=True) for _ in range(2))
    if blocking:
        with pytest.raises(webnn.InvalidStateError, match="the context is lost"):
            context.compute(graph, {"x": [1]})
    else:
        context.dispatch(graph, {"x": x}, {"y": y})
    assert message in context.lost.result().message
    assert y.destroyed
    for other in (cpu, webnn.create_context(device="cpu")):
        assert other.create_tensor([1], readable=True).numpy().tolist() == [0]


@pytest.mark.parametrize(
    "message",
    [
        "CUDA failure 2: out of memory",
        "CUDA error cudaErrorMemoryAllocation:out of memory",
        "CUDA error cudaErrorInvalidConfiguration:invalid configuration argument",
        "CUDA failure 701: too many resources requested for launch",
    ],
)
def test_any_other_error_fails_only_its_dispatch(cpu, message):
    x, y = (cpu.create_tensor([1], readable=True) for _ in range(2))
    cpu.dispatch(failing_graph(cpu, message), {"x": x}, {"y": y})
    with pytest.raises(webnn.OperationError, match=message.rpartition(":")[2].strip()):
        y.numpy()
    assert not cpu.lost.done()
