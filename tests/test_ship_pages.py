"""The pages of `webnn ship`, used as a person would, with a stand-in for the pipeline."""

import contextlib
import http.server
import re
from urllib.parse import quote

import pytest
from page_support import FOLDER, MARKUP, StandIn, choose_file, give_file, png, wav, write_page
from playwright.sync_api import expect
from sites import hosting
from support import PATIENCE, unavailable

from webnn import NotSupportedError
from webnn._export import browser
from webnn._export.folder import MARK
from webnn._ship.pages import page_files

expect.set_options(timeout=PATIENCE * 1000)

SPEECH = "automatic-speech-recognition"
CHAT = {"task": "text-generation", "chat": True, "contextLength": 2048}
SCORES = [{"label": "good", "score": 0.75}, {"label": "bad", "score": 0.25}]


@pytest.fixture(scope="module")
def chrome():
    switches = ["--use-fake-device-for-media-stream", "--use-fake-ui-for-media-stream"]
    with contextlib.ExitStack() as stack:
        try:
            opened = stack.enter_context(browser.open_chrome(switches=switches))
        except NotSupportedError as error:
            unavailable(str(error))
        yield opened


@pytest.fixture
def page(chrome):
    """On a narrow phone."""
    problems = []
    with chrome.tab() as tab:
        tab.page.set_viewport_size({"width": 320, "height": 640})
        tab.page.on("pageerror", lambda error: problems.append(error))
        tab.page.on("dialog", lambda dialog: (problems.append(dialog.message), dialog.dismiss()))
        yield tab.page
        assert tab.page.evaluate("document.documentElement.scrollWidth") <= 320
        assert not tab.page.locator("img[src=x]").count()
    assert not problems


@pytest.fixture
def host(tmp_path):
    with hosting(tmp_path) as host:
        yield host


@pytest.fixture
def visit(page, host, tmp_path):
    def visit(task, query="", **settings):
        write_page(tmp_path, task, **settings)
        return StandIn(page).starts(lambda: page.goto(f"{host.origin}/{FOLDER}/{query}"))

    return visit


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def expect_scores(page, *rows):
    expect(page.get_by_role("listitem")).to_have_text([f"{label}{score:.4f}" for label, score in rows])


def expect_alert(page, text):
    expect(page.get_by_role("alert").filter(has_text=text)).to_be_visible()


def reply(text, reason="stop", count=3):
    return {"text": text, "tokens": list(range(count)), "finishReason": reason}


def send(page, text):
    page.get_by_role("textbox").fill(text)
    page.keyboard.press("Enter")


def test_the_files_are_marked_whatever_the_models_name():
    files = page_files("text-classification", "\udcff\r\n" + "x" * 300, {})
    assert {name: MARK.encode() in text.encode()[:256] for name, text in files.items()} == {
        "index.html": True,
        "worker.mjs": True,
    }


@pytest.mark.parametrize(
    "settings",
    [
        *({"task": x} for x in ("text-classification", "feature-extraction", "image-classification", SPEECH)),
        CHAT,
        CHAT | {"chat": False},
    ],
    ids=lambda settings: settings["task"],
)
def test_every_page_has_named_controls_a_dark_mode_and_no_other_requests(page, host, visit, settings):
    visit(title=(title := f"{MARKUP}/{'long' * 20}{MARKUP}"), **settings).ready()
    expect(page.get_by_role("heading", level=1)).to_have_text(title)
    assert page.title().startswith("script><!-- $name &amp; · ")
    for role in ("button", "textbox"):
        assert page.get_by_role(role, name=re.compile(r"\w")).count() == page.get_by_role(role).count()
    brightness = "(name) => parseInt(getComputedStyle(document.body)[name].slice(4))"
    for scheme, sign in (("light", 1), ("dark", -1)):
        page.emulate_media(color_scheme=scheme)
        assert sign * (page.evaluate(brightness, "backgroundColor") - page.evaluate(brightness, "color")) > 200
    assert host.fetched() == [quote(f"/{FOLDER}/{name}") for name in ("", "pipeline.mjs", "worker.mjs")]


def test_the_download_the_back_end_and_the_times_are_shown(page, visit):
    model = visit("text-classification", "?backend=wasm")
    assert model("loading.backend") == "wasm"
    model("loading.onProgress({loaded: 30e6, total: 120e6})")
    expect(page.locator("header")).to_contain_text("Downloading the model: 30 of 120 MB")
    expect(page.get_by_role("progressbar")).to_have_js_property("value", 0.25)
    model("loading.onProgress({loaded: 120e6, total: 120e6})")
    expect(page.locator("header")).to_contain_text("Preparing the model")
    model.ready("wasm")
    expect(page.get_by_role("progressbar")).to_be_hidden()
    button(page, "I would gladly see it again.").click()
    assert model.answer(0, SCORES) == "I would gladly see it again."
    expect(page.locator("header")).to_contain_text(re.compile(r"on WebAssembly\s+Loaded in [\d.]+ m?s\s+Ran in \d"))
    expect(page.get_by_role("status")).to_have_text("Best: good, 0.7500")


