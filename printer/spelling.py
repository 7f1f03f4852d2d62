"""The options of `script` that change how things are spelled, and not what is said."""

from __future__ import annotations

import re
from collections.abc import Hashable, Mapping
from functools import partial

from tvmscript.ir.core import Var
from tvmscript.ir.errors import IRError
from tvmscript.ir.node import Node
from tvmscript.printer.core import Printer
from tvmscript.printer.names import RESERVED, Names

_KEYS = {"tirx.prefix": "T", "relax.prefix": "R"}
# A string, or a namespace where it is used or imported.
_NAMESPACE = re.compile(r'(?m)"(?:[^"\\]|\\.)*"|(?<![\w.])[IRT](?=\.)|(?<= as )[IRT](?=,|$)')


class _AddressedNames(Names):
    """Tells apart the variables that have one name, in any number of texts."""

    def define(self, var: Hashable, hint: str) -> str:
        return super().define(var, f"{hint}_{id(var):#x}" if isinstance(var, Var) else hint)


def respelled(
    write: partial[str],
    ir_prefix: str,
    module_alias: str,
    extra_config: Mapping[str, str],
    has_addresses: bool,
) -> partial[str]:
    """`write` with other names for `I`, `R` and `T`, and maybe for variables."""
    for key in extra_config.keys() - _KEYS.keys():
        message = f"extra_config has no key {key!r}"
        raise IRError("unknown-argument", message, f"it has {' and '.join(_KEYS)}")
    prefixes = {"I": ir_prefix} | {_KEYS[key]: name for key, name in extra_config.items()}
    taken = {*prefixes.values(), module_alias or "Module"}
    for name in taken:
        if not name.isidentifier():
            raise IRError("bad-name", f"a prefix or an alias is a name, not {name!r}")

    def written(node: Node, printer: type[Printer]) -> str:
        names = (_AddressedNames if has_addresses else Names)(RESERVED | taken)
        text = write(node, printer, options={**write.keywords["options"], "names": names})
        return _NAMESPACE.sub(lambda found: prefixes.get(found[0], found[0]), text)

    return partial(written)
