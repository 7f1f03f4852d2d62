"""Walk TVM's public names, and count those that work here, are refused with advice, or are missing.

    python benchmarks/names.py [--list]

The walk takes the names that each module defines or exports, the methods and properties of its
classes, and the parameters of everything that can be called. A name "works" if it is there and is
no refusal: what it then does is for the tests to say.
"""

import collections
import inspect
from importlib import import_module
from types import ModuleType

from harness import Side, arguments, heading, row, serve_if_asked

MODULES = """
    . error ir ir.attrs ir.base ir.expr ir.function ir.instrument ir.module ir.op ir.prim
    ir.prim.expr ir.prim.op ir.transform ir.type relax relax.block_builder relax.expr relax.op
    relax.op.nn relax.script.parser.entry relax.type relax.utils runtime runtime.executable
    runtime.module runtime.vm s_tir s_tir.analysis s_tir.stmt s_tir.transform script
    script.highlight script.ir_builder script.ir_builder.ir script.ir_builder.relax
    script.ir_builder.tirx script.parser script.parser.ir script.parser.relax script.parser.tirx
    sym target target.target te te.operation te.tensor testing testing.utils tirx tirx.analysis
    tirx.buffer tirx.expr tirx.function tirx.op tirx.script tirx.script.parser.entry tirx.stmt
    tirx.transform tirx.type
"""
OUTCOMES = WORKS, REFUSED, MISSING = "works", "refused with advice", "missing"


def parameters(function):
    """The names that `function` takes, with "**" if it takes any. None if Python cannot tell."""
    try:
        found = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return None
    named = (each for each in found if each.kind not in (each.VAR_POSITIONAL, each.POSITIONAL_ONLY))
    return ["**" if each.kind is each.VAR_KEYWORD else each.name for each in named]


def home(value):
    owner = value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", None)
    return f"{owner or type(value).__module__}."


def members(cls):
    """The public attributes that TVM's own classes declare, each with its parameters."""
    own = (kind for kind in cls.__mro__ if home(kind).startswith("tvm."))
    names = {name for kind in own for name in vars(kind) if not name.startswith("_")}
    found = ((name, getattr(cls, name, None)) for name in sorted(names))
    return {name: parameters(each) if inspect.isfunction(each) else None for name, each in found}


def names_in(path):
    """This runs under TVM. What a module only imports for its own use is not one of its names."""
    module, listed = import_module(f"tvm.{path}".rstrip(".")), {}
    prefix = "tvm." if hasattr(module, "__path__") else f"{module.__name__}."
    for name in dir(module):
        value = getattr(module, name)
        is_inner = home(value) == f"{module.__name__}.{name}." and f".{name}." not in f".{path}."
        is_own = is_inner if isinstance(value, ModuleType) else home(value).startswith(prefix)
        if is_own and not name.startswith("_"):
            takes = parameters(value) if callable(value) else None
            listed[name] = takes, members(value) if isinstance(value, type) else {}
    return listed


def outcome(owner, name):
    """Whether `owner` has `name`, and what that is."""
    from tvmscript.aliases import Refusal

    try:
        value = import_module(name) if owner is None else getattr(owner, name)
    except (AttributeError, ImportError, NotImplementedError) as error:
        has_advice = "leaves out" in str(error) or getattr(error, "code", "") == "left-out"
        return REFUSED if has_advice else MISSING, None
    return REFUSED if isinstance(value, Refusal) else WORKS, value


def is_of_instances(cls, name):
    """Whether `cls` or a subclass declares `name`, or a constructor sets it."""
    for kind in (*cls.__mro__, *cls.__subclasses__()):
        code = getattr(vars(kind).get("__init__"), "__code__", None)
        if name in {
            *vars(kind),
            *vars(kind).get("__annotations__", ()),
            *getattr(code, "co_names", ()),
        }:
            return True
    return False


def keywords(path, wanted, function):
    taken = parameters(function)
    for name in wanted or ():
        if name not in ("self", "**") and taken is not None:
            yield "parameters", f"{path}({name}=)", WORKS if {name, "**"} & {*taken} else MISSING


def walk(path, listed):
    """The kind, the spelling and the outcome of each name. A refusal covers what is inside it."""
    whole, module = outcome(None, f"tvmscript.{path}".rstrip("."))
    for name, (takes, attributes) in listed.items():
        found, value = outcome(module, name) if whole == WORKS else (whole, None)
        yield "names", (spelled := f"{path}.{name}".lstrip(".")), found
        if found != WORKS:
            continue
        yield from keywords(spelled, takes, value)
        # Where ours is a function, the attributes are those of a class that is listed elsewhere.
        for attribute, its_parameters in attributes.items() if isinstance(value, type) else ():
            found, member = outcome(value, attribute)
            found = WORKS if found == MISSING and is_of_instances(value, attribute) else found
            yield "attributes", f"{spelled}.{attribute}", found
            if found == WORKS and callable(member):
                yield from keywords(f"{spelled}.{attribute}", its_parameters, member)


def main():
    serve_if_asked({"names_in": names_in})
    parser = arguments(__doc__, packages="apache-tvm 0.27")
    parser.add_argument("--list", action="store_true", help="name what is missing")
    options = parser.parse_args()
    with Side(options.peer, __file__) as tvm:
        found = [each for path in MODULES.split() for each in walk(path, tvm("names_in", path))]
    counts = collections.Counter((kind, result) for kind, _, result in found)
    heading("", *OUTCOMES)
    for kind in ("names", "attributes", "parameters"):
        row(kind, *(counts[kind, result] for result in OUTCOMES))
    if options.list:
        print(*(spelled for _, spelled, result in found if result == MISSING), sep="\n")


if __name__ == "__main__":
    main()
