"""The graphs of the web-platform-tests and the edge cases, an operator at a time."""

import numpy as np
import pytest
import wpt

import webnn
from webnn._conformance import graphs
from webnn._conformance.compare import compare
from webnn._conformance.values import array
from webnn._eager import operators as eager


class Stepper:
    """Passes for a builder."""

    def __init__(self, inputs):
        self.input = lambda name, shape, data_type: webnn.tensor(array(inputs[name]))
        self.constant = np.asarray

    def __getattr__(self, name):
        return getattr(webnn.ops, name)


@pytest.mark.parametrize("small", [eager.SMALL, 0], ids=["as-shipped", "engine-only"])
@pytest.mark.parametrize("case", wpt.cases("wpt/conformance") + wpt.cases("edge"))
def test_case(cpu, case, small, monkeypatch):
    monkeypatch.setattr(eager, "SMALL", small)
    with webnn.use(cpu):
        tensors = dict(graphs.record(Stepper(case["graph"]["inputs"]), case["graph"]))
    for name, expected in case["graph"]["expectedOutputs"].items():
        assert not compare(tensors[name].numpy(), expected, case["tolerance"], output=name, call="eager")
