"""Check all the JavaScript that we ship with the TypeScript compiler. The argument is the folder that npm put it in."""

import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import tokenizers
import transformers

import webnn
from webnn._export.sources import read_sources
from webnn._ship.site import write_site
from webnn._ship.task import Conversion
from webnn._ship.tasks import _TASKS

HERE, PACKAGE = Path(__file__).parent, Path(webnn.__file__).parent
COMMON = "--noEmit --target esnext --module nodenext --moduleDetection force".split()
PAGES = PACKAGE / "_ship" / "pages"
UNTYPED = "--allowJs --checkJs --strict false".split()
MERGED = """<ir_version: 10, opset_import: ["": 21]>
    g (float[n] x, float[past] old, bool[1] cached) => (float[?] y) {
        y = If(cached) <then_branch = t () => (float[?] a) { a = Concat<axis = 0>(old, x) },
                        else_branch = e () => (float[?] b) { b = Neg(x) }>
    }"""


def sample_graph():
    b = webnn.MLGraphBuilder(webnn.create_context(device="reference"))
    return b.build({"y": b.relu(b.input("x", [2]) + b.constant(np.ones(2, np.float32)))})


def export_samples(folder):
    """One graph of fixed sizes, and several dynamic ones with the fallback."""
    graph = sample_graph()
    webnn.export_js(graph, folder / "site")
    onnx.save(onnx.parser.parse_model(MERGED), folder / "merged.onnx")
    webnn.export_js({"encoder": graph, "decoder": folder / "merged.onnx"}, folder / "several", fallback=True)


def ship_samples(folder):
    """A folder for each page, with the consumer of its task. No script depends on the model, so any graph will do."""
    graphs = {None: read_sources(sample_graph(), {})[0].graph}
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizers.Tokenizer(tokenizers.models.BPE()))
    for task in _TASKS:
        for is_chat in {False, task.name == "text-generation"}:
            site = folder / (task.name + "-chat" * is_chat)
            conversion = Conversion(graphs, {"chat": is_chat}, "", tokenizer=tokenizer, needs_jinja=is_chat)
            stand_in = SimpleNamespace(name=task.name, modules=task.modules, repository=SimpleNamespace(name="sample"))
            write_site(stand_in, conversion, site, None, None)
            for library in site.glob("tokenizer/*.mjs"):  # The libraries are not ours to check.
                library.write_text("export {};")
            extract_scripts(site / "index.html", site)
            (site / "pipeline.mjs").rename(site / "implementation.mjs")
            shutil.copy(HERE / "pipelines" / f"{task.name}.mts", site / "consumer.mts")


def extract_scripts(page, folder):
    """Each script of a page becomes a file, in which it keeps its line numbers."""
    text = page.read_text("utf-8")
    for index, script in enumerate(re.finditer(r'<script type="module">(.*?)</script>', text, re.DOTALL)):
        source = "\n" * text.count("\n", 0, script.start()) + script[1]
        (folder / f"{page.name}.{index}.mjs").write_text(source, "utf-8")


def main(modules):
    with tempfile.TemporaryDirectory() as name:
        export_samples(folder := Path(name))
        site, several = folder / "site", folder / "several"
        ship_samples(folder / "shipped")
        for page in PACKAGE.rglob("*.html"):
            if not page.is_relative_to(PAGES):  # Those are templates.
                extract_scripts(page, site)
        for export in (site, several):  # Beside its declarations, a module would be ignored.
            shutil.copy(export / "model.mjs", export / "implementation.mjs")
        for script in PACKAGE.rglob("*.js"):
            shutil.copy(script, site)
        shutil.copy(HERE / "consumer.mts", folder)
        runtime = sorted([*PACKAGE.glob("_export/runtime/*.mjs"), *PACKAGE.glob("_ship/**/*.mjs")])
        generated = [*site.glob("*js"), *several.glob("*js"), *several.glob("fallback/backend-*")]
        generated += folder.glob("shipped/*/*.mjs")
        for_browsers = [path for path in runtime if path != PAGES / "worker.mjs"]  # It needs a pipeline beside it.
        for_browsers += [path.relative_to(folder) for path in generated if path.name != "model.mjs"]
        for_node = [path for path in PACKAGE.rglob("*.mjs") if path not in runtime]
        runs = (
            [*UNTYPED, HERE / "webnn.d.ts", *for_browsers],
            [*UNTYPED, "--lib", "esnext", "--types", "node", "--typeRoots", modules / "@types", *for_node],
            ["--strict", *(path.relative_to(folder) for path in folder.rglob("consumer.mts"))],
        )
        return max(subprocess.call([modules / ".bin" / "tsc", *COMMON, *arguments], cwd=folder) for arguments in runs)


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]).absolute()))
