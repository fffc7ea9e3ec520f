"""Graphs in files. docs/saving.md describes the format."""
