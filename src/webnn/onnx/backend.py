"""webnn behind `onnx.backend.base`, the interface that ONNX's own test suite drives."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper
from onnx.backend import base

from .._errors import NotSupportedError, ValidationError
from ._session import InferenceSession

__all__ = ["Backend", "BackendRep", "is_compatible", "prepare", "run_model", "run_node", "supports_device"]


class BackendRep(base.BackendRep):
    """A prepared model. Its `session` is the `InferenceSession`."""

    def __init__(self, session: InferenceSession) -> None:
        self.session = session

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Run on a dictionary of feeds, a list of them in order, or the only one. The result takes names too."""
        if not isinstance(inputs, Mapping):
            names = [item.name for item in self.session.get_inputs()]
            values = inputs if isinstance(inputs, list | tuple) else [inputs]
            if len(values) != len(names):
                raise ValidationError(f"run: the model has {len(names)} inputs, but {len(values)} were given")
            inputs = dict(zip(names, values, strict=True))
        results = self.session.run(None, inputs, **kwargs)
        named: Any = base.namedtupledict("Outputs", [item.name for item in self.session.get_outputs()])
        outputs: tuple[Any, ...] = named(*results)
        return outputs


class Backend(base.Backend):
    """Keyword arguments, such as `fallback=` and `context=`, go to `InferenceSession`."""

    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device.partition(":")[0] == "CPU"

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> BackendRep:
        if not cls.supports_device(device):
            raise NotSupportedError(f"prepare: device is {device!r}; pass 'CPU', and choose another with context=")
        # ONNX's test runner passes the tolerances of a case along with the options.
        return BackendRep(InferenceSession(model, **{k: v for k, v in kwargs.items() if k not in ("rtol", "atol")}))

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Sequence[tuple[np.dtype[Any], tuple[int, ...]]] | None = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        names = [name for name in node.input if name]
        feeds = inputs if isinstance(inputs, Mapping) else dict(zip(names, map(np.asarray, inputs), strict=True))
        declared = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in feeds.items()
        ]
        graph = helper.make_graph(
            [node], "node", declared, [onnx.ValueInfoProto(name=name) for name in node.output if name]
        )
        known = onnx.defs.has(node.op_type, node.domain)
        version = kwargs.pop(
            "opset_version", onnx.defs.get_schema(node.op_type, node.domain).since_version if known else 1
        )
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid(node.domain, version)])
        return cls.prepare(model, device, **kwargs).run(feeds)


is_compatible = Backend.is_compatible
prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
