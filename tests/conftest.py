import os

import pytest

import webnn

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # Some tests import the engine themselves, as a peer.
os.environ.pop("WEBNN_DEVICE", None)


@pytest.fixture(params=["reference", "cpu"])
def context(request):
    with webnn.create_context(device=request.param) as context:
        yield context


@pytest.fixture
def cpu():
    with webnn.create_context(device="cpu") as context:
        yield context


@pytest.fixture
def reference():
    with webnn.create_context(device="reference") as context:
        yield context


@pytest.fixture
def b(context):
    return webnn.MLGraphBuilder(context)
