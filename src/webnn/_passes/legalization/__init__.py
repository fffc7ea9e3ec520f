"""Legalization: rewriting a graph into the operators, types, ranks and layout that a target takes."""