def test_typing_is_followed_and_stale_requests_are_dropped(page, visit):
    model = visit("text-classification")
    page.keyboard.press("Tab")
    page.keyboard.type("early")
    model.ready().call(0, "null")
    page.keyboard.type(" words")
    model.answer(0, [{"label": "stale", "score": 1}])
    assert model.call(1, "call.input") == "early words"
    expect_scores(page)
    model.answer(1, [{"label": MARKUP, "score": 1}])
    expect_scores(page, (MARKUP, 1))

    page.keyboard.type("!")
    model.call(2, "call.onTruncate({tokens: 1200, maxTokens: 512})")
    model.answer(2, SCORES)
    expect_alert(page, "The text has 1,200 tokens, and the model read only 512 of them.")
    page.keyboard.type("!")
    model.refuse(3, "RangeError", MARKUP)
    expect_alert(page, f"The model could not run on this input. {MARKUP}")
    expect_scores(page)
    page.get_by_label("Text").fill(" ")
    expect(page.get_by_role("alert")).to_have_count(0)
    assert model("calls.length") == 4


def test_scores_outside_0_to_1_get_no_bars(page, visit):
    model = visit("text-classification").ready()
    for index, (score, bars) in enumerate([(0.5, 1), (-3.25, 0), (0.75, 0)]):
        page.get_by_label("Text").press("a")
        model.answer(index, [{"label": "stars", "score": score}])
        expect_scores(page, ("stars", score))
        assert page.locator(".bar").count() == bars


def test_sentences_are_ranked_by_cosine_and_each_is_embedded_once(page, visit):
    model = visit("feature-extraction")
    page.get_by_label("Query").fill("east")
    page.get_by_label("Sentences").fill(f"west\n\n  {MARKUP} \nnothing\nwest")
    model.ready().answer(0, [1, 1])  # The page's own example was asked for first.
    vectors = {"east": [2, 0], "west": [-5, 0], MARKUP: [3, 4], "nothing": [0, 0]}
    assert [model.answer(index, x) for index, x in enumerate(vectors.values(), 1)] == list(vectors)
    expect_scores(page, (MARKUP, 0.6), ("nothing", 0), ("west", -1))

    page.get_by_label("Query").fill("south-west")
    model.call(5, "call.onTruncate({tokens: 300, maxTokens: 256})")
    model.answer(5, [-4, -3])
    expect_scores(page, ("west", 0.8), ("nothing", 0), (MARKUP, -0.96))
    expect_alert(page, "The model reads only 256 tokens of a text, so one text was cut.")
    page.get_by_label("Sentences").fill("west")
    expect_scores(page, ("west", 0.8))
    page.get_by_label("Query").fill("")
    expect_scores(page)
    assert model("calls.length") == 6


def test_a_picture_comes_by_file_drop_or_paste(page, visit):
    model = visit("image-classification")
    choose_file(page, "Choose a picture", "early.png", png(900, 40))
    expect(page.get_by_role("img", name="early.png")).to_be_visible()
    model.ready().answer(0, SCORES)
    expect_scores(page, ("good", 0.75), ("bad", 0.25))
    for index, event in enumerate(["drop", "paste"], 1):
        give_file(page, event, event + MARKUP, png())
        assert model.call(index, "[call.input.name, call.input.size]") == [event + MARKUP, len(png())]
        expect_scores(page)
        model.answer(index, [{"label": event, "score": 1}])
        expect_scores(page, (event, 1))

    give_file(page, "drop", MARKUP, b"some text")
    expect_alert(page, f"“{MARKUP}” is not a picture")
    give_file(page, "drop", "", b"")
    expect_alert(page, "That is text or a link, not a file.")
    expect(page.get_by_role("img", name="paste")).to_be_visible()
    expect_scores(page, ("paste", 1))


