"""KV caches grow in place, and no program can tell."""

import random

import numpy as np
import pytest
from transformer_parts import by_rows, causal, heads, normal

import webnn
from webnn import MLDynamicDimension, MLOperandDescriptor, ops
from webnn._backends import kv_cache
from webnn._backends.openvino import library

CACHE = [1, 2, MLDynamicDimension("past", 0, 200), 8]


def attend(x, keys, values):
    keys, values = ops.concat([keys, heads(x[..., :16])], 2), ops.concat([values, heads(x[..., 16:])], 2)
    return {"y": by_rows(heads(x), keys, values, causal), "k": keys, "v": values}


def compiled(context):
    with webnn.use(context):
        return webnn.function(attend).concrete(*map(MLOperandDescriptor, ([1, "n", 32], CACHE, CACHE)))


@pytest.fixture
def arenas(monkeypatch):
    """The length of each past that was copied."""
    copied, real = [], kv_cache.Arena
    monkeypatch.setattr(kv_cache, "Arena", lambda past, total: copied.append(past.shape[2]) or real(past, total))
    return copied


def test_a_function_copies_its_past_only_when_the_room_runs_out(cpu, reference, arenas):
    steps = [normal(1, n, 32) for n in (30, *[1] * 40)]
    results = []
    for context in (cpu, reference):
        step, state = compiled(context), dict.fromkeys("kv", normal(1, 2, 0, 8))
        for x in steps:
            state = step(x, state["k"], state["v"])
        results.append([tensor.numpy() for tensor in state.values()])
    assert arenas == [0, 0, 64, 64]
    for actual, expected in zip(*results, strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_a_context_that_took_openvino_for_bfloat16_leaves_it_to_the_cpu(reference, arenas, monkeypatch):
    monkeypatch.setattr(library, "has_bfloat16", lambda: True)
    steps, results = [normal(1, n, 32) for n in (30, 1, 1)], []
    with webnn.create_context(precision="bfloat16") as bfloat16:
        for context in (reference, bfloat16):
            step, state = compiled(context), dict.fromkeys("kv", normal(1, 2, 0, 8))
            for x in steps:
                state = step(x, state["k"], state["v"])
            results.append([state["y"].numpy(), (-state["k"]).numpy()])  # OpenVINO negates the cache.
        assert (bfloat16.device.name, [device.name for device in step.graph.devices]) == ("openvino", ["cpu"])
    assert arenas == [0, 0]
    for actual, expected in zip(*results, strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_bounded_tensors_take_turns_without_a_copy(arenas, tmp_path):
    with webnn.create_context(device="cpu", cache_dir=tmp_path) as context:
        context.save_graph("step", compiled(context).graph)
        graph, x, y = context.load_graph("step"), context.create_tensor([1, 1, 32]), context.create_tensor([1, 4, 1, 8])
        k, v, k2, v2 = (context.create_tensor(CACHE, readable=True) for _ in range(4))
        for _ in range(20):
            context.dispatch(graph, {"x": x, "keys": k, "values": v}, {"y": y, "k": k2, "v": v2})
            k, v, k2, v2 = k2, v2, k, v
        assert (k.numpy().shape, k2.numpy().shape, arenas) == ((1, 2, 20, 8), (1, 2, 19, 8), [0, 0])


@pytest.mark.parametrize("seed", range(8))
def test_branching_rewinding_writing_and_viewing(cpu, reference, seed):
    """The same random program on both devices. Any tensor may be the past or the present of any step."""
    seen = []
    for context in (cpu, reference):
        d, numbers, graph = random.Random(seed), np.random.default_rng(seed), compiled(context).graph
        pairs = [[context.create_tensor(CACHE, readable=True, writable=True) for _ in "kv"] for _ in range(4)]
        y, arrays, last = context.create_tensor([1, 4, 1, 8], readable=True), [], pairs[0]
        for _ in range(120):
            source = last if d.random() < 0.6 else d.choice(pairs)
            target, tensor, roll = d.choice([x for x in pairs if x is not source]), d.choice(source), d.random()
            if roll < 0.8:
                x, (k, v) = webnn.tensor(numbers.normal(size=(1, 1, 32)), context=context), d.sample(source, 2)
                context.dispatch(graph, {"x": x, "keys": k, "values": v}, {"y": y, "k": target[0], "v": target[1]})
                arrays.append(y.numpy())
                last = target
            elif roll < 0.9:
                context.write_tensor(tensor, numbers.normal(size=tensor.shape))
            elif tensor.shape[2]:
                arrays.append(tensor.numpy() if roll < 0.99 else np.from_dlpack(tensor))
        seen.append(arrays + [tensor.numpy() for pair in pairs for tensor in pair])
    for actual, expected in zip(*seen, strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_arrays_work_too(cpu, reference):
    feeds = {"x": normal(1, 3, 32), "keys": normal(1, 2, 5, 8), "values": normal(1, 2, 5, 8)}
    actual, expected = (context.compute(compiled(context).graph, feeds) for context in (cpu, reference))
    for name in expected:
        np.testing.assert_allclose(actual[name], expected[name], atol=1e-5)
