"""The page of each task."""

from __future__ import annotations

from collections.abc import Mapping


def page_files(task: str, title: str, settings: Mapping[str, object]) -> dict[str, str]:
    """The texts of the page by their file names. With none, the folder keeps the export's own page."""
    return {}
