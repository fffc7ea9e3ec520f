"""The tutorial, followed as it is written."""

import contextlib
import re
from pathlib import Path

import pytest
from playwright.sync_api import expect
from ship_support import BACKENDS, browser_with, torch_and_transformers
from sites import visiting

TUTORIAL = (Path(__file__).parents[1] / "docs/tutorial.md").read_text("utf-8")


def blocks(language):
    return "\n".join(re.findall(rf"```{language}\n(.*?)```", TUTORIAL, re.DOTALL))


@pytest.fixture(scope="module")
def followed(tmp_path_factory):
    """The folder in which it was followed, and the names that its code defined."""
    torch_and_transformers()
    with contextlib.chdir(folder := tmp_path_factory.mktemp("tutorial")):
        exec(blocks("python"), names := {"__name__": "tutorial"})
    (folder / "site/index.html").write_text(blocks("html"), "utf-8")
    return folder, names


@pytest.mark.parametrize("backend", BACKENDS)
def test_the_hosted_page_gives_pytorchs_answers(backend, followed):
    folder, names = followed
    with browser_with(backend) as chrome, visiting(chrome, folder) as visit:
        visit.page.goto(f"{visit.host.origin}/site/")
        output = visit.page.locator("output")
        expect(output).to_have_text(f"Ready on {backend}", timeout=60_000)
        for word in ("château", "schön", "thinking", "a"):
            chances = names["model"](names["encode"](word))["chances"].detach()
            visit.page.get_by_label("A word").fill(word)
            expect(output).to_have_text(
                f"{list(names['WORDS'])[chances.argmax()]}, {chances.max():.0%}", timeout=60_000
            )