def test_a_chat_streams_stops_and_starts_again(page, visit):
    model, messages = visit(**CHAT), page.locator("article p")
    send(page, MARKUP)
    model.ready().stream(0, "<b>", "Hel")
    expect(messages).to_have_text([MARKUP, "<b>Hel"])
    send(page, "Go on")  # It stays in the box while the model writes.
    model.answer(0, reply("<b>Hello"))
    expect(page.get_by_role("status")).to_have_text("<b>Hello")
    expect(page.locator("header")).to_contain_text("tokens/s")

    page.keyboard.press("Enter")
    model.stream(1, "line\n" * 40)
    expect(messages).to_have_count(4)
    page.wait_for_function("document.querySelector('#conversation').scrollTop > 500")
    assert page.evaluate("document.documentElement.scrollHeight") < 700
    button(page, "Stop").press("Enter")
    model("null", when="calls[1].signal.aborted")
    expect(page.get_by_role("textbox")).to_be_focused()
    send(page, "And?")
    assert [(x["role"], x["content"]) for x in model.call(2, "call.input")] == [
        ("user", MARKUP),
        ("assistant", "<b>Hello"),
        ("user", "Go on"),
        ("assistant", "line\n" * 40),
        ("user", "And?"),
    ]

    model.stream(2, "Well")
    button(page, "New chat").click()
    send(page, "Afresh")
    assert model.call(3, "call.input") == [{"role": "user", "content": "Afresh"}]
    page.keyboard.press("Escape")
    expect(messages).to_have_count(0)
    expect(page.get_by_role("textbox")).to_have_value("Afresh")


def test_enter_sends_but_not_with_shift_or_in_a_composition(page, visit):
    model = visit(**CHAT).ready()
    page.get_by_role("textbox").press("Enter")
    page.keyboard.type("a")
    page.keyboard.press("Shift+Enter")
    devtools = page.context.new_cdp_session(page)
    devtools.send("Input.imeSetComposition", {"text": "にほん", "selectionStart": 3, "selectionEnd": 3})
    devtools.send("Input.dispatchKeyEvent", {"type": "rawKeyDown", "key": "Enter", "windowsVirtualKeyCode": 13})
    page.keyboard.insert_text("日本")
    page.keyboard.press("Enter")
    assert model.call(0, "call.input") == [{"role": "user", "content": "a\n日本"}]


def test_a_chat_says_when_the_context_is_full(page, visit):
    model = visit(**CHAT).ready()
    send(page, "one")
    model.answer(0, reply("cut", "context"))
    expect_alert(page, "The model’s context of 2,048 tokens is full. Start a new chat")  # noqa: RUF001
    send(page, "two")
    model.refuse(1, "RangeError", "The context is full.")
    expect_alert(page, "This does not fit")
    expect(page.locator("article p")).to_have_text(["one", "cut"])
    expect(page.get_by_role("textbox")).to_have_value("two")


def test_a_model_without_a_chat_template_continues_a_text(page, visit):
    model = visit(**CHAT | {"chat": False}).ready()
    page.get_by_text("Options").click()
    page.get_by_label("Temperature").fill("0.7")
    page.get_by_label("Limit on new tokens").fill("0")
    page.get_by_text("Options").click()
    send(page, "Once <i>")
    expect(page.get_by_label("Limit on new tokens")).to_be_focused()
    page.keyboard.press("ArrowUp")
    page.keyboard.press("ArrowUp")
    button(page, "Continue").click()
    assert model.call(0, "[call.input, call.temperature, call.maxNewTokens]") == ["Once <i>", 0.7, 2]
    model.stream(0, " up")
    expect(page.locator("#output")).to_have_text("Once <i> up")
    model.answer(0, reply(" upon", "length", 2))
    expect(page.locator("#output")).to_have_text("Once <i> upon")
    expect_alert(page, "The text reached the limit of 2 new tokens.")


def test_a_recording_comes_from_a_file_and_its_text_streams(page, visit):
    model, transcript = visit(SPEECH), page.locator("#output")
    choose_file(page, "Choose a file", "tone.wav", wav())
    expect(button(page, "Stop")).to_be_visible()
    assert model.ready().call(0, "[call.input.constructor.name, call.input.length]") == ["Float32Array", 8000]
    model.stream(0, " Half", MARKUP)
    expect(transcript).to_have_text(f"Half{MARKUP}")
    button(page, "Stop").click()
    model("null", when="calls[0].signal.aborted")
    expect(button(page, "Record")).to_be_focused()

    give_file(page, "drop", "notes.txt", b"some text")
    expect_alert(page, "notes.txt holds no audio")
    expect(transcript).to_have_text(f"Half{MARKUP}")
    give_file(page, "drop", "first.wav", wav(0.1))
    model.stream(1, "first")
    give_file(page, "drop", "second.wav", wav(0.1))
    model.answer(2, {"text": "second"})
    expect(transcript).to_have_text("second")
    expect(page.locator("header")).to_contain_text("for 100 ms of audio")
    expect(button(page, "Stop")).to_be_hidden()


