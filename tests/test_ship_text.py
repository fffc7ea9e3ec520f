"""`webnn ship` for text-classification and feature-extraction, against transformers and sentence-transformers."""

import json
import shutil

import numpy as np
import pytest
from ship_support import BACKENDS, browser_with, results_in, ship, tiny_tokenizer, torch_and_transformers, webnn_ship
from support import unavailable

DISTILBERT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
TEXTS = ["A joy from start to end.", "Crème brûlée à São Paulo? Awful 😞", "", "The river rose in the night. " * 90]

SIZES = {"vocab_size": 320, "hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
SMALL = {**SIZES, "intermediate_size": 32, "pad_token_id": 1, "max_position_embeddings": 40, "initializer_range": 0.3}
AROUND = "<s> $A </s>"
# Each has the settings of its configuration, and the special tokens around a text.
CLASSIFIERS = {
    "Roberta": ({**SMALL, "num_labels": 3, "problem_type": "multi_label_classification"}, AROUND),
    "DebertaV2": ({**SMALL, "num_labels": 1, "problem_type": "regression", "relative_attention": True}, AROUND),
    "ConvBert": ({**SMALL, "embedding_size": 16}, AROUND),  # Padding changes its results.
    "Bart": ({**SMALL, "decoder_layers": 1, "decoder_attention_heads": 2, "init_std": 0.3}, AROUND),
    "Llama": ({**SMALL, "num_labels": 7}, "<s> $A"),
}


def python_scores(model):
    _, transformers = torch_and_transformers()
    classify = transformers.pipeline("text-classification", str(model), top_k=None)
    longest = min(classify.tokenizer.model_max_length, classify.model.config.max_position_embeddings)
    longest -= 2 * (classify.model.config.model_type == "roberta")
    return classify(TEXTS, truncation=True, max_length=longest)


def assert_same_scores(actual, expected):
    for ours, theirs in zip(actual, expected, strict=True):
        assert [x["label"] for x in ours] == [x["label"] for x in theirs]
        np.testing.assert_allclose([x["score"] for x in ours], [x["score"] for x in theirs], atol=1e-4)


def sentence_transformers():
    torch_and_transformers()
    try:
        import sentence_transformers
    except ImportError:
        unavailable("sentence-transformers is not installed; run `make torch`")
    return sentence_transformers


def save_tiny(folder, family, head, settings, template=AROUND, **options):
    torch, transformers = torch_and_transformers()
    torch.manual_seed(0)
    getattr(transformers, family + head)(getattr(transformers, f"{family}Config")(**settings)).save_pretrained(folder)
    tiny_tokenizer("bpe", template, **options).save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def classifiers(tmp_path_factory):
    """For each, the site and what transformers gives."""
    root = tmp_path_factory.mktemp("classifiers")
    models = {
        name: save_tiny(root / name, name, "ForSequenceClassification", *rest) for name, rest in CLASSIFIERS.items()
    }
    for name, model in (models | {"distilbert": f"hf://{DISTILBERT}"}).items():
        ship(model, root / f"{name}-site")
    return {
        name: (root / f"{name}-site", python_scores(x)) for name, x in (models | {"distilbert": DISTILBERT}).items()
    }


@pytest.fixture(scope="module")
def encoders(tmp_path_factory):
    library, root = sentence_transformers(), tmp_path_factory.mktemp("encoders")
    parts = library.sentence_transformer.modules
    save_tiny(root / "mpnet", "MPNet", "Model", SMALL, model_max_length=38, truncation_side="left")
    every_mode = parts.Pooling(16, parts.Pooling.POOLING_MODES, include_prompt=False)
    steps = [every_mode, parts.Dense(96, 12, use_residual=True), parts.LayerNorm(12), parts.Normalize()]
    encoder = parts.Transformer(str(root / "mpnet"), max_seq_length=30)
    prompts = {"prompts": {"query": "ask: "}, "default_prompt_name": "query"}
    library.SentenceTransformer(modules=[encoder, *steps], **prompts).save(str(root / "steps"), create_model_card=False)
    t5 = {"vocab_size": 320, "d_model": 16, "d_kv": 8, "d_ff": 32, "num_layers": 1, "num_heads": 2}
    save_tiny(root / "t5", "T5", "EncoderModel", t5, "$A </s>", model_max_length=48)
    models = {"steps": str(root / "steps"), "t5": str(root / "t5"), "minilm": MINILM}
    for name, model in models.items():
        ship(f"hf://{model}" if model == MINILM else model, root / f"{name}-site")
    return {name: (root / f"{name}-site", library.SentenceTransformer(x).encode(TEXTS)) for name, x in models.items()}


@pytest.mark.parametrize("backend", BACKENDS)
def test_classifiers_agree_with_transformers(backend, classifiers):
    for site, expected in classifiers.values():
        assert_same_scores(results_in(backend, site, TEXTS, topK=10), expected)


@pytest.mark.parametrize("backend", BACKENDS)
def test_embeddings_agree_with_sentence_transformers(backend, encoders):
    for site, expected in encoders.values():
        np.testing.assert_allclose(results_in(backend, site, TEXTS), expected, atol=1e-4)


def test_typing_builds_few_graphs_and_calls_are_checked(classifiers):
    script = """async () => {
        let builds = 0;
        const {build} = MLGraphBuilder.prototype, cuts = [], progress = [];
        MLGraphBuilder.prototype.build = function (outputs) { return builds++, build.call(this, outputs); };
        const {pipeline} = await import("/pipeline.mjs");
        const task = await pipeline({onProgress: (state) => progress.push(state)});
        const texts = Array.from({length: 60}, (_, length) => "z".repeat(length));
        const many = await task(texts, {topK: 2, onTruncate: (lengths) => cuts.push(lengths)});
        const failures = [task(5), task(["a", null]), task("a", {top_k: 1}), task("a", {topK: 0.5}), pipeline({x: 1})];
        failures.push(pipeline({signal: AbortSignal.abort()}));
        const errors = await Promise.all(failures.map((failure) => failure.catch(String)));
        return [builds, many.map((x) => x.length), (await task("a")).length, await task([]), cuts[0], progress, errors];
    }"""
    with browser_with("webnn") as chrome, chrome.tab(classifiers["Llama"][0]) as tab:
        builds, lengths, default, none, cut, progress, errors = tab.call(script, None)
    assert (builds, lengths, default, none, cut) == (3, [2] * 60, 5, [], {"tokens": 41, "maxTokens": 40})
    files = [classifiers["Llama"][0] / name for name in ("weights.bin", "tokenizer/tokenizer.json")]
    assert progress[-1] == dict.fromkeys(("loaded", "total"), sum(file.stat().st_size for file in files))
    causes = "not a number", "not null", 'no option "top_k"', "topK must be", 'no option "x"', "AbortError"
    assert [cause for cause, error in zip(causes, errors, strict=True) if cause not in error] == []


@pytest.mark.parametrize(
    ("file", "change", "cause"),
    [
        ("modules.json", lambda x: x[2].update(type="custom.Head"), "needs the code of 'custom.Head'"),
        ("modules.json", lambda x: x[2].update(type="sentence_transformers.models.LSTM"), "has the module 'LSTM'"),
        ("modules.json", lambda x: x.pop(1), "must start with the Transformer in the top folder and a Pooling"),
        ("modules.json", lambda x: x[0].pop("path"), "cannot be loaded: it lacks 'path'"),
        ("sentence_bert_config.json", lambda x: x["modality_config"].update(message={}), "sets modality_config to"),
        ("sentence_bert_config.json", lambda x: x.update(processing_kwargs={"text": {}}), "sets processing_kwargs"),
        ("1_Pooling/config.json", lambda x: x.update(pooling_mode="median"), "the pooling mode 'median'"),
        ("2_Dense/config.json", lambda x: x.update(activation_function="os.Tanh"), "the activation 'os.Tanh'"),
    ],
)
def test_a_step_that_cannot_be_honoured_is_refused(file, change, cause, encoders, tmp_path):
    model = shutil.copytree(encoders["steps"][0].with_name("steps"), tmp_path / "model")
    change(content := json.loads((model / file).read_text()))
    (model / file).write_text(json.dumps(content))
    result = webnn_ship(model, tmp_path / "site")
    assert (result.exit_code, cause in result.output) == (2, True), result.output
