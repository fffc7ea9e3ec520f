"""The graphs of text generation, run in Python: architectures, forms of ONNX file, and what is refused."""

import json

import numpy as np
import onnx
import pytest
from generation_support import SIZES, logits_through_the_cache, tiny_model
from ship_support import tiny_tokenizer, torch_and_transformers, webnn_ship

from webnn import NotSupportedError
from webnn._ship.decoding.onnx_decoder import OnnxDecoder
from webnn._ship.repository import open_repository
from webnn._ship.tasks import open_task

TOKENS = np.random.default_rng(0).integers(3, 320, 64).tolist()
ENDS = np.array([20, 21, 32, 33, 34, 63, 64])  # A padded page, single tokens, a new page, and the end of the context.
LONG_ROPE = {"rope_type": "longrope", "rope_theta": 1e4, "short_factor": [1, 1.5, 2, 2.5], "long_factor": [4, 5, 6, 7]}
ARCHITECTURES = {
    "gpt2": {"scale_attn_by_inverse_layer_idx": True, "num_hidden_layers": 2},  # Its layers only look alike.
    "gemma2": {"num_key_value_heads": 1, "head_dim": 16, "sliding_window": 9, "attn_logit_softcapping": 2.0},
    "mixtral": {"num_key_value_heads": 2, "num_local_experts": 4, "sliding_window": 9},
    "phi3": {"max_position_embeddings": 256, "original_max_position_embeddings": 64, "rope_parameters": LONG_ROPE},
}


def converted(folder):
    return open_task(open_repository(str(folder)), "text-generation").convert()


def copies_the_past(conversion):
    graph = conversion.graphs["decoder"]
    return any(node.op == "concat" and graph.inputs["past.0"] in node.inputs for node in graph.nodes)


def assert_same_logits(conversion, expected):
    assert conversion.settings["contextLength"] == len(TOKENS)
    found = logits_through_the_cache(conversion, TOKENS, ENDS)
    np.testing.assert_allclose(found, expected[ENDS - 1], atol=1e-5 * np.abs(expected).max())


@pytest.mark.parametrize("model_type", ARCHITECTURES)
def test_architectures(tmp_path, model_type):
    torch, _ = torch_and_transformers()
    model, conversion = tiny_model(tmp_path, model_type, **ARCHITECTURES[model_type]), converted(tmp_path)
    assert_same_logits(conversion, model(torch.tensor([TOKENS])).logits[0].numpy())
    assert not copies_the_past(conversion)


GROUP_QUERY = """
    (int64[batch, n] input_ids, int64[batch, total] attention_mask, {past}) => ({results})
    <int64[1] one = {{1}}, int64 axis = {{1}}> {{
        x = Gather(words, input_ids)
        packed = MatMul(x, qkv)
        count = ReduceSum<keepdims = 0>(attention_mask, one)
        last = Sub(count, one)
        last32 = Cast<to = 6>(last)
        shape = Shape(attention_mask)
        total = Gather(shape, axis)
        total32 = Cast<to = 6>(total)
        y, "present.0.key", "present.0.value" = com.microsoft.GroupQueryAttention<
            num_heads = 4, kv_num_heads = 2, do_rotary = 1, local_window_size = 9, softcap = 3.0
        >(packed, "", "", "past_key_values.0.key", "past_key_values.0.value", last32, total32, cos, sin)
        logits = MatMul(y, head)
    }}"""
# Like optimum's older files, it takes the positions from the length of the past.
BRANCH = """() => (float[1, ?, 320] out, float[1, 2, ?, 16] keys, float[1, 2, ?, 16] values)
    <int64 zero = {{0}}, int64 one = {{1}}, int64 two = {{2}}, int64[1] inner = {{1}},
     int64[4] heads = {{1, -1, 2, 16}}, int64[3] merged = {{1, -1, 32}}, float hidden = {{-3e38}}> {{
        ids_shape = Shape(input_ids)
        n = Gather(ids_shape, one)
        past_shape = Shape("past_key_values.0.key")
        start = Gather(past_shape, two)
        total = Add(start, n)
        positions = Range(start, total, one)
        places = Gather(words, {places})
        tokens = Gather(words, input_ids)
        x = Add(tokens, places)
        packed = MatMul(x, qkv)
        q, k, v, unused = Split<axis = 2, num_outputs = 4>(packed)
        q4 = Reshape(q, heads)
        k4 = Reshape(k, heads)
        v4 = Reshape(v, heads)
        query = Transpose<perm = [0, 2, 1, 3]>(q4)
        key = Transpose<perm = [0, 2, 1, 3]>(k4)
        value = Transpose<perm = [0, 2, 1, 3]>(v4)
        keys = Concat<axis = 2>({keys})
        values = Concat<axis = 2>({values})
        columns = Transpose<perm = [0, 1, 3, 2]>(keys)
        scores = MatMul(query, columns)
        slots = Range(zero, total, one)
        rows = Unsqueeze(positions, inner)
        visible = LessOrEqual(slots, rows)
        masked = Where(visible, scores, hidden)
        weights = Softmax(masked)
        mixed = MatMul(weights, values)
        back = Transpose<perm = [0, 2, 1, 3]>(mixed)
        half = Reshape(back, merged)
        y = Concat<axis = 2>(half, half)
        out = MatMul(y, head)
    }}"""
