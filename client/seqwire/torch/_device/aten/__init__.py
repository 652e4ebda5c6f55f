"""The lowerings of ATen's operations. Importing enters them; `../lowerings.py` has the rules."""

import importlib
import pkgutil

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")
