"""The pages of `webnn ship` with tiny models that were really shipped, beside the same models in Python."""

import io
import re
from urllib.parse import quote

import numpy as np
import onnx
import pytest
import speech_support
from page_support import FOLDER, MARKUP, choose_file, png
from PIL import Image
from playwright.sync_api import expect
from ship_support import browser_with, ship, tiny_tokenizer, torch_and_transformers
from sites import firefox_tab, half_of_the_file, hosting
from support import PATIENCE

expect.set_options(timeout=PATIENCE * 1000)

TEXT, OTHERS = "Crème brûlée 😀 for the lazy dog", ["A quiet film", "The quick brown fox"]
LABELS, CONTEXT = [MARKUP, "two", "three"], 64
RECORDING = speech_support.babble(1)
TABLE = np.random.default_rng(0).normal(size=(200, 3)).astype(np.float32)
# These are written by hand, since PyTorch's exporter takes seconds over the smallest model.
GRAPHS = {
    "text": """(int64[1, n] input_ids, int64[1, n] attention_mask) => (float[1, 3] logits) {
        mask = Cast<to = 1>(attention_mask)
        rows = Gather(table, input_ids)
        sum = Einsum<equation = "bn,bnc->bc">(mask, rows)
        logits = Tanh(sum)
    }""",
    "sentences": """(int64[1, n] input_ids, int64[1, n] attention_mask) => (float[1, n, 3] last_hidden_state) {
        last_hidden_state = Gather(table, input_ids)
    }""",
    "picture": """(float[1, 3, 16, 16] pixel_values) => (float[1, 3] logits) {
        logits = ReduceMax<axes = [2, 3], keepdims = 0>(pixel_values)
    }""",
}


@pytest.fixture(scope="module")
def shipped(tmp_path_factory):
    """The root of a host with a folder for each page, and what each page should show."""
    torch, transformers = torch_and_transformers()
    torch.manual_seed(0)
    models, root = tmp_path_factory.mktemp("models"), tmp_path_factory.mktemp("host")

    def save(name, *parts):
        for part in parts:
            part.save_pretrained(models / name)
        if name in GRAPHS:
            model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> g {GRAPHS[name]}')
            model.graph.initializer.append(onnx.numpy_helper.from_array(TABLE, "table"))
            onnx.save(model, models / name / "model.onnx")

    def scores(logits):
        return dict(zip(LABELS, np.exp(logits) / np.exp(logits).sum(), strict=True))

    labels = {"id2label": dict(enumerate(LABELS))}
    words = tiny_tokenizer("wordpiece", "<s> $A </s>", model_max_length=32)
    save("text", words, transformers.BertConfig(architectures=["BertForSequenceClassification"], **labels))
    save("sentences", words, transformers.BertConfig(architectures=["BertModel"], hidden_size=3))
    query, *others = (TABLE[words(text).input_ids].sum(0) for text in (TEXT, *OTHERS))
    cosines = [query @ x / np.linalg.norm(query) / np.linalg.norm(x) for x in others]

    processor = transformers.ViTImageProcessorPil(size={"height": 16, "width": 16})
    save("picture", processor, transformers.ViTConfig(architectures=["ViTForImageClassification"], **labels))
    pixels = np.asarray(processor(Image.open(io.BytesIO(png()))).pixel_values[0])

    tokenizer = tiny_tokenizer(chat_template="{% for x in messages %}<s>{{ x.content }}{% endfor %}</s>")
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.LlamaConfig(vocab_size=320, max_position_embeddings=CONTEXT, eos_token_id=None, **sizes)
    save("chat", tokenizer, decoder := transformers.LlamaForCausalLM(config).eval())
    prompt = tokenizer.apply_chat_template([{"role": "user", "content": TEXT}], return_tensors="pt")
    reply = decoder.generate(**prompt, max_length=CONTEXT)[0, prompt.input_ids.shape[1] :]

    expected = {
        "text": scores(np.tanh(query)),
        "sentences": dict(zip(OTHERS, cosines, strict=True)),
        "picture": scores(pixels.max((1, 2))),
        "chat": tokenizer.decode(reply, skip_special_tokens=True),
        "speech": speech_support.transcriber(speech_support.tiny_ctc(models / "speech"))(RECORDING),
    }
    assert all(expected.values())
    for name in expected:
        ship(models / name, root / FOLDER / name)
    return root, expected


def assert_scores(rows, expected):
    assert [label for label, _ in rows] == sorted(expected, key=expected.get, reverse=True)
    assert {label: float(score) for label, score in rows} == pytest.approx(expected, abs=2e-4)


def expect_scores(page, expected):
    expect(page.locator("#scores:not([aria-busy]) li")).to_have_count(len(expected))
    assert_scores([row.locator("bdi, data").all_inner_texts() for row in page.get_by_role("listitem").all()], expected)


def use_text(page, expected):
    page.get_by_label("Text").fill(TEXT)
    expect_scores(page, expected)
    page.get_by_label("Text").fill("dog " * 100)
    expect(page.get_by_role("alert")).to_contain_text("the model read only 32")


