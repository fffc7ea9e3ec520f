"""Python functions as graphs, and scopes."""