def test_choosing_a_language_transcribes_again(page, visit):
    model = visit(SPEECH, languages={"de": 1, "en": 2, MARKUP: 3}).ready()
    give_file(page, "paste", "tone.wav", wav(0.1))
    assert model.call(0, "call.language") is None
    page.get_by_label("Spoken language").select_option(label="German")
    assert model.call(1, "(call.onTruncate({maxTokens: 9}), call.language)") == "de"
    model.answer(1, {"text": "Guten Tag"})
    expect(page.locator("#output")).to_have_text("Guten Tag")
    expect_alert(page, "Some words may be missing")


def forbidding_the_microphone(handler):
    handler.send_response(200)
    handler.send_header("Content-Type", "text/html")
    handler.send_header("Permissions-Policy", "microphone=()")
    handler.end_headers()
    handler.wfile.write(page_files(SPEECH, "model", {})["index.html"].encode())


def test_a_recording_comes_from_the_microphone_once_that_is_allowed(page, host, visit):
    host.faults[quote(f"/{FOLDER}/")] = forbidding_the_microphone
    visit(SPEECH)
    button(page, "Record").click()
    expect_alert(page, "This page may not use the microphone.")

    host.faults.clear()
    model = visit(SPEECH).ready()
    page.evaluate("""() => {
        const open = navigator.mediaDevices.getUserMedia.bind(navigator.mediaDevices);
        navigator.mediaDevices.getUserMedia = async (options) => (window.stream = await open(options));
    }""")
    button(page, "Record").press("Enter")
    expect(page.get_by_text(re.compile("Recording: 0:(?!00)"))).to_be_visible()
    button(page, "Finish recording").press("Enter")
    assert model.call(0, "call.input.some((x) => x !== 0)")
    assert not page.evaluate("stream.active")
    model.answer(0, {"text": ""})
    expect_alert(page, "The model heard no words.")


def test_after_a_lost_device_the_same_input_is_run_again(page, visit):
    model = visit(**CHAT).ready()
    send(page, "Hello")
    model.stream(0, "Lost")
    model("void setTimeout(lose, 0, {message: 'The context was lost'})")
    expect_alert(page, "The model has stopped")
    model.starts(lambda: button(page, "Use WebAssembly").press("Enter"))
    expect(page.get_by_role("textbox")).to_be_focused()
    assert model("loading.backend") == "wasm"
    model.ready("wasm").stream(0, "Found")
    expect(page.locator("article p")).to_have_text(["Hello", "Found"])
    model.call(0, "void setTimeout(call.reject, 0, new WebAssembly.RuntimeError('out of memory'))")
    expect(page.locator("#failure")).to_contain_text("out of memory")
    expect(button(page, "Use WebAssembly")).to_be_hidden()


def as_plain_text(handler):
    handler.extensions_map = {".mjs": "text/plain"}
    http.server.SimpleHTTPRequestHandler.do_GET(handler)


@pytest.mark.parametrize(
    ("name", "fault", "title", "detail"),
    [
        ("worker.mjs", as_plain_text, "the wrong media type", "worker.mjs came with text/plain"),
        ("worker.mjs", lambda x: x.send_error(404), "could not be downloaded", "status 404"),
        ("pipeline.mjs", lambda x: x.send_error(503), "could not be downloaded", "pipeline.mjs"),
    ],
)
def test_a_fault_of_the_host_is_named_and_can_be_retried(page, host, tmp_path, name, fault, title, detail):
    write_page(tmp_path, "text-classification")
    host.faults[quote(f"/{FOLDER}/{name}")] = fault
    page.goto(f"{host.origin}/{FOLDER}/")
    page.get_by_label("Text").fill("kept")
    expect_alert(page, title)
    expect(page.locator("#failure")).to_contain_text(detail)
    host.faults.clear()
    model = StandIn(page).starts(button(page, "Try again").click).ready()
    assert model.answer(0, SCORES) == "kept"
    expect(page.locator("#failure")).to_be_hidden()


def test_a_browser_that_cannot_run_the_model_says_so(page, visit):
    visit("text-classification")("void setTimeout(loading.reject, 0, new AggregateError([], given))", MARKUP)
    expect_alert(page, "This browser cannot run the model")
    expect(page.locator("#failure")).to_contain_text(MARKUP)
    page.add_init_script("delete window.Worker")
    page.reload()
    expect_alert(page, "This browser cannot run the model")


def test_a_page_that_is_opened_as_a_file_asks_for_a_server(page, tmp_path):
    page.goto((write_page(tmp_path, "text-classification") / "index.html").as_uri())
    expect_alert(page, "webnn serve")
    expect(button(page, "Try again")).to_be_hidden()
