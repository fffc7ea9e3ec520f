"""Shipping models, and calling their pipelines in browsers, for the tests of `webnn ship`."""

import contextlib
import functools
import json

from click.testing import CliRunner
from sites import plain_chromium
from support import unavailable

from webnn import NotSupportedError
from webnn._cli import main
from webnn._export import browser
from webnn._ship.task import Sample
from webnn._ship.verification import visit

BACKENDS = ["webnn", "wasm"]

CORPUS = [
    "The quick brown fox jumps over the lazy dog, and the dog does not mind at all.",
    "Crème brûlée à São Paulo 😀! Größe: 12.5 m. 今日は晴れ。",
    "A quiet, patient film that I would gladly see again; it's neither long nor dull.",
]


def torch_and_transformers():
    try:
        import torch
        import transformers
    except ImportError:
        unavailable("PyTorch is not installed; run `make torch`")
    return torch, transformers


def edit(path, **changes):
    """Change some settings in a JSON file."""
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def webnn_ship(*arguments):
    """The result of the command, with its `exit_code` and `output`."""
    return CliRunner().invoke(main, ["ship", *map(str, arguments)], catch_exceptions=False)


def ship(model, directory, *options, weights="float32"):
    result = webnn_ship(model, directory, "--no-verify", "--weights", weights, *options)
    assert result.exit_code == 0, result.output
    return result.output


@contextlib.contextmanager
def browser_with(backend):
    """The Chromium with WebNN, or for "wasm" the system's, which has none. Only one can be open at a time."""
    with contextlib.ExitStack() as stack:
        try:
            opened = plain_chromium() if backend == "wasm" else browser.open_chrome(switches=[browser.ENABLE_WEBNN])
            chrome = stack.enter_context(opened)
        except NotSupportedError as error:
            unavailable(str(error))
        yield chrome


def results_in(backend, directory, inputs, **options):
    """What the pipeline gives for each input, in a browser whose first choice is this back end."""
    with browser_with(backend) as chrome, chrome.tab(directory) as tab:
        found = visit(tab, [x if isinstance(x, Sample) else Sample("", x, options) for x in inputs])
    assert found.backend == backend
    return found.results


@functools.cache
def _trained(kind):
    import tokenizers as t

    specials = ["<s>", "<pad>", "</s>", "<unk>"]
    if kind == "wordpiece":
        tokenizer = t.Tokenizer(t.models.WordPiece(unk_token="<unk>"))
        tokenizer.normalizer, tokenizer.pre_tokenizer = (
            t.normalizers.BertNormalizer(),
            t.pre_tokenizers.BertPreTokenizer(),
        )
        trainer = t.trainers.WordPieceTrainer(vocab_size=200, special_tokens=specials, show_progress=False)
    else:
        tokenizer = t.Tokenizer(t.models.BPE())
        tokenizer.pre_tokenizer, tokenizer.decoder = t.pre_tokenizers.ByteLevel(False), t.decoders.ByteLevel()
        alphabet = t.pre_tokenizers.ByteLevel.alphabet()
        trainer = t.trainers.BpeTrainer(
            vocab_size=320, special_tokens=specials, initial_alphabet=alphabet, show_progress=False
        )
    tokenizer.train_from_iterator(CORPUS, trainer)
    return tokenizer.to_str()


def tiny_tokenizer(kind="bpe", template=None, **options):
    """One of at most 320 tokens, of which the first are <s>, <pad>, </s> and <unk>. `kind` may be "wordpiece"."""
    import tokenizers
    import transformers

    backend = tokenizers.Tokenizer.from_str(_trained(kind))
    if template:
        specials = [("<s>", 0), ("</s>", 2)]
        backend.post_processor = tokenizers.processors.TemplateProcessing(template, special_tokens=specials)
    names = {"bos_token": "<s>", "pad_token": "<pad>", "eos_token": "</s>", "unk_token": "<unk>"}
    return transformers.PreTrainedTokenizerFast(tokenizer_object=backend, **(names | options))
