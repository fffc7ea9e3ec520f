"""Rewriting a graph into one that a browser takes: fixed sizes, the spec's operators, and its own limits."""
