"""`T.cuda`, `T.ptx` and the other vendors' namespaces, and the intrinsics that came before them."""

from __future__ import annotations

from tvmscript.ir.core import Expr
from tvmscript.ir.errors import IRError, did_you_mean
from tvmscript.metadata.releases import LATEST
from tvmscript.parser.functions import active_parser
from tvmscript.parser.namespaces import Namespace, T, UnknownNameError
from tvmscript.tir.old_intrinsics import OLD
from tvmscript.tir.vendors import INSTRUCTIONS, NAMED, NAMESPACES, row_of, vendor_call

_MOVED = {name: moved.intrinsic for moved in OLD.values() for name in moved.names.values()}
_KNOWN = {*NAMED, *_MOVED, *INSTRUCTIONS}
_PATHS = {name.rsplit(".", cut)[0] for name in _KNOWN for cut in range(name.count(".") + 1)}


def _release() -> int:
    parser = active_parser()
    return parser.reading.age.latest if parser else LATEST


class VendorName(Namespace):
    """Such as `T.ptx.mma`, which may be called and have members too."""

    __iter__ = None  # Python would otherwise iterate by `__getitem__`, without end.

    def __init__(self, path: str) -> None:
        super().__init__(f"T.{path}", "A vendor's instructions, which are kept but cannot run.")
        self._path = path

    def _find(self, name: str) -> object:
        """Nothing is remembered, since there is no end to the chains of modifiers."""
        path = f"{self._path}.{name}"
        if path == "ptx.SINK":
            return vendor_call(path, (), {}, LATEST)
        if path in _PATHS or (_release() > 26 and row_of(path)):
            return VendorName(path)
        hint = did_you_mean(name, dir(self), f"{self.__name__}.")
        raise UnknownNameError("unknown-name", f"there is no T.{path}", hint)

    def __dir__(self) -> list[str]:
        splits = (path.rpartition(".") for path in _PATHS)
        return sorted(name for parent, _, name in splits if parent == self._path and name[0] != "_")

    def __getitem__(self, instruction: object) -> VendorName:
        path = f'{self._path}["{instruction}"]'
        if not (isinstance(instruction, str) and row_of(path)):
            raise IRError("bad-index", 'only T.ptx is indexed, as in T.ptx["cp.async.wait_all"]')
        return VendorName(path)

    def __call__(self, *args: object, **keywords: object) -> Expr:
        if self._path in _MOVED:
            return _MOVED[self._path](*args, **keywords)
        return vendor_call(self._path, args, keywords, _release())


T._members |= {name: VendorName(name) for name in NAMESPACES}
T._members |= {name: moved.intrinsic for name, moved in OLD.items()}
