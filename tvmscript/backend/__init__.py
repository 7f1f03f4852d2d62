"""From a module to something that runs."""

from tvmscript.backend.driver import compile, lowered, profile
