"""Tracing Python functions into graphs, with guards on the state that they read; and scopes that free tensors."""
