"""Operators as methods of their first argument. `calls.add_methods` makes them, and `make docs` their stubs."""


class Chained:
    __slots__ = ()
