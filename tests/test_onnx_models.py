"""Published models, beside onnxruntime."""

import functools
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx_support import assert_matches_peer, assert_same, kinds, peer, run_graph
from support import unavailable

import webnn
from webnn.onnx._branches import branches_of
from webnn.onnx._hub import download
from webnn.onnx._imported import ImportedModel
from webnn.onnx._load import graph_of

LIGHT = sorted((Path(onnx.__file__).parent / "backend/test/data/light").glob("*.onnx"))


def fetched(address):
    try:
        return download(address)
    except webnn.OperationError as error:
        unavailable(str(error))


@pytest.fixture
def numbers():
    return np.random.default_rng(0)


@pytest.mark.parametrize("name", ["model", "model_quantized"])
def test_minilm(name, numbers):
    address = f"hf://Xenova/all-MiniLM-L6-v2/onnx/{name}.onnx"
    theirs, ours = peer(fetched(address)), webnn.onnx.InferenceSession(address, fallback=False)
    for batch, length in [(1, 1), (3, 17), (1, 512)]:
        ids = numbers.integers(1000, 30000, (batch, length))
        mask = (np.arange(length) < length - 3 * np.arange(batch)[:, None]).astype(np.int64)
        feeds = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
        assert_same(ours.run(None, feeds), theirs.run(None, feeds), 1e-4)


def test_whisper_encoder(numbers):
    feeds = ({"input_features": numbers.standard_normal((batch, 80, 3000), np.float32)} for batch in (1, 2))
    # The engine's own result moves by about 1e-3 when its optimizations are turned off.
    assert_matches_peer(
        fetched("hf://Xenova/whisper-tiny/onnx/encoder_model.onnx"), *feeds, tolerance=2e-3, fallback=False
    )


def decoder_feeds(numbers, batch, new, past):
    given = {"input_ids": numbers.integers(0, 50000, (batch, new)), "use_cache_branch": np.array([past > 0])}
    given["encoder_hidden_states"] = numbers.random((batch, 1500, 384), np.float32)
    for name in (f"past_key_values.{i}.{{}}.{part}" for i in range(4) for part in ("key", "value")):
        given[name.format("decoder")] = numbers.random((batch, 6, past, 64), np.float32)
        given[name.format("encoder")] = numbers.random((batch, 6, 1500 if past else 0, 64), np.float32)
    return given


def test_whisper_decoder(numbers):
    feeds = functools.partial(decoder_feeds, numbers)
    path = fetched("hf://Xenova/whisper-tiny/onnx/decoder_model_merged.onnx")
    session = assert_matches_peer(path, feeds(1, 1, 0), feeds(2, 4, 0), feeds(1, 1, 5), feeds(2, 1, 40), tolerance=1e-4)
    assert kinds(session) == ["fallback", "webnn", "webnn"]
    assert len(session.partitions[0].nodes) == 1


def test_each_branch_of_the_whisper_decoder_is_one_graph(numbers, cpu):
    path = fetched("hf://Xenova/whisper-tiny/onnx/decoder_model_merged.onnx")
    branches, theirs = branches_of(ImportedModel(path, None, None)), peer(path)
    assert [x.flags for x in branches] == [{"use_cache_branch": False}, {"use_cache_branch": True}]
    for branch, sizes in zip(branches, [(2, 4, 0), (2, 1, 5)], strict=True):
        feeds = decoder_feeds(numbers, *sizes)
        assert_same(run_graph(graph_of(branch.imported), feeds, cpu), theirs.run(None, feeds), 1e-4)


def test_kokoro(numbers):
    """Its vocoder sums a pitch into a phase, and then reads the phase of a spectrum. Rounding errors grow in the one
    and jump by pi in the other: the engine's own waveform changes by a third when its optimizations are turned off.
    So the model is cut at each, and every part is compared on the same inputs."""
    proto = onnx.load(fetched("hf://onnx-community/Kokoro-82M-v1.0-ONNX/onnx/model.onnx"))
    feeds = {"style": np.zeros((1, 256), np.float32), "speed": np.ones(1, np.float32)}
    sentences = [{"input_ids": np.array([[0, *numbers.integers(43, 70, n), 0]]), **feeds} for n in (3, 9)]
    cuts = [[node for node in proto.graph.node if node.op_type == op][-1] for op in ("CumSum", "STFT")]
    cuts += [node for node in proto.graph.node if cuts[1].output[0] in node.input]
    proto.graph.output.extend(onnx.ValueInfoProto(name=node.input[0]) for node in cuts)
    whole = peer(proto)
    for sentence in sentences:
        sentence |= zip([node.op_type for node in cuts], whole.run(None, sentence)[1:], strict=True)
    for node in cuts:
        node.input[0], shape = node.op_type, [None] * sentences[0][node.op_type].ndim
        proto.graph.input.append(onnx.helper.make_tensor_value_info(node.op_type, onnx.TensorProto.FLOAT, shape))
    ours, theirs = webnn.onnx.InferenceSession(proto), peer(proto)
    assert sum(len(partition.reasons) for partition in ours.partitions) <= 5
    for sentence in sentences:
        for actual, expected in zip(ours.run(None, sentence), theirs.run(None, sentence), strict=True):
            assert actual.shape == expected.shape
            assert np.linalg.norm(actual - expected) <= 1e-3 * np.linalg.norm(expected)


def test_all_nine_vision_models_are_there():
    assert len(LIGHT) == 9


@pytest.mark.parametrize("path", LIGHT, ids=lambda path: path.stem)
def test_vision_model(path, numbers):
    """These files hold one value for all weights, which makes every class equally likely. So vary the weights, and
    compare what goes into the softmax."""
    proto = onnx.load(path)
    graph, shapes = proto.graph, {x.name: onnx.numpy_helper.to_array(x) for x in proto.graph.initializer}
    for node in [node for node in graph.node if node.op_type == "ConstantOfShape"]:
        shape = shapes[node.input[0]].tolist()
        spread = np.float32((3 / np.prod(shape[1:])) ** 0.5)
        values = numbers.random(shape, np.float32)
        values = (2 * values - 1) * spread if len(shape) > 1 else (values + 1) / 2
        graph.initializer.append(onnx.numpy_helper.from_array(values, node.output[0]))
        graph.node.remove(node)
    proto.ir_version = 4
    constants = {x.name for x in graph.initializer}
    (image,) = [info for info in graph.input if info.name not in constants]
    graph.input[0].CopyFrom(image)
    del graph.input[1:]
    if graph.node[-1].op_type == "Softmax":
        graph.output.add(name=graph.node[-1].input[0])
    feeds = {graph.input[0].name: numbers.random((1, 3, 224, 224), np.float32)}
    actual, expected = webnn.onnx.InferenceSession(proto, fallback=False).run(None, feeds), peer(proto).run(None, feeds)
    assert expected[-1].std() > 0.01
    assert_same(actual, expected, 1e-4)
