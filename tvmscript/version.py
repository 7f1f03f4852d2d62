"""Apart from the package, because reading its metadata takes longer than importing it."""

from importlib.metadata import version

__version__ = version("tvmscript")
