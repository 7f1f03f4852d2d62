"""Relax's functions and bindings."""

from __future__ import annotations

from tvmscript.arith.subtyping import defined_symbols
from tvmscript.ir.core import ANY, STRING, Expr, GlobalVar, Op, PrimType, TupleType, Type, Var
from tvmscript.ir.dtype import BOOL, INT64
from tvmscript.ir.prim import IntImm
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
from tvmscript.ir.types import FuncType
from tvmscript.ops import DECLARED
from tvmscript.printer.core import Printer, writes
from tvmscript.printer.definitions import (
    attribute_map,
    declaration,
    declare_type_variables,
    decorator,
    define_declared,
    header_comments,
    public_name,
    type_variable_lines,
)
from tvmscript.printer.relax_expressions import flag, is_wrapped, operand
from tvmscript.printer.releases import limits
from tvmscript.printer.scalars import typed_integer


@writes(Function)
def _function(p: Printer, function: Function, name: str | None = None, local: str = "") -> None:
    """`name` is the function's name in its module; `local` is that of a nested function."""
    title, options, attrs = public_name(p, function, name, local)
    module_name = p.module_alias
    alias = p.class_alias or module_name
    limits.check_signature(p, function)
    with p.names.scope(), p.setting(plain_integers=INT64, module_alias=alias, in_dataflow=False):
        params = set(function.params)
        symbols = [
            v for v in _signature_symbols(function) if v not in params and v not in p.names.of
        ]
        # Without `TypeVar`, a string would be a new variable and not that of an outer function.
        outer = () if p.dialect.has_type_variables else p.names.of
        captured = {var for var in outer if isinstance(var, Var)} - p.scalars
        declare_type_variables(p, symbols)
        signature = _signature(p, function, captured)
        p.line(decorator(p, "R.function", {"pure": False} if not function.is_pure else {}, options))
        with p.indented(f"def {title}{signature}:"):
            for var in sorted(symbols, key=p.text):
                is_size = var.is_size and p.dialect.has_dropped_fields
                if is_size or not p.dialect.has_type_variables:
                    p.line(f"{p.text(var)} = {declaration(p, var)}")
            if attrs:
                p.line(f"R.func_attr({attribute_map(p, attrs)})")
            for var in _body_symbols(function.body):
                if var not in p.names.of:
                    p.line(f"{define_declared(p, var)} = {declaration(p, var)}")
            start = len(p.lines)
            _blocks(p, function.body)
            p.line(f"return {operand(p, function.body.body)}")
            needs_alias = alias != module_name and not local and p.module is not None
            if needs_alias and _mentions_module(function, alias, p.lines[start:]):
                p.lines.insert(start, f"{p.indentation}{alias} = {module_name}")


def _signature(p: Printer, function: Function, captured: set[Var]) -> str:
    names, params = [p.define(var) for var in function.params], []
    with p.setting(in_signature=True, in_pattern=True, earlier_parameters=captured):
        for name, var in zip(names, function.params):
            params.append(f"{name}: {p.text(var.ty or ANY)}")
            p.earlier_parameters.add(var)
        p.in_pattern, result = False, function.ret_ty
        if limits.has_inner_string(result) and result == function.body.ty:
            result = _without_strings(result)  # Reading narrows it again, to the body's type.
        return f"({', '.join(params)}) -> {p.text(result)}"


def _without_strings(ty: Type) -> Type:
    if type(ty) is TupleType:
        return TupleType(map(_without_strings, ty.fields))
    return ANY if ty == STRING else ty


def _signature_symbols(function: Function) -> list[Var]:
    stated = (*(var.ty for var in function.params), function.ret_ty)
    types = [ty for ty in stated if ty is not None and not ty.is_closed]
    return [var for var in variables(types) if isinstance(var.ty, PrimType)]


def _body_symbols(body: SeqExpr) -> list[Var]:
    """The symbolic variables that a body must declare: those that it matches, and those in the
    types of functions, unless only a nested `def` shows them."""
    found: list[Var] = []
    for binding in body.bindings():
        value, ty = binding.value, binding.var.ty
        if type(binding) is MatchCast:
            found += defined_symbols(binding.ty)
        elif type(value) is If:
            found += _body_symbols(value.true_branch) + _body_symbols(value.false_branch)
        is_compound = type(ty) in (FuncType, TupleType) and type(value) is not Function
        if is_compound and not (ty or ANY).is_closed:
            found += [var for var in variables(ty) if isinstance(var.ty, PrimType)]
    bound = {binding.var for binding in body.bindings()} if found else ()
    return [var for var in found if var not in bound]


