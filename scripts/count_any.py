"""Count the signatures that say `Any`, which a clean run of mypy tells nothing about.

    python scripts/count_any.py [--most PERCENT] [--list]

A signature counts too if it names an alias whose definition says `Any`.
"""

import argparse
import ast
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).parents[1]
PACKAGES = ("tvmscript", "grammar", "printer", "ops")
FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)


def names_in(*parts: ast.AST | None) -> set[str]:
    found = (each for part in parts if part for each in ast.walk(part))
    return {each.id for each in found if isinstance(each, ast.Name)}


def aliases(tree: ast.Module) -> Iterator[tuple[str, set[str]]]:
    """Each name in CamelCase that a module assigns, with the names in its value."""
    for statement in tree.body:
        if isinstance(statement, ast.Assign | ast.AnnAssign):
            targets = getattr(statement, "targets", None) or [statement.target]
            for name in names_in(*targets):
                if name.lstrip("_")[:1].isupper() and not name.isupper():
                    yield name, names_in(statement.value)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--most", type=float, default=100, help="fail above this percentage")
    parser.add_argument("--list", action="store_true", help="show each such signature")
    options = parser.parse_args()
    paths = sorted(path for package in PACKAGES for path in (ROOT / package).rglob("*.py"))
    trees = {path.relative_to(ROOT): ast.parse(path.read_bytes()) for path in paths}
    defined, vague = [pair for tree in trees.values() for pair in aliases(tree)], {"Any"}
    while more := {name for name, used in defined if used & vague} - vague:
        vague |= more
    signatures, untyped = Counter[Path](), Counter[Path]()
    for path, tree in trees.items():
        for function in (part for part in ast.walk(tree) if isinstance(part, FUNCTIONS)):
            given = (arg.annotation for arg in ast.walk(function.args) if isinstance(arg, ast.arg))
            signatures[path.parent] += 1
            if found := names_in(function.returns, *given) & vague:
                untyped[path.parent] += 1
                if options.list:
                    print(f"{path}:{function.lineno}: {function.name}: {', '.join(sorted(found))}")
    for folder, count in untyped.most_common():
        print(f"{count:5} of {signatures[folder]:4} in {folder}")
    share = 100 * untyped.total() / signatures.total()
    print(f"{untyped.total()} of {signatures.total()} signatures say Any: {share:.1f}%")
    sys.exit(share > options.most)


if __name__ == "__main__":
    main()
