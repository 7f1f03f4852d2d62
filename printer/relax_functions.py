"""Relax's functions and bindings."""

from __future__ import annotations

from tvmscript.arith.subtyping import defined_symbols
from tvmscript.ir.core import GlobalVar, Op, PrimType, TupleType, Var
from tvmscript.ir.dtype import INT64
from tvmscript.ir.relax import (
    BindingBlock,
    Call,
    DataflowBlock,
    DataflowVar,
    Function,
    If,
    MatchCast,
    SeqExpr,
    Tuple,
    VarBinding,
)
from tvmscript.ir.traversal import variables, walk
from tvmscript.ops import DECLARED
from tvmscript.printer.core import Printer, writes
from tvmscript.printer.definitions import (
    attribute_map,
    declare_type_variables,
    decorator,
    header_comments,
    public_name,
)
from tvmscript.printer.relax_expressions import operand

_CLASS = "cls"


@writes(Function)
def _function(p: Printer, function: Function, name: str | None = None, local: str = "") -> None:
    """`name` is the function's name in its module; `local` is that of a nested function."""
    title, options, attrs = public_name(p, function, name, local)
    with p.names.scope(), p.setting(plain_integers=INT64, module_alias=_CLASS, in_dataflow=False):
        declare_type_variables(
            p, [var for var in _signature_symbols(function) if var not in function.params]
        )
        for param in function.params:
            p.define(param)
        with p.setting(in_signature=True):
            params = ", ".join([f"{p.text(var)}: {p.text(var.ty)}" for var in function.params])
            returns = p.text(function.ret_ty)
        p.line(decorator(p, "R.function", {"pure": False} if not function.is_pure else {}, options))
        with p.indented(f"def {title}({params}) -> {returns}:"):
            for var in _matched_symbols(function.body):
                if var not in p.names.of:
                    p.line(f"{p.define(var)} = {p.text(var.ty)}()")
            if attrs:
                p.line(f"R.func_attr({attribute_map(p, attrs)})")
            start = len(p.lines)
            _blocks(p, function.body)
            p.line(f"return {operand(p, function.body.body)}")
            if not local and p.module is not None and _mentions_module(function, p.lines[start:]):
                p.lines.insert(start, f"{p.indentation}{_CLASS} = Module")


def _signature_symbols(function: Function) -> list[Var]:
    types = [
        ty for ty in (*(var.ty for var in function.params), function.ret_ty) if not ty.is_closed
    ]
    return [var for var in variables(types) if isinstance(var.ty, PrimType)]


def _matched_symbols(body: SeqExpr) -> list[Var]:
    """The symbolic variables that a body introduces, but for those of the functions in it."""
    found = []
    for binding in body.bindings():
        if type(binding) is MatchCast:
            found += defined_symbols(binding.ty)
        elif type(binding.value) is If:
            found += _matched_symbols(binding.value.true_branch)
            found += _matched_symbols(binding.value.false_branch)
    bound = {binding.var for binding in body.bindings()} if found else ()
    return [var for var in found if var not in bound]


def _mentions_module(function: Function, lines: list[str]) -> bool:
    """A look at the text rules out most functions far sooner than a walk would."""
    if not any(f"{_CLASS}." in line for line in lines):
        return False
    return any(type(part) is GlobalVar for part in walk(function.body, lambda n: not n.is_closed))


def _blocks(p: Printer, body: SeqExpr) -> None:
    for block in body.blocks:
        p.write(block)


@writes(SeqExpr)
def _sequence(p: Printer, body: SeqExpr) -> None:
    _blocks(p, body)
    p.line(operand(p, body.body))


@writes(BindingBlock)
def _block(p: Printer, block: BindingBlock) -> None:
    for binding in block.bindings:
        p.write(binding)


@writes(DataflowBlock)
def _dataflow(p: Printer, block: DataflowBlock) -> None:
    with p.indented("with R.dataflow():"), p.setting(in_dataflow=True):
        _block(p, block)
        outputs = [b.var for b in block.bindings if type(b.var) is not DataflowVar]
        p.line(f"R.output({p.joined(outputs)})")


@writes(MatchCast)
def _match(p: Printer, binding: MatchCast) -> None:
    value = f"R.match_cast({operand(p, binding.value)}, {p.text(binding.ty)})"
    p.line(f"{_target(p, binding.var)} = {value}")


def _target(p: Printer, var: Var) -> str:
    p.define(var)
    return p.text(var) if var.ty is None else f"{p.text(var)}: {p.text(var.ty)}"


@writes(VarBinding)
def _binding(p: Printer, binding: VarBinding) -> None:
    var, value = binding.var, binding.value
    if type(value) is If:
        _conditional(p, value, var)
    elif type(value) is Function:
        _local_function(p, var, value)
    elif type(value) is Call and _is_anonymous(p, var):
        p.line(p.text(value))
    elif type(value) is Call and _states_its_type(value, var):
        text = p.text(value)
        p.line(f"{p.define(var)} = {text}")
    else:
        text = operand(p, value)
        is_bare_tuple = type(value) is Tuple and len(value.fields) > 1 and text[0] == "("
        p.line(f"{_target(p, var)} = {text[1:-1] if is_bare_tuple else text}")


def _is_anonymous(p: Printer, var: Var) -> bool:
    """A call made for its effect stands alone, unless a dataflow block must name it an output."""
    is_output = p.in_dataflow and type(var) is not DataflowVar
    return type(var.ty) is TupleType and not var.ty.fields and not is_output


def _states_its_type(call: Call, var: Var) -> bool:
    declared = DECLARED.get(call.op) if type(call.op) is Op else None
    return declared is not None and not declared.is_annotated and var.ty == call.ty


def _local_function(p: Printer, var: Var, function: Function) -> None:
    start = len(p.lines)
    p.write(function, local=p.define(var))
    comments = header_comments("\n".join(p.lines[start:]), bool(p.type_variables))
    p.lines[start:start] = [*(p.indentation + comment for comment in comments), p.indentation]
    p.line("")


def _conditional(p: Printer, branch: If, var: Var) -> None:
    condition = operand(p, branch.cond)
    target = _target(p, var)
    for header, body in ((f"if {condition}:", branch.true_branch), ("else:", branch.false_branch)):
        with p.indented(header), p.names.scope():
            _blocks(p, body)
            p.line(f"{target} = {operand(p, body.body)}")


@writes(If)
def _lone_conditional(p: Printer, branch: If) -> None:
    _conditional(p, branch, Var("result"))
