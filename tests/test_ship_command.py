"""The command `webnn ship`: its report, its folder, and what it refuses."""

import functools
import http.server
import json
import os
import re
import shutil
import subprocess
import sys
import threading

import huggingface_hub
import numpy as np
import platformdirs
import pytest
from export_support import files_in
from ship_support import browser_with, edit, ship, tiny_tokenizer, torch_and_transformers, webnn_ship
from sites import program

import webnn
from webnn._cli.ship import TASKS
from webnn._export.engine_files import find_engine
from webnn._ship.pretrained import load_config
from webnn._ship.repository import open_repository
from webnn._ship.tasks import _TASKS
from webnn._ship.verification import visit

LABELS = ["</script><b>&", "__proto__", "é\u2028`${x}`"]


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    torch, transformers = torch_and_transformers()
    torch.manual_seed(0)
    sizes = {"vocab_size": 200, "hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    settings = {"intermediate_size": 64, "max_position_embeddings": 16, "initializer_range": 0.3}
    config = transformers.BertConfig(**sizes, **settings, id2label=dict(enumerate(LABELS)))
    transformers.BertForSequenceClassification(config).save_pretrained(folder := tmp_path_factory.mktemp("tiny"))
    tiny_tokenizer("wordpiece", "<s> $A </s>").save_pretrained(folder)
    return folder


@pytest.fixture
def model(original, tmp_path):
    return shutil.copytree(original, tmp_path / "my model")


@pytest.fixture
def has_browser():
    with browser_with("webnn"):
        pass


def differences(output):
    return [float(x) for x in re.findall(r"(?m) s +(\S+)$", output)]


def test_the_command_offers_every_task():
    assert sorted(TASKS) == sorted(task.name for task in _TASKS)


def test_the_report_shows_what_int4_costs(model, tmp_path, has_browser):
    exact = webnn_ship(model, tmp_path / "site", "--weights", "float32", "--input", "Déjà vu \x1b[2J")
    rough = webnn_ship(model, tmp_path / "site", "--weights", "int4", "--input", "Déjà vu \x1b[2J")
    assert (exact.exit_code, rough.exit_code) == (0, 0), exact.output + rough.output
    assert re.findall(r"On (\w+): a download of [\d.]+ [kM]B, ready in", exact.output) == ["webnn", "wasm"]
    assert "Déjà vu \\x1b[2J" in exact.output
    assert max(differences(exact.output)) < 1e-5 < min(differences(rough.output))


def test_a_wrong_result_fails(model, tmp_path, has_browser, monkeypatch):
    monkeypatch.setattr("webnn._ship.tasks.text_encoder.TextEncoder.expected", lambda *_: np.array([[2.0, 0, 0]]))
    result = webnn_ship(model, tmp_path / "site", "--input", "a")
    assert (result.exit_code, "On webnn the results differ from Python's" in result.output) == (1, True)


def test_the_folder_is_replaced_whole_and_nothing_of_the_users_is_lost(model, tmp_path, monkeypatch, reference):
    monkeypatch.setenv("WEBNN_CHROME", "no-such-browser")
    (site := tmp_path / "site").mkdir()
    (site / "notes.txt").write_text("mine")
    result = webnn_ship(model, site)
    assert (result.exit_code, "Nothing was verified: WEBNN_CHROME is" in result.output) == (0, True)
    assert "stored as float16" in result.output
    added = {"index.html", "pipeline.mjs", "pipeline.d.mts", "worker.mjs", "tokenizer/tokenizers.LICENSE"}
    assert added < set(files_in(site))
    assert max(path.stat().st_size for path in site.rglob("*")) < 25e6
    assert not any(os.fsencode(tmp_path) in (site / name).read_bytes() for name in files_in(site))

    page = (site / "index.html").read_bytes()
    (site / "index.html").write_bytes(page.replace(b"</title>", b"!</title>"))
    result = webnn_ship("no model is read first", site)
    assert (result.exit_code, "index.html was edited" in result.output) == (2, True)

    (site / "index.html").write_bytes(page)
    b = webnn.MLGraphBuilder(reference)
    webnn.export_js(b.build({"y": b.relu(b.input("x", [2]))}), site)
    assert files_in(site) == ["index.html", "model.d.mts", "model.mjs", "notes.txt", "weights.bin"]


@pytest.mark.parametrize("vocabulary", ["tokenizer.json", "vocab.txt"])
def test_files_that_were_saved_on_windows_give_the_same_pipeline(vocabulary, model, tmp_path):
    if vocabulary == "vocab.txt":
        tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "a", "##é"]
        (model / vocabulary).write_text("".join(f"{token}\n" for token in tokens), "utf-8")
        (model / "tokenizer_config.json").write_text(json.dumps({"do_lower_case": False}, indent=2))
        (model / "tokenizer.json").unlink()
    ship(model, tmp_path / "clean")
    for path in {*model.glob("*.json"), model / vocabulary}:
        path.write_text(path.read_text("utf-8"), "utf-8-sig", newline="\r\n")
    ship(model, tmp_path / "saved")
    for name in ("pipeline.mjs", "weights.bin", "tokenizer/tokenizer.json"):
        assert (tmp_path / "saved" / name).read_bytes() == (tmp_path / "clean" / name).read_bytes()


