"""The examples, on real models, and the code in the docs."""

import doctest
import os
import re
import subprocess
import sys
from pathlib import Path

import generate
import numpy as np
import onnxruntime
import pytest
import semantic_search
from minilm import MiniLM, download

import webnn

ROOT = Path(__file__).parents[1]


@pytest.fixture(scope="module")
def model():
    try:
        return MiniLM.load(), download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    except ConnectionError as error:
        if os.environ.get("CI"):
            raise
        pytest.skip(str(error))


def search(*arguments, **environment):
    command = [sys.executable, ROOT / "examples/semantic_search.py", *arguments]
    return subprocess.run(command, capture_output=True, text=True, env={**os.environ, **environment})


def test_minilm_matches_onnxruntime(context, model):
    minilm, path = model
    graph, session = minilm.build(context), onnxruntime.InferenceSession(path)
    for sentences in (semantic_search.SENTENCES, ["word " * 300], [""]):
        tokens = minilm.tokenize(sentences)
        feeds = {name: array.astype(np.int64) for name, array in tokens.items()}
        (hidden,) = session.run(None, {**feeds, "token_type_ids": np.zeros_like(feeds["input_ids"])})
        total = (hidden * feeds["attention_mask"][..., None]).sum(axis=1)
        expected = total / np.linalg.norm(total, axis=1, keepdims=True)
        np.testing.assert_allclose(context.compute(graph, tokens)["embedding"], expected, rtol=0, atol=1e-4)


def test_the_search_ranks_the_answer_first(model, tmp_path):
    (tmp_path / "lines.txt").write_text("Stock prices fell.\r\n\r\nA kitten naps on the sofa.\r\n", encoding="utf-16")
    done = search("a sleeping cat", "--file", tmp_path / "lines.txt")
    assert [line[9:] for line in done.stdout.splitlines()[2:]] == ["A kitten naps on the sofa.", "Stock prices fell."]


def test_offline_the_search_says_what_it_needs(tmp_path):
    done = search(HF_HUB_OFFLINE="1", HF_HUB_CACHE=str(tmp_path))
    assert (done.returncode, "Traceback" in done.stderr) == (1, False)
    assert "needs a network connection" in done.stderr


def test_docstring_examples():
    assert doctest.testmod(webnn) == (0, 2)


@pytest.mark.parametrize("page", ["README.md", "docs/guide.md", "docs/eager.md", "docs/nn.md", "docs/onnx.md"])
def test_the_code_in_the_docs_runs(page, model):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL)
    assert blocks
    exec("\n".join(blocks), {})


@pytest.mark.parametrize("page", generate.PAGES)
def test_generated_pages_are_up_to_date(page):
    assert (ROOT / "docs" / page).read_text(encoding="utf-8") == generate.PAGES[page](), "run make docs"