MERGED = """
    (int64[batch, n] input_ids, {past}, bool[1] use_cache_branch) => ({results}) {{
        logits, "present.0.key", "present.0.value" = If(use_cache_branch) <
            then_branch = a {later}, else_branch = b {first}
        >
    }}"""


def save_onnx(folder, name, text, places="positions"):
    _, transformers = torch_and_transformers()
    source = text.format(
        past=", ".join(f'float[batch, 2, past, size] "past_key_values.0.{x}"' for x in ("key", "value")),
        results='float[batch, n, 320] logits, float[batch, 2, ?, 16] "present.0.key", '
        'float[batch, 2, ?, 16] "present.0.value"',
        later=BRANCH.format(
            keys='"past_key_values.0.key", key', values='"past_key_values.0.value", value', places=places
        ),
        first=BRANCH.format(keys="key", values="value", places=places),
    )
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21, "com.microsoft": 1]> g {source}')
    random, angles = np.random.default_rng(0), np.outer(np.arange(64), 0.5 ** np.arange(8))
    shapes = {"words": (320, 32), "qkv": (32, 128), "head": (64, 320)}
    arrays = {x: random.normal(0, 0.25, shape) for x, shape in shapes.items()}
    arrays |= {"cos": np.cos(angles), "sin": np.sin(angles)}
    model.graph.initializer.extend(onnx.numpy_helper.from_array(x.astype("f"), key) for key, x in arrays.items())
    (folder / "onnx").mkdir()
    onnx.save(model, folder / "onnx" / name)
    (config := transformers.LlamaConfig(**SIZES, head_dim=16)).save_pretrained(folder)
    tiny_tokenizer().save_pretrained(folder)
    return OnnxDecoder(open_repository(str(folder)), f"onnx/{name}", config)


@pytest.mark.parametrize(
    ("name", "text"), [("model.onnx", GROUP_QUERY), ("decoder_model_merged.onnx", MERGED)], ids=["grouped", "merged"]
)
def test_onnx_files(tmp_path, name, text):
    original, conversion = save_onnx(tmp_path, name, text), converted(tmp_path)
    assert_same_logits(conversion, original.logits(TOKENS))
    assert not copies_the_past(conversion)


def test_sampling_settings_that_are_not_followed_are_named(tmp_path):
    save_onnx(tmp_path, "model.onnx", GROUP_QUERY)
    settings = {"min_p": 0.1, "typical_p": 1.0, "eta_cutoff": 0.01, "top_k": -1}
    (tmp_path / "generation_config.json").write_text(json.dumps(settings))
    conversion = converted(tmp_path)
    assert "have min_p, eta_cutoff, but sampling follows only" in conversion.notes[-1]
    assert conversion.settings["defaults"]["topK"] == 320


def test_a_model_that_the_cache_would_change_is_refused(tmp_path):
    save_onnx(tmp_path, "model.onnx", MERGED, places="n")  # Its results depend on how many tokens a step reads.
    with pytest.raises(NotSupportedError, match="gives other results with a KV cache of fixed room"):
        converted(tmp_path)


@pytest.mark.parametrize(
    ("model_type", "generation", "options", "message"),
    [
        ("mamba", {}, [], "Recurrent and convolutional layers are not supported"),
        ("llama", {"stop_strings": ["x"]}, [], "have stop_strings=['x'], which is not supported"),
        ("llama", {"repetition_penalty": "high"}, [], "have repetition_penalty='high'"),
        ("llama", {"repetition_penalty": np.inf}, [], "have repetition_penalty=inf"),
        ("llama", {"eos_token_id": ["</s>"]}, [], "is not made of token ids"),
        ("llama", {}, ["--context", 65], "at least 8 and at most 64 tokens, not 65"),
        ("llama", {}, ["--context", 32, "--task", "feature-extraction"], "--context is for text-generation"),
    ],
)
def test_refusals(tmp_path, model_type, generation, options, message):
    tiny_model(tmp_path / "model", model_type)
    (tmp_path / "model/generation_config.json").write_text(json.dumps(generation))
    result = webnn_ship(tmp_path / "model", tmp_path / "site", *options)
    assert result.exit_code
    assert message in " ".join(result.output.split())
    assert not (tmp_path / "site").exists()