def test_no_code_of_the_repository_runs(model, tmp_path):
    (model / "custom.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    classes = dict.fromkeys(("AutoConfig", "AutoModel", "AutoModelForSequenceClassification"), "custom.Thing")
    edit(model / "config.json", auto_map=classes, _attn_implementation="someone/kernel")
    edit(model / "tokenizer_config.json", auto_map={"AutoTokenizer": ["custom.Thing", None]})
    assert "tokenizer_config.json names code of the repository, which is not run" in ship(
        model, tmp_path / "site", "--task", "feature-extraction", "--runtime", find_engine(True)
    )
    edit(model / "config.json", model_type="custom")
    result = webnn_ship(model, tmp_path / "site")
    assert (result.exit_code, "needs code from its repository" in result.output) == (2, True)
    assert not (tmp_path / "ran").exists()


def test_the_configuration_is_read_as_transformers_does_but_without_code(tmp_path):
    _, transformers = torch_and_transformers()
    (file := tmp_path / "config.json").write_text('{"model_type": "mistral", "layer_types": ["full_attention"]}')
    edit(file, num_hidden_layers=1)
    assert type(load_config(open_repository(str(tmp_path)))) is transformers.MinistralConfig
    decoder = {"model_type": "distilbert", "auto_map": {"AutoModelForCausalLM": "custom.Thing"}}
    file.write_text(json.dumps({"model_type": "speech-encoder-decoder", "decoder": decoder}))
    edit(file, encoder={"model_type": "wav2vec2"})
    assert not hasattr(load_config(open_repository(str(tmp_path))).decoder, "auto_map")


def test_a_bundled_pipeline_runs_and_refuses_what_does_not_fit(model, tmp_path):
    (tokenizer := tiny_tokenizer("wordpiece", "<s> $A </s>")).add_tokens([f"<extra{i}>" for i in range(99)])
    tokenizer.save_pretrained(model)
    edit(model / "tokenizer_config.json", model_max_length=1e30)
    ship(model, site := tmp_path / "app/site")
    main = 'import {pipeline} from "./site/pipeline.mjs"; globalThis.pipeline = pipeline;'
    (tmp_path / "app/index.html").write_text(f'<script type="module">{main}</script>')
    subprocess.run([program(os.environ.get("WEBNN_VITE", "vite")), "build"], cwd=site.parent, check=True)
    script = """async () => {
        const task = await pipeline();
        return [await task("a quiet film"), await task("a <extra98>").catch(String)];
    }"""
    with browser_with("webnn") as chrome:
        with chrome.tab(tmp_path / "app/dist", "/index.html") as tab:
            scores, error = tab.call(script, None)
        module = (site / "model.mjs").read_text("utf-8")
        (site / "model.mjs").write_text(module.replace('_stamp = "', '_stamp = "other'), "utf-8")
        with chrome.tab(site) as tab, pytest.raises(webnn.OperationError, match="belong to different exports"):
            visit(tab, [])
    expected = torch_and_transformers()[1].pipeline("text-classification", str(model), top_k=None)(["a quiet film"])
    assert scores == [{"label": x["label"], "score": pytest.approx(x["score"], abs=1e-3)} for x in expected[0]]
    assert 'holds the token "<extra98>", which the tokenizer has but the model lacks' in error


def without_head(model):
    _, transformers = torch_and_transformers()
    transformers.BertModel.from_pretrained(model).save_pretrained(model)


@pytest.mark.parametrize(
    ("damage", "options", "cause"),
    [
        (shutil.rmtree, [], "there is no folder"),
        (lambda x: (x / "config.json").unlink(), [], "has no config.json"),
        (lambda x: (x / "config.json").write_text("{"), [], "config.json of .* is not JSON"),
        (lambda x: (x / "config.json").write_text("[]"), [], "must hold a JSON object"),
        (lambda x: edit(x / "config.json", model_type="future"), [], "'future', which transformers .* lacks"),
        (lambda x: edit(x / "config.json", architectures=["BertForTokenClassification"]), [], "does none of the tasks"),
        (lambda x: edit(x / "config.json", architectures=None), [], "does not say which task"),
        (lambda x: edit(x / "config.json", quantization_config={"bits": 4}), [], "is quantized for PyTorch"),
        (lambda x: edit(x / "config.json", hidden_size=64), [], "model.safetensors of .* does not fit config.json"),
        (lambda x: (x / "model.safetensors").unlink(), [], "has no weights"),
        (lambda x: (x / "model.safetensors").write_text("version https://git-lfs.github.com/"), [], "Git LFS pointer"),
        (lambda x: os.truncate(x / "model.safetensors", 5000), [], "model.safetensors of .* cannot be loaded"),
        (lambda x: (x / "tokenizer.json").unlink(), [], "has no tokenizer"),
        (lambda x: tiny_tokenizer("bpe").save_pretrained(x), [], "has 320 tokens, but the model has 200"),
        (lambda x: edit(x / "tokenizer_config.json", split_special_tokens=True), [], "sets split_special_tokens"),
        (lambda x: (x / "tokenizer.json").rename(x / "preprocessor_config.json"), [], "reads no text"),
        (without_head, ["--task", "text-classification"], "which would be random: classifier.bias"),
        (lambda x: None, ["--task", "image-classification"], "has no preprocessor_config.json"),
    ],
)
def test_a_bad_model_is_refused_with_the_cause(damage, options, cause, model, tmp_path):
    damage(model)
    result = webnn_ship(model, tmp_path / "site", *options)
    assert (result.exit_code, bool(re.search(cause, result.output))) == (2, True), result.output
    assert not (tmp_path / "site").exists()


def test_onnx_files_need_no_pytorch(tmp_path, has_browser):
    script = "import sys; sys.modules['torch'] = None; from webnn._cli import main; main()"
    arguments = "ship", "hf://Xenova/all-MiniLM-L6-v2", tmp_path, "--weights", "float32", "--input", "Crème 😀"
    done = subprocess.run([sys.executable, "-c", script, *arguments], capture_output=True, encoding="utf-8")
    assert (done.returncode, "onnx/model.onnx" in done.stdout) == (0, True), done.stderr
    assert len(differences(done.stdout)) == 2
    assert max(differences(done.stdout)) < 1e-5


class _Hub(http.server.BaseHTTPRequestHandler):
    """It lists the repository `a/open`, and refuses any other with the error that is in its name."""

    def do_GET(self):
        name = self.path.split("/")[4]
        listing = {"id": "a/open", "sha": "1" * 40, "siblings": [{"rfilename": "config.json"}]}
        self.send_response({"open": 200, "GatedRepo": 403, "Busy": 400}.get(name, 404))
        self.send_header("X-Error-Code", name)
        self.end_headers()
        self.wfile.write(json.dumps(listing if name == "open" else {}).encode())

    def do_HEAD(self):
        """The hub lists a gated repository, and refuses only its files."""
        self.send_response(403)
        self.send_header("X-Error-Code", "GatedRepo")
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(monkeypatch, tmp_path):
    with http.server.HTTPServer(("127.0.0.1", 0), _Hub) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        api = huggingface_hub.HfApi(f"http://127.0.0.1:{server.server_port}", token=False)
        monkeypatch.setattr(huggingface_hub, "model_info", api.model_info)
        download = functools.partial(api.hf_hub_download, cache_dir=tmp_path)
        monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
        monkeypatch.setattr(platformdirs, "user_cache_path", lambda *_, **__: tmp_path)
        yield
        server.shutdown()


@pytest.mark.parametrize(
    ("address", "cause"),
    [
        ("hf://a/GatedRepo", "is gated"),
        ("hf://a/open", "is gated"),
        ("hf://a/RepoNotFound", "is not on the hub"),
        ("hf://a/RevisionNotFound@v9", "has no revision 'v9'"),
        ("hf://a/Busy", "the hub refused"),
        ("hf://a/open/onnx/model.onnx", "must name a model's whole repository"),
        ("hf://a", "must have the form hf://owner/repo"),
        ("a/open", "A model on the hub has the form hf://owner/repo"),
    ],
)
def test_an_address_that_cannot_be_had_is_refused_with_the_cause(address, cause, hub, tmp_path):
    result = webnn_ship(address, tmp_path / "site")
    assert (result.exit_code, cause in result.output) == (2, True), result.output


def test_a_repository_that_was_listed_opens_offline(hub, monkeypatch):
    open_repository("hf://a/open")
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    assert open_repository("hf://a/open/").has("config.json")
    assert not open_repository("hf://a/open").has("x")
    with pytest.raises(webnn.OperationError, match="is not in the cache, and the hub cannot be reached"):
        open_repository("hf://a/other")
