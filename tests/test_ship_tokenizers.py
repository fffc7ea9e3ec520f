"""A shipped tokenizer gives the tokens of the Python library."""

import json
import subprocess
from importlib import resources

import pytest
import tokenizers
from ship_support import CORPUS
from sites import program
from tokenizers import models, normalizers, trainers
from tokenizers import pre_tokenizers as pre

from webnn import NotSupportedError
from webnn._export.npm import fetch
from webnn._ship.repository import open_repository
from webnn._ship.tokenizer import TOKENIZERS, load_tokenizer
from webnn._ship.tokenizer_steps import for_javascript

TEXTS = [
    *CORPUS,
    "",
    "  spaces  around  ",
    "\u0130stanbul \u01c5 \u00df \u03a3\u038a\u03a3\u03a5\u03a6\u039f\u03a3 e\u0301",
    "\U0001f468\u200d\U0001f469\u200d\U0001f467 \U0001f1eb\U0001f1f7 \u2764\ufe0f \U0001f44d\U0001f3fdx",
    "a\U00020000\U00020001\u4f60\U0002a700b \ud55c\uad6d\uc5b4 \uff71\uff21 \ufb01 \u00bd \u2026",
    "a\tb\nc\r\nd\u00a0e\u200bf\u00adg\ufeffh\u2028i\x85j\x00k\x1fl\ufffd",
    "\u0928\u092e\u0938\u094d\u0924\u0947 \u0e2a\u0e27\u0e31\u0e2a \u0645\u0631\u062d\u0628\u064b\u0627",
    "It's DON'T 1234567 3.14 $5 a+b=c <b>x</b> `q` wait... what?! a--b-c- \u00bfqu\u00e9? \u00aba\u00bb",
    "a" * 150 + " __proto__ constructor",
]
BEHAVIORS = "removed isolated merged_with_previous merged_with_next contiguous".split()
SCRIPT = """
    const [library, ours] = await Promise.all(process.argv.slice(1).map((url) => import(url)));
    const {definitions, method, inputs} = await new Response(process.stdin).json();
    const opened = definitions.map((definition) => ours.openTokenizer(library.Tokenizer, definition));
    console.log(JSON.stringify(opened.map((tokenizer) => inputs.map((input) => tokenizer[method](input)))));
"""


def in_javascript(given, method, inputs):
    """For each tokenizer, the method's result for each input."""
    modules = fetch(TOKENIZERS) / TOKENIZERS.files[0], resources.files("webnn._ship") / "runtime/tokenizer.mjs"
    definitions = [for_javascript(json.loads(x.to_str())) for x in given]
    request = json.dumps({"definitions": definitions, "method": method, "inputs": inputs})
    command = [program("node"), "--input-type=module", "--eval", SCRIPT, *(module.as_uri() for module in modules)]
    return json.loads(subprocess.run(command, input=request.encode(), stdout=subprocess.PIPE).stdout)


def differences(named):
    for tokenizer in named.values():
        tokenizer.no_padding()
        tokenizer.no_truncation()
    results = in_javascript(named.values(), "encode", TEXTS)
    return [
        (name, text)
        for (name, tokenizer), rows in zip(named.items(), results, strict=True)
        for text, ids in zip(TEXTS, rows, strict=True)
        if ids != tokenizer.encode(text, add_special_tokens=False).ids
    ]


def word_level(pre_tokenizer, normalizer=None):
    """With a token for each piece of the texts but the last, the ids show exactly how a text was cut."""
    tokenizer = tokenizers.Tokenizer(models.WordLevel(unk_token="<unk>"))
    tokenizer.pre_tokenizer, tokenizer.normalizer = pre_tokenizer, normalizer
    tokenizer.train_from_iterator(TEXTS[:-1], trainers.WordLevelTrainer(special_tokens=["<unk>"], show_progress=False))
    return tokenizer


def test_published_tokenizers_agree():
    names = "sentence-transformers/all-MiniLM-L6-v2", "HuggingFaceTB/SmolLM2-135M-Instruct", "google-t5/t5-small"
    assert differences({x: load_tokenizer(open_repository(f"hf://{x}")).backend_tokenizer for x in names}) == []


def test_an_id_beyond_the_vocabulary_has_no_text():
    tokenizer = tokenizers.Tokenizer(models.BPE({"a": 0, "_": 1}, []))
    tokenizer.decoder = tokenizers.decoders.Sequence(
        [tokenizers.decoders.Replace("_", " "), tokenizers.decoders.Fuse()]
    )
    sequences = [[0, 7, 1, 0], [7]]
    assert in_javascript([tokenizer], "decode", sequences) == [tokenizer.decode_batch(sequences)] == [["a a", ""]]


def test_each_step_agrees():
    steps = [
        pre.Whitespace(),
        pre.Metaspace(),
        pre.Metaspace(split=False),
        pre.CharDelimiterSplit("."),
        pre.Sequence([pre.Digits(individual_digits=True), pre.BertPreTokenizer()]),
        pre.Split(tokenizers.Regex(r"\p{L}+"), "isolated", invert=True),
        *(pre.Punctuation(behavior) for behavior in BEHAVIORS),
        *(pre.Split("-", behavior) for behavior in BEHAVIORS),
    ]
    lowered = normalizers.Sequence([normalizers.NFD(), normalizers.Lowercase(), normalizers.StripAccents()])
    named = {str(step): word_level(step) for step in steps} | {"lowered": word_level(pre.Whitespace(), lowered)}
    assert differences(named) == []


@pytest.mark.parametrize(
    ("tokenizer", "cause"),
    [
        (word_level(pre.UnicodeScripts()), "the pre-tokenizer UnicodeScripts, which"),
        (word_level(pre.Split("ab", "merged_with_next")), "the pre-tokenizer Split MergedWithNext"),
        (word_level(None, normalizers.Nmt()), "the normalizer Nmt"),
    ],
)
def test_a_step_that_the_library_lacks_is_named(tokenizer, cause):
    with pytest.raises(NotSupportedError, match=cause):
        for_javascript(json.loads(tokenizer.to_str()))
