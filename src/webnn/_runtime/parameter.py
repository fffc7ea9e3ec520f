"""Where the pickles of earlier releases look for the function that restores a `Parameter`."""

import importlib


def _restored(*state: object) -> object:
    return importlib.import_module("webnn.nn._parameter")._restored(*state)  # That module is in a higher layer.
