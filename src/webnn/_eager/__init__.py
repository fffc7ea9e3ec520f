"""Eager mode: operators that run as they are called, on top of the runtime."""
