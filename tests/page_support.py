"""Visits to the pages of `webnn ship`, and a stand-in pipeline whose part a test plays."""

import io
import wave

import numpy as np
from PIL import Image

from webnn._ship.pages import page_files

FOLDER = "some/sub path"
MARKUP = "<img src=x onerror=alert(1)></script><!-- $name &amp;"

# It does nothing by itself. `loading` and `calls` have what it was asked, with the functions that answer.
_STAND_IN = """
const asked = (facts) => ({...facts, ...Promise.withResolvers()});
globalThis.calls = [];
export async function pipeline(options) {
  const loss = Promise.withResolvers();
  globalThis.lose = loss.resolve;
  const backend = await (globalThis.loading = asked(options)).promise;
  const task = (input, options) => {
    const call = asked({input, ...options});
    calls.push(call);
    options.signal?.addEventListener("abort", () => call.reject(options.signal.reason));
    return call.promise;
  };
  return Object.assign(task, {model: {backend, lost: loss.promise}});
}
"""


def write_page(root, task, title="owner/model", **settings):
    (folder := root / FOLDER).mkdir(parents=True, exist_ok=True)
    for name, text in (page_files(task, title, settings) | {"pipeline.mjs": _STAND_IN}).items():
        (folder / name).write_text(text, "utf-8")
    return folder


class StandIn:
    """The stand-in pipeline in a page's newest Worker."""

    def __init__(self, page):
        self._page = page

    def starts(self, action):
        with self._page.expect_worker() as started:
            action()
        self._worker = started.value
        return self

    def __call__(self, expression, given=None, *, when="globalThis.loading"):
        wait = f"while (!({when})) await new Promise((resolve) => setTimeout(resolve, 5));"
        return self._worker.evaluate(f"async (given) => {{ {wait} return {expression}; }}", given)

    def ready(self, backend="webnn"):
        self("loading.resolve(given)", backend)
        self._page.locator("[data-state=ready]").wait_for()
        return self

    def call(self, index, expression, given=None):
        """Wait for a call, and evaluate an expression in which it is `call`."""
        return self(f"((call) => {expression})(calls[{index}])", given, when=f"globalThis.calls?.[{index}]")

    def answer(self, index, result):
        """Resolve a call, and return its input."""
        return self.call(index, "(call.resolve(given), call.input)", result)

    def refuse(self, index, name, message):
        self.call(index, "call.reject(Object.assign(new Error(), given))", {"name": name, "message": message})

    def stream(self, index, *pieces):
        self.call(index, "given.forEach((piece, id) => call.onToken(piece, id))", list(pieces))


def png(width=30, height=20):
    pixels = np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8)
    Image.fromarray(pixels).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def wav(seconds=0.5):
    """A tone in stereo, at 44.1 kHz."""
    tone = (8000 * np.sin(np.arange(int(44100 * seconds)) / 20)).astype("<i2")
    with wave.open(file := io.BytesIO(), "wb") as writer:
        writer.setparams((2, 2, 44100, 0, "NONE", ""))
        writer.writeframes(tone.repeat(2).tobytes())
    return file.getvalue()


def choose_file(page, button, name, content):
    """By keyboard, through the browser's own dialog."""
    with page.expect_file_chooser() as chooser:
        page.get_by_role("button", name=button).press("Enter")
    chooser.value.set_files({"name": name, "mimeType": "application/octet-stream", "buffer": content})


def give_file(page, event, name, content):
    """Drop or paste a file. With no name it is text, as when a link is dragged."""
    script = """([type, name, bytes]) => {
        const data = new DataTransfer();
        if (name) data.items.add(new File([new Uint8Array(bytes)], name));
        else data.setData("text/plain", "text");
        const options = {bubbles: true, cancelable: true, dataTransfer: data, clipboardData: data};
        return document.body.dispatchEvent(new (type === "drop" ? DragEvent : ClipboardEvent)(type, options));
    }"""
    assert not page.evaluate(script, [event, name, list(content)]), "the browser would leave the page"