def use_sentences(page, expected):
    page.get_by_label("Query").fill(TEXT)
    page.get_by_label("Sentences").fill("\n".join(OTHERS))
    expect_scores(page, expected)


def use_picture(page, expected):
    choose_file(page, "Choose a picture", "noise.png", png())
    expect_scores(page, expected)


def use_chat(page, expected):
    page.get_by_label("Message").fill(TEXT)
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text(f"context of {CONTEXT} tokens is full")
    assert page.locator("article p").all_text_contents() == [TEXT, expected]
    page.get_by_label("Message").fill("And then?")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("This does not fit")


def use_speech(page, expected):
    choose_file(page, "Choose a file", "babble.wav", speech_support.wav(RECORDING))
    expect(page.locator("#output span:not(.writing)")).to_have_text(expected)


USES = {"text": use_text, "sentences": use_sentences, "picture": use_picture, "chat": use_chat, "speech": use_speech}


def test_each_page_runs_on_webnn(shipped):
    root, expected = shipped
    with browser_with("webnn") as chrome:
        for name, use in USES.items():
            with chrome.tab(root / FOLDER / name, "/") as tab:
                use(tab.page, expected[name])
                expect(tab.page.locator("header")).to_contain_text("Running on WebNN")
                assert tab.page.evaluate("crossOriginIsolated")


def test_a_page_recovers_from_a_lost_context(shipped):
    root, expected = shipped
    with browser_with("webnn") as chrome, chrome.tab(root / FOLDER / "text", "/") as tab:
        page = tab.page
        expect(page.locator("header")).to_contain_text("Running on WebNN")
        page.workers[0].evaluate("() => { MLContext.prototype.dispatch = MLContext.prototype.destroy; }")
        page.get_by_label("Text").fill(TEXT)
        expect(page.get_by_role("alert")).to_contain_text("The model has stopped")
        page.get_by_role("button", name="Try again").click()
        expect_scores(page, expected["text"])


def test_a_plain_host_and_browser_recover_from_broken_downloads(shipped):
    root, expected = shipped
    with hosting(root) as host, browser_with("wasm") as chrome, chrome.tab() as tab:
        page, folder = tab.page, quote(f"/{FOLDER}/text/")
        host.faults[f"{folder}weights.bin"] = half_of_the_file
        page.goto(host.origin + folder)
        expect(page.locator("#failure")).to_contain_text(re.compile(r"could not be downloaded[\s\S]*weights\.bin"))
        page.evaluate("async () => { for (const name of await caches.keys()) await caches.delete(name); }")
        host.faults = {f"{folder}fallback/ort-wasm-simd-threaded.wasm": lambda handler: handler.send_error(404)}
        page.get_by_role("button", name="Try again").click()
        expect(page.locator("#failure")).to_contain_text(re.compile(r"could not be downloaded[\s\S]*\.wasm"))
        host.faults = {}
        page.get_by_role("button", name="Try again").click()
        use_text(page, expected["text"])
        expect(page.locator("header")).to_contain_text("Running on WebAssembly")
        assert not page.evaluate("crossOriginIsolated")


# Playwright cannot drive the system's Firefox, so a script uses each page in a frame.
IN_FRAMES = """async (visits) => {
    const shown = {};
    for (const [name, {url, text, file}] of Object.entries(visits)) {
        const frame = document.body.appendChild(Object.assign(document.createElement("iframe"), {src: url}));
        await new Promise((resolve) => (frame.onload = resolve));
        const all = (selector) => [...frame.contentDocument.querySelectorAll(selector)];
        if (file) {
            const data = new frame.contentWindow.DataTransfer();
            data.items.add(new frame.contentWindow.File([await (await fetch(file)).blob()], "file"));
            Object.assign(all("input")[0], {files: data.files}).dispatchEvent(new Event("change"));
        } else {
            all("textarea")[0].value = text;
            all("#send")[0].click();
        }
        const results = () => all("#scores :is(bdi, data), :is(.assistant, #output) span:not(.writing)");
        while (!results().length) {
            for (const {innerText} of all("#failure:not([hidden]), .error")) throw new Error(innerText);
            await new Promise((resolve) => setTimeout(resolve, 50));
        }
        shown[name] = results().map((element) => element.textContent);
        frame.remove();
    }
    return shown;
}"""


def test_a_picture_a_chat_and_a_recording_in_firefox(shipped, monkeypatch):
    root, expected = shipped
    monkeypatch.setattr("support.PATIENCE", 3 * PATIENCE)  # It is one wait for three pages.
    with firefox_tab(root) as tab:
        inputs = {
            "picture": {"file": tab.offer(png())},
            "chat": {"text": TEXT},
            "speech": {"file": tab.offer(speech_support.wav(RECORDING))},
        }
        shown = tab.call(IN_FRAMES, {name: {"url": f"/{FOLDER}/{name}/"} | x for name, x in inputs.items()})
    assert_scores(list(zip(shown["picture"][::2], shown["picture"][1::2], strict=True)), expected["picture"])
    assert (shown["chat"], shown["speech"]) == ([expected["chat"]], [expected["speech"]])
