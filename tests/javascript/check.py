"""Check all the JavaScript that we ship with the TypeScript compiler. The argument is the folder that npm put it in."""

import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import webnn

HERE, PACKAGE = Path(__file__).parent, Path(webnn.__file__).parent
COMMON = "--noEmit --target esnext --module nodenext --moduleDetection force".split()
UNTYPED = "--allowJs --checkJs --strict false".split()


def export_sample(site):
    """The runtime of an export is complete only with a graph before it."""
    b = webnn.MLGraphBuilder(webnn.create_context(device="reference"))
    webnn.export_js(b.build({"y": b.relu(b.input("x", [2]) + b.constant(np.ones(2, np.float32)))}), site)


def extract_scripts(page, folder):
    """Each script of a page becomes a file, in which it keeps its line numbers."""
    text = page.read_text("utf-8")
    for index, script in enumerate(re.finditer(r'<script type="module">(.*?)</script>', text, re.DOTALL)):
        source = "\n" * text.count("\n", 0, script.start()) + script[1]
        (folder / f"{page.name}.{index}.mjs").write_text(source, "utf-8")


def main(modules):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        export_sample(site := folder / "site")
        for page in PACKAGE.rglob("*.html"):
            extract_scripts(page, site)
        shutil.copy(site / "model.mjs", site / "implementation.mjs")  # Beside its declarations, it would be ignored.
        for script in PACKAGE.rglob("*.js"):
            shutil.copy(script, site)
        shutil.copy(HERE / "consumer.mts", folder)
        for_browsers = [path.relative_to(folder) for path in sorted(site.glob("*js")) if path.name != "model.mjs"]
        for_node = [path for path in PACKAGE.rglob("*.mjs") if path.parent.name != "templates"]
        runs = (
            [*UNTYPED, HERE / "webnn.d.ts", *for_browsers],
            [*UNTYPED, "--lib", "esnext", "--types", "node", "--typeRoots", modules / "@types", *for_node],
            ["--strict", "consumer.mts"],
        )
        return max(subprocess.call([modules / ".bin" / "tsc", *COMMON, *arguments], cwd=folder) for arguments in runs)


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]).absolute()))