def _mentions_module(function: Function, alias: str, lines: list[str]) -> bool:
    """Whether `function` uses a global. Searching its text first spares most functions a walk."""
    if not any(f"{alias}." in line for line in lines):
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
    with p.setting(in_pattern=True):
        value = f"R.match_cast({operand(p, binding.value)}, {p.text(binding.ty)})"
    p.line(f"{_target(p, binding.var)} = {value}")


def _target(p: Printer, var: Var) -> str:
    p.define(var)
    name = p.named.get(var) or p.text(var)
    return name if var.ty is None else f"{name}: {p.text(var.ty)}"


@writes(VarBinding)
def _binding(p: Printer, binding: VarBinding) -> None:
    var, value = binding.var, binding.value
    if type(value) is If:
        _conditional(p, value, var)
    elif type(value) is Function:
        _local_function(p, var, value)
    elif type(var.ty) is TupleType and not var.ty.fields and _is_anonymous(p, var, value):
        p.line(p.text(value))
    elif _goes_unannotated(p, var, value):
        text = p.text(value)
        p.line(f"{p.define(var)} = {text}")
    else:
        text = _assigned(p, value, var)
        p.line(f"{_target(p, var)} = {text}")


def _assigned(p: Printer, value: Expr, var: Var) -> str:
    """`value` after `var: type =`, where a plain number takes its dtype from the annotation."""
    if type(value) is Call:
        return p.text(value)
    if is_wrapped(p, value):
        return operand(p, value)
    if type(value) is IntImm:
        if var.ty is not value.ty:
            return typed_integer(value)
        return flag(p, value) if value.dtype is BOOL else str(value.value)
    text = p.text(value)
    return text[1:-1] if type(value) is Tuple and len(value.fields) > 1 else text


def _is_anonymous(p: Printer, var: Var, value: Expr) -> bool:
    """Whether a value without a result can be a bare statement. An output needs its name."""
    is_output = p.in_dataflow and type(var) is not DataflowVar
    return var.ty == value.ty and not is_output


def _goes_unannotated(p: Printer, var: Var, value: Expr) -> bool:
    """An operator such as `call_tir` states its type itself. TVM infers the type of a tuple with
    a string, but cannot read it."""
    if type(var.ty) is TupleType and p.dialect.has_string_type and limits.has_inner_string(var.ty):
        return var.ty == value.ty
    if type(value) is not Call or type(value.op) is not Op or value.op not in DECLARED:
        return False
    return not (p.annotates_all and DECLARED[value.op].is_annotated) and var.ty == value.ty


def _local_function(p: Printer, var: Var, function: Function) -> None:
    start = len(p.lines)
    name, outer = p.define(var), p.type_variables
    with p.setting(type_variables=dict(outer)):
        p.write(function, local=name)
        declarations = type_variable_lines(n for n in p.type_variables if n not in outer)
        p.type_variable_names.update(p.type_variables.keys() - outer.keys())
    comments = header_comments("\n".join(p.lines[start:]), bool(declarations))
    p.lines[start:start] = [p.indentation + line for line in (*comments, "", *declarations)]
    p.line("")


def _conditional(p: Printer, branch: If, var: Var) -> None:
    # A plain `True` would be decided while the text is read.
    condition = typed_integer(branch.cond) if type(branch.cond) is IntImm else p.text(branch.cond)
    if is_wrapped(p, branch.cond):
        condition = operand(p, branch.cond)
    target = _target(p, var)
    for header, body in ((f"if {condition}:", branch.true_branch), ("else:", branch.false_branch)):
        with p.indented(header), p.names.scope():
            _blocks(p, body)
            p.line(f"{target} = {_assigned(p, body.body, var)}")


@writes(If)
def _lone_conditional(p: Printer, branch: If) -> None:
    _conditional(p, branch, Var("result"))
