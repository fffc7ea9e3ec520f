import os
import threading

import pytest
import wpt
from support import reseed

import webnn

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # Some tests import the engine themselves, as a peer.
os.environ.pop("WEBNN_DEVICE", None)
DEVICES = os.environ.get("WEBNN_TEST_DEVICES", "reference cpu").split()
collect_ignore = {"webgpu": [], "cuda": ["test_webgpu.py"]}.get(" ".join(DEVICES), ["test_gpu.py", "test_webgpu.py"])


def pytest_configure(config):
    config.addinivalue_line("markers", "test_data(folder): it needs this folder of the test data")


def pytest_runtest_setup(item):
    reseed(item.name)
    for mark in item.iter_markers("test_data"):
        wpt.require(*mark.args)


@pytest.fixture(scope="session")
def isolated_on():
    """Gives an isolated context on a device. A process is slow to start, so tests share it until one loses it."""
    contexts = {}

    def get(device):
        if device not in contexts or contexts[device].lost.done():
            contexts[device] = webnn.create_context(device=device, isolated=True)
        return contexts[device]

    yield get
    for context in contexts.values():
        context.destroy()


@pytest.fixture(params=DEVICES)
def context(request, isolated_on):
    if request.param.endswith("-isolated"):
        yield isolated_on(request.param.removesuffix("-isolated"))
    else:
        with webnn.create_context(device=request.param) as context:
            yield context


@pytest.fixture
def cpu():
    with webnn.create_context(device="cpu") as context:
        yield context


@pytest.fixture(scope="module")
def one_thread():
    with webnn.create_context(device="cpu", threads=1) as context:
        yield context


@pytest.fixture
def cached(tmp_path):
    """A context on the CPU whose cache of graphs is in `tmp_path`."""
    with webnn.create_context(device="cpu", cache_dir=tmp_path) as context:
        yield context


@pytest.fixture
def reference():
    with webnn.create_context(device="reference") as context:
        yield context


@pytest.fixture
def b(context):
    return webnn.MLGraphBuilder(context)


@pytest.fixture
def hold(context):
    """Call it to stall the context's timeline, as a long dispatch would. It returns the function that lets go."""
    gate = threading.Event()

    def stall():
        context._timeline.post(gate.wait)
        return gate.set

    yield stall
    gate.set()


@pytest.fixture
def double(context):
    """A graph for y = 2x, on three floats."""
    b = webnn.MLGraphBuilder(context)
    x = b.input("x", [3])
    return b.build({"y": b.add(x, x)})


@pytest.fixture
def tensors(context):
    """Three readable and writable tensors that suit `double`."""
    return [context.create_tensor([3], readable=True, writable=True) for _ in range(3)]
