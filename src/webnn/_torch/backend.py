"""The back end of `torch.compile`, which finds it through the package's entry point.

AOTAutograd makes each graph that Dynamo captures functional, and applies its writes to inputs and buffers afterwards.
The forward graph runs on WebNN. For gradients, PyTorch itself computes the forward pass again, and then the backward.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
import torch._functorch.config as autograd_config
from functorch.compile import make_boxed_func, min_cut_rematerialization_partition, nop
from torch._decomp import get_decompositions
from torch._dynamo.backends.common import aot_autograd

from .._errors import ValidationError, listed
from .compiled import CompiledGraph
from .splitting import with_core


def webnn_backend(module: torch.fx.GraphModule, examples: Sequence[object], **settings: object) -> Any:
    if settings:
        raise ValidationError(f"the webnn back end takes no {listed(settings)}; choose a context with webnn.use()")
    # The ONNX exporter would compute a batch normalization in training mode as if it were not.
    decompositions = get_decompositions([torch.ops.aten._native_batch_norm_legit_functional])
    return aot_autograd(
        fw_compiler=_forward, bw_compiler=nop, partition_fn=_saving_only_inputs, decompositions=decompositions
    )(module, examples)


def _saving_only_inputs(*args: Any, **kwargs: Any) -> Any:
    """Save only the inputs for the backward pass. Most callers want just inference, even without `no_grad`."""
    with autograd_config.patch(activation_memory_budget=0):
        return min_cut_rematerialization_partition(*args, **kwargs)


def _forward(module: torch.fx.GraphModule, examples: Sequence[object]) -> Any:
    known = torch._guards.TracingContext.get().fw_metadata
    inputs = module.graph.find_nodes(op="placeholder")
    written = [node for node, info in zip(inputs, known.input_info, strict=False) if info.mutates_data]
    weights = {inputs[at].name for at in known.static_input_indices if inputs[at] not in written}
    output = module.graph.output_node()
    for node in (node for node in written if output in node.users):  # The backward graph needs its old value.
        with module.graph.inserting_before(output):
            saved = module.graph.call_function(torch.ops.aten.clone.default, (node,))
        saved.meta["val"] = node.meta["val"]
        output.replace_input_with(node, saved)
    return make_boxed_func(with_core(module, lambda core: CompiledGraph(core, weights)))
