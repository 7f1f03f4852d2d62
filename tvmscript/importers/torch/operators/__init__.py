"""The converters, a file to a family. An operator that has none is read from PyTorch's own
decomposition of it."""

from importlib import import_module
from pkgutil import iter_modules

for _family in iter_modules(__path__):
    import_module(f"{__name__}.{_family.name}")
