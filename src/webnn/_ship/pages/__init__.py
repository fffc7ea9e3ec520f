"""The page of each task.

`index.html` is `shell.html` with the style, and with a task's markup and script from `tasks/`. It runs the model in
`worker.mjs`.
"""

from __future__ import annotations

import html
import posixpath
import re
from collections.abc import Mapping
from importlib import resources
from string import Template
from typing import Any

from ..._errors import printable
from ..._export.folder import MARK
from ..._export.scripts import joined

_HEADINGS = {
    "text-classification": "Text classification",
    "feature-extraction": "Search by meaning",
    "image-classification": "Image classification",
    "text-generation": "Text generation",
    "chat": "Chat",
    "automatic-speech-recognition": "Speech recognition",
}
_IMPORT = re.compile(r'(?m)^import .* from "(.*)";$')


def page_files(task: str, title: str, settings: Mapping[str, Any]) -> dict[str, str]:
    """The texts of the page by their file names. `title` is the model's name, and `settings` are its pipeline's."""
    page = "chat" if task == "text-generation" and settings["chat"] else task
    owner, slash, name = printable(title).rpartition("/")
    text = Template(_source("shell.html")).substitute(
        mark=MARK,
        heading=_HEADINGS[page],
        owner=html.escape(owner + slash),
        name=html.escape(name),
        context_length=html.escape(str(settings.get("contextLength", ""))),
        languages=html.escape(printable(" ".join(settings.get("languages", ())))),
        style=_source("style.css"),
        content=Template(_source(f"tasks/{page}.html")).substitute(options=_source("options.html")),
        script=joined(_modules(f"tasks/{page}.mjs").values()),
    )
    return {"index.html": text, "worker.mjs": f"// {MARK}.\n{_source('worker.mjs')}"}


def _modules(path: str) -> dict[str, str]:
    """The text of a module, after the texts of those that it imports."""
    text = _source(path)
    found: dict[str, str] = {}
    for imported in _IMPORT.findall(text):
        found |= _modules(posixpath.normpath(posixpath.join(posixpath.dirname(path), imported)))
    return found | {path: text}


def _source(path: str) -> str:
    return resources.files("webnn._ship").joinpath(posixpath.normpath(f"pages/{path}")).read_text("utf-8")
