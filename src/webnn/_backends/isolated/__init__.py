"""A back end that stands in for another, which runs in a child process. docs/processes.md describes it."""

from .backend import IsolatedBackend

__all__ = ["IsolatedBackend"]
