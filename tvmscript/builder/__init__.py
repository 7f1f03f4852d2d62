"""Building Relax functions and modules, with their types inferred and their scopes checked."""

from tvmscript.builder.block_builder import BlockBuilder
