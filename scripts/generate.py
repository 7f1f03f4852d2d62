"""Write the files that are derived from the declarations: stubs for editors, and references.

Run this after changing an operator, a member of `I`, `R` or `T`, or a limit.
"""

from __future__ import annotations

from pathlib import Path

from references import limits_page, operators_page
from stubs import BESIDE_A_STUB, IMPORTED, alias_module, operator_stub, stub

from tvmscript.parser import I, R, T

ROOT = Path(__file__).parent.parent


def generated() -> dict[Path, str]:
    files = {
        "tvmscript/script/ir.pyi": stub(I),
        "tvmscript/script/relax.pyi": stub(R),
        "tvmscript/script/tir.pyi": stub(T),
        "tvmscript/relax/op.pyi": operator_stub(),
        "docs/operators.md": operators_page(),
        "docs/limits.md": limits_page((ROOT / "docs/limits.md").read_text("utf-8")),
    }
    files |= {name.removesuffix("i"): BESIDE_A_STUB for name in files if name.endswith(".pyi")}
    files |= {f"tvmscript/{path.replace('.', '/')}.py": alias_module(path) for path in IMPORTED}
    return {ROOT / name: text for name, text in files.items()}


if __name__ == "__main__":
    for path, text in generated().items():
        path.write_text(text, "utf-8")
