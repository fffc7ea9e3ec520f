"""Reading the JavaScript and the templates that come with the package."""

from __future__ import annotations

import re
from collections.abc import Iterable
from importlib import resources


def template(name: str) -> str:
    return resources.files(__package__).joinpath("templates", name).read_text("utf-8")


def runtime_source(*names: str) -> str:
    return joined(resources.files(__package__).joinpath("runtime", f"{name}.mjs").read_text("utf-8") for name in names)


def joined(modules: Iterable[str]) -> str:
    """Modules as one text, without their imports of each other, so that a page fetches one file."""
    return "\n".join(re.sub(r"(?m)^import .*\n|^export ", "", text) for text in modules)
