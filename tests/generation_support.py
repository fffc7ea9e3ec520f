"""Tiny language models, and their graphs run in Python, for the tests of text generation."""

import numpy as np
from ship_support import tiny_tokenizer, torch_and_transformers

from webnn._graph.signature import evaluate_shape
from webnn._ship.processing import evaluated

SIZES = {
    "vocab_size": 320,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 3,
    "num_attention_heads": 4,
    "max_position_embeddings": 64,
    "bos_token_id": 0,
    "pad_token_id": 1,
    "eos_token_id": 2,
}


def tiny_model(folder, model_type, tokenizer=None, **settings):
    """Save a random model. Its weights are large and none is 0 or 1, so that a wrong mask or weight shows."""
    torch, transformers = torch_and_transformers()
    given = {name: x for name, x in (SIZES | settings).items() if x is not ...}
    config = transformers.AutoConfig.for_model(model_type, **given)
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager")
    for weight in model.eval().requires_grad_(False).parameters():
        weight += 0.2 * torch.randn_like(weight)
    model.save_pretrained(folder)
    (tokenizer or tiny_tokenizer()).save_pretrained(folder)
    return model


def logits_through_the_cache(conversion, tokens, ends):
    """The logits after `tokens[:end]` for each end, by steps from one to the next. Every page's end must be one."""
    step, store = conversion.graphs["decoder"], conversion.graphs["store"]
    page, (*_, room) = conversion.settings["cache"]["page"], conversion.settings["cache"]["rooms"]
    sizes, stale = {"room": room, "next_room": room}, np.random.default_rng(0)
    cache = {name: stale.normal(size=evaluate_shape(x.shape, sizes)).astype("f") for name, x in store.inputs.items()}
    del cache["sources"]
    page_start, rows = 0, []
    for start, end in zip([0, *ends], ends, strict=False):
        if start == page_start + page:
            positions = np.arange(room, dtype=np.int32)
            sources = np.where(positions < page_start, positions, room + np.minimum(positions - page_start, page - 1))
            stored = evaluated(store, sizes, cache | {"sources": sources})
            cache, page_start = cache | {name.removeprefix("next_"): x for name, x in stored.items()}, start
        ids = tokens[start:end] + [0] * (page - end + start if start == page_start else 0)
        numbers = {"input_ids": [ids], "start": [start], "page_start": [page_start], "last": [end - start - 1]}
        found = evaluated(step, sizes | {"length": len(ids)}, cache | {x: np.int32(y) for x, y in numbers.items()})
        cache["page"] = found["next_page"]
        rows.append(found["logits"])
    return np.array(rows)
