"""The converters, by family. Importing a family registers it. Operators with a function body need none."""

import importlib
import pkgutil

for _family in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_family.name}")
