"""The forms of `T` that add to the PrimFunc being read: blocks, buffers, threads, attributes.

One that takes a body covers the rest of the body that it is in; `with` only limits that.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from tvmscript.ir import prim, scalars, tir
from tvmscript.ir.buffer import Buffer, BufferRegion, BufferType, Range
from tvmscript.ir.core import (
    OPAQUE_POINTER,
    Expr,
    PointerType,
    Scalar,
    Var,
    attribute_map,
    scalar_type,
)
from tvmscript.ir.dtype import DTypeLike
from tvmscript.ir.errors import IRError, did_you_mean
from tvmscript.ir.node import settle
from tvmscript.ir.tir import IterVar
from tvmscript.ir.traversal import variables
from tvmscript.parser.frames import Frame, Framed
from tvmscript.parser.functions import as_type, merged_attributes
from tvmscript.parser.namespaces import in_tir
from tvmscript.parser.tir import TirParser, assertion, condition
from tvmscript.parser.tir_types import (
    UNNAMED,
    UNNAMED_BUFFER,
    ShapeLike,
    buffer_type,
    declared_buffer,
)
from tvmscript.tir.access import as_region, between, integer, whole_range
from tvmscript.tir.blocks import Block
from tvmscript.tir.builder import Builder


def _builder(form: str) -> Builder:
    return TirParser.current(form).builder


def _block(form: str) -> Block:
    return TirParser.current(form).builder.current_block(form)


# The function


def _function(form: str) -> TirParser:
    parser = TirParser.current(form)
    if parser.builder.is_loose:
        raise IRError("misplaced", f"{form} can only be used inside `with T.prim_func():`")
    return parser


@in_tir("arg")
def arg(name: str, obj: Var | BufferType) -> Var:
    """Add a parameter: a variable, a handle or a buffer."""
    if not isinstance(obj, Var | BufferType):
        raise IRError("bad-parameter", f"a parameter is a variable, not {scalars.describe(obj)}")
    param = declared_buffer(name, obj) if isinstance(obj, BufferType) else obj
    settle(param, name=str(name))
    _function("T.arg").params.append(param)
    return param


@in_tir("func_name")
def func_name(name: str) -> None:
    """Name a function that an `IRBuilder` builds."""
    if (parser := _function("T.func_name")).name:
        raise IRError("stated-twice", f"the function is already called {parser.name}")
    parser.name = str(name)


@in_tir("func_attr")
def func_attr(attrs: Mapping[str, object]) -> None:
    """Give the function attributes."""
    _function("T.func_attr").add_attributes(attrs)


@in_tir("func_ret")
def func_ret(ret_type: object) -> None:
    """State the type that the function returns."""
    _function("T.func_ret").returns = as_type(ret_type)


@in_tir("static_assert")
def static_assert(x: bool | int | Expr, message: str = "") -> None:
    """Refuse the function unless `x`, which is known while it is read, holds."""
    if not x:
        raise IRError("static-assert", str(message or "this does not hold"))


# Blocks


@in_tir("sblock")
@Framed
def sblock(name: str = "", no_realize: bool = False) -> None:
    """`with T.sblock(name):` is a block. Its axes, regions and buffers come first."""
    if not isinstance(name, str):
        raise IRError("bad-name", f"a block's name is a string, not {scalars.describe(name)}")
    parser = TirParser.current("T.sblock")
    parser.has_blocks = True
    parser.builder.open_block(name and name + parser.block_suffix, realize=not no_realize)


@in_tir("init")
@Framed
def init() -> None:
    """`with T.init():` holds what the block does when its reduction starts."""
    _builder("T.init").open(partial(_block("T.init").state, "init"))


@in_tir("where")
def where(predicate: object) -> None:
    """Run the block only where `predicate` holds."""
    block = _block("T.where")
    block.state("predicate", _outside(block, scalars.cast(condition(predicate), "bool")))


def _outside(block: Block, value: Expr) -> Expr:
    """`value`, which is computed before `block` is entered."""
    if block.axes and not value.is_closed:
        for own in {axis.var for axis in block.axes}.intersection(variables(value)):
            message = f"the block's axis {own.name} has no value yet here"
            raise IRError("undefined-variable", message, "use the variables of the loops")
    return value


def _regions(written: tuple[object, ...]) -> tuple[BufferRegion, ...]:
    parser = TirParser.current("a region")
    parser.has_loose_variables |= not parser.builder.is_empty  # It may name a local of the block.
    if len(written) == 1 and isinstance(written[0], list | tuple):
        return tuple(map(as_region, written[0]))
    return tuple(map(as_region, written))


@in_tir("reads")
def reads(*buffer_slices: object) -> None:
    """State what the block reads, instead of having it inferred."""
    _block("T.reads").state("reads", _regions(buffer_slices))


@in_tir("writes")
def writes(*buffer_slices: object) -> None:
    """State what the block writes, instead of having it inferred."""
    _block("T.writes").state("writes", _regions(buffer_slices))


@in_tir("sblock_attr")
def sblock_attr(attrs: Mapping[str, object]) -> None:
    """Annotate the block."""
    annotations = _block("T.sblock_attr").annotations
    annotations.update(merged_attributes(annotations, attribute_map(attrs)))


def _axis(
    kind: int,
    dom: Range | tuple[Scalar, Scalar] | Scalar,
    binding: Scalar | None = None,
    dtype: DTypeLike | None = None,
) -> Var:
    """An axis of the block. `dom` is its extent, or its start and its stop."""
    if isinstance(dom, list | tuple):
        dom = between(*(dom if dtype is None else [scalars.cast(end, dtype) for end in dom]))
    elif not isinstance(dom, Range):
        dom = whole_range(integer(dom) if dtype is None else scalars.cast(dom, dtype))
    block = _block("T.axis")
    value = None if binding is None else _outside(block, integer(binding))
    return block.axis(UNNAMED, dom, value, kind)


in_tir("axis.spatial", "axis.S")(partial(_axis, IterVar.DataPar))
in_tir("axis.reduce", "axis.R")(partial(_axis, IterVar.CommReduce))
in_tir("axis.scan")(partial(_axis, IterVar.Ordered))
in_tir("axis.opaque")(partial(_axis, IterVar.Opaque))
_AXIS_LETTERS = {"S": IterVar.DataPar, "R": IterVar.CommReduce}


@in_tir("axis.remap")
def remap(kinds: str, bindings: Sequence[Var], dtype: DTypeLike | None = None) -> Var | list[Var]:
    """An axis for each loop variable, with the loop's range. A letter is S(patial) or R(educe)."""
    builder = _builder("T.axis.remap")
    block = builder.current_block("T.axis.remap")
    if len(kinds) != len(bindings) or kinds.strip("SR"):
        message = f"expected an S or an R for each of {len(bindings)} variables, not {kinds!r}"
        raise IRError("bad-axis", message)
    axes = []
    for letter, var in zip(kinds, bindings):
        domain = builder.domains.get(var) if type(var) is Var else None
        if domain is None:
            raise IRError("bad-axis", f"{var!r} is not a loop's variable", "use T.axis.spatial")
        if dtype is not None:
            domain = Range(scalars.cast(domain.min, dtype), scalars.cast(domain.extent, dtype))
        axes.append(block.axis(UNNAMED, domain, var, _AXIS_LETTERS[letter]))
    return axes[0] if len(axes) == 1 else axes


# Buffers


def _new_buffer(form: str, *args: Any, **keywords: Any) -> Buffer:
    if keywords.get("buffer_type") == "auto":
        # It lets a match define the strides. Nothing matches this buffer, so it is compact.
        del keywords["buffer_type"]
    buffer = declared_buffer(UNNAMED_BUFFER, buffer_type(*args, **keywords))
    if buffer.ty.strides or buffer.ty.elem_offset is not None:
        TirParser.current(form).has_loose_variables = True
    return buffer


def _without_byte_offset(args: tuple[Any, ...]) -> tuple[Any, ...]:
    """Some forms lack that sixth parameter of `T.Buffer`."""
    return (*args[:5], None, *args[5:]) if len(args) > 5 else args


def _with_old_scope(args: tuple[object, ...], position: int) -> tuple[object, ...]:
    """Up to TVM 0.24 the scope stood at this `position`, where `byte_offset` now does."""
    is_old = len(args) > position and isinstance(args[position], str)
    return (*args[:position], None, *args[position:]) if is_old else args


@in_tir("sblock_alloc_buffer")
def sblock_alloc_buffer(*args: Any, **keywords: Any) -> Buffer:
    """A buffer that the enclosing block owns. The arguments are those of `T.Buffer`."""
    form = "T.sblock_alloc_buffer"
    parser = TirParser.current(form)
    parser.has_blocks = True
    if parser.builder.is_loose:  # There is no root to own it.
        _block(form)
    return parser.builder.own(_new_buffer(form, *_without_byte_offset(args), **keywords))


@in_tir("alloc_buffer")
def alloc_buffer(
    *args: Any, annotations: Mapping[str, object] | None = None, **keywords: Any
) -> Buffer:
    """Memory that lasts until the current body ends. The arguments are those of `T.Buffer`."""
    buffer = _new_buffer("T.alloc_buffer", *_with_old_scope(args, 5), **keywords)
    _builder("T.alloc_buffer").emit(tir.AllocBuffer(buffer, attribute_map(annotations)))
    return buffer


in_tir("alloc_local")(partial(alloc_buffer, scope="local"))
in_tir("alloc_shared", "smem")(partial(alloc_buffer, scope="shared"))
in_tir("tmem")(partial(alloc_buffer, scope="tmem"))


@in_tir("decl_buffer")
def decl_buffer(
    shape: ShapeLike,
    dtype: DTypeLike = "float32",
    data: Expr | None = None,
    *args: Any,
    **keywords: Any,
) -> Buffer:
    """A view of the memory at `data`, in its scope. Without `data`, new memory."""
    args = _with_old_scope(args, 2)
    if data is None:
        return alloc_buffer(shape, dtype, None, *args, **keywords)
    data = data.data if isinstance(data, Buffer) else data
    if not isinstance(pointer := getattr(data, "ty", None), PointerType):
        message = f"expected a pointer, not {scalars.describe(data)}"
        raise IRError("argument-type", message, argument="data")
    if len(args) < 4:
        keywords.setdefault("scope", pointer.storage_scope)
    buffer = _new_buffer("T.decl_buffer", shape, dtype, None, *args, **keywords)
    _builder("T.decl_buffer").emit(tir.DeclBuffer(buffer, data))
    return buffer


@in_tir("alloc_scalar")
def alloc_scalar(dtype: DTypeLike = "float32", scope: str = "global") -> Expr:
    """A mutable scalar."""
    return alloc_buffer(1, dtype, scope=scope, layout="scalar" if scope == "local" else "default")[
        0
    ]


in_tir("local_scalar")(partial(alloc_scalar, scope="local"))
in_tir("shared_scalar")(partial(alloc_scalar, scope="shared"))


@in_tir("decl_scalar")
def decl_scalar(dtype: DTypeLike, data: Expr, scope: str, *offsets: Any, **keywords: Any) -> Expr:
    """A mutable scalar in the memory at `data`."""
    return decl_buffer(1, dtype, data, None, *offsets, scope=scope, **keywords)[0]


@in_tir("match_buffer")
def match_buffer(
    param: Expr | BufferRegion, shape: ShapeLike | None = None, *args: Any, **keywords: Any
) -> Buffer:
    """The buffer that a handle parameter points to or, in a block, another name for a region.

    The match says where the buffer lies. A declared pointer, given as `data`, gets that place.
    """
    parser = TirParser.current("T.match_buffer")
    data = keywords.pop("data", None)
    if len(args) > 1:
        data, args = args[1], (args[0], None, *args[2:])
    handle = next((each for each in parser.params if each is param and type(each) is Var), None)
    source = as_region(param) if handle is None else None
    if shape is None and source is not None:
        shape = [span.extent for span in source.region]
        if not args:
            keywords.setdefault("dtype", source.buffer.dtype)
    ty = buffer_type(*_without_byte_offset((shape, *args)), **keywords)
    buffer = declared_buffer(UNNAMED_BUFFER, ty)
    if source is not None:
        _check_match(ty, source)
        _block("T.match_buffer").match(buffer, source)
    elif handle is not None and isinstance(handle.ty, PointerType):
        parser.has_loose_variables |= not parser.builder.is_empty  # The type may name a local.
        parser.params[:] = [buffer if each is param else each for each in parser.params]
        parser.replaced_handles[handle] = prim.intrinsic("reinterpret", OPAQUE_POINTER, buffer.data)
    else:
        raise IRError("argument-type", f"{param!r} is not a handle", argument="param")
    if type(data) is Var and data in parser.declared and data.ty == buffer.data.ty:
        parser.replaced_handles[data] = buffer.data
    return buffer


def _check_match(ty: BufferType, source: BufferRegion) -> None:
    if ty.dtype is not source.buffer.dtype:
        message = f"a buffer of {ty.dtype} cannot match a region of {source.buffer.dtype}"
        raise IRError("dtype-mismatch", message)
    if len(ty.shape) > len(source.region):
        message = f"a buffer of rank {len(ty.shape)} cannot match a region of {len(source.region)}"
        raise IRError("bad-shape", message)


@in_tir("buffer_store")
def buffer_store(buffer: Buffer, value: Scalar, indices: Scalar | Sequence[Scalar]) -> None:
    """`buffer[indices] = value`."""
    _builder("T.buffer_store").store(buffer[indices], value)


# Threads and attributes


@in_tir("iter_var")
def iter_var(
    v: Var | str, dom: Range | tuple[Scalar, Scalar] | None, iter_type: str, thread_tag: str
) -> IterVar:
    """An axis, to attach an attribute to."""
    iter_type = "Opaque" if iter_type == "DimInfo" else iter_type
    if iter_type not in tir.ITERATION_KINDS:
        hint = did_you_mean(str(iter_type), tir.ITERATION_KINDS)
        raise IRError("bad-axis", f"{iter_type!r} is not a kind of axis", hint)
    domain = between(*dom) if isinstance(dom, list | tuple) else dom
    if not isinstance(domain, Range | None):
        raise IRError("bad-axis", f"an axis has a range, not {scalars.describe(dom)}")
    var = Var(v, domain.extent.ty if domain else "int32") if isinstance(v, str) else v
    return IterVar(domain, var, tir.ITERATION_KINDS.index(iter_type), thread_tag)


@in_tir("env_thread")
def env_thread(thread_tag: str, dtype: DTypeLike = "int32") -> Var:
    """The index along `thread_tag`, such as "threadIdx.x", for `T.launch_thread` to define."""
    if not isinstance(thread_tag, str):
        raise IRError("argument-type", 'a thread\'s tag is a string, such as "threadIdx.x"')
    parser, var = TirParser.current("T.env_thread"), Var(UNNAMED, scalar_type(dtype))
    parser.thread_tags[var], parser.has_loose_variables = thread_tag, True
    return var


@in_tir("launch_thread")
@Framed
def launch_thread(thread: Var | str, extent: Scalar) -> Var:
    """Run what follows on `extent` threads. `thread` is a tag or the result of `T.env_thread`."""
    parser, extent = TirParser.current("T.launch_thread"), integer(extent)
    if isinstance(thread, str):
        var, tag = Var(UNNAMED, extent.ty), thread
    elif type(thread) is Var and thread in parser.thread_tags:
        var, tag = thread, parser.thread_tags[thread]
    else:
        raise IRError("argument-type", "a thread is a tag, or comes from T.env_thread")
    parser.builder.open_thread(var, tag, extent)
    return var


@in_tir("attr")
@Framed
def attr(node_or_dict: object, attr_key: str | None = None, value: object = None) -> None:
    """Attach a fact to what follows: about a node, or several facts from a dict."""
    if attr_key is None and isinstance(node_or_dict, dict):
        subject, facts = 0, [*node_or_dict.items()]
    else:
        subject, facts = attribute_map({"node": node_or_dict})["node"], [(attr_key, value)]
    for key, item in facts:
        if not isinstance(key, str):
            raise IRError("bad-attribute", f"a key is a string, not {scalars.describe(key)}")
        _builder("T.attr").open(partial(tir.AttrStmt, subject, key, scalars.literal(item)))


@in_tir("hint")
def hint(message: str = "", **attrs: object) -> Frame:
    """Attach a note for TVM's code generators to what follows."""
    return attr({"message": message} | attrs if message else attrs, "tirx_hint", 1)


in_tir("device_entry")(lambda: attr({"tirx.device_entry": True}))


# Python's statements as calls


@in_tir("evaluate")
def evaluate(value: object) -> None:
    """Compute `value` for its effect."""
    if type(value) is Buffer:
        raise IRError(
            "not-an-expression", f"{value.name} is a buffer", "index it, or use its .data"
        )
    _builder("T.evaluate").emit(tir.Evaluate(scalars.literal(value)))


@in_tir("bind", "Bind")
def bind(value: Scalar | str, type_annotation: object = None, *, var: Var | None = None) -> Var:
    """A variable that has `value` until the current body ends."""
    parser = TirParser.current("T.bind")
    if var is None:
        ty = scalars.literal(value).ty if type_annotation is None else as_type(type_annotation)
        var = Var(UNNAMED, ty)
    else:
        parser.has_loose_variables = True
    parser.builder.emit(tir.Bind(var, scalars.converted(value, var.ty)))
    return var


@in_tir("Assert")
def assert_that(condition: object, message: object, error_kind: str = "RuntimeError") -> Frame:
    """`assert condition, message`."""
    _builder("T.Assert").emit(assertion(condition, message, error_kind))
    return Frame(lambda: None)  # What `with` holds simply follows it.


@in_tir("While")
@Framed
def repeat_while(test: object) -> None:
    """`with T.While(test):` is `while test:`."""
    _builder("T.While").open(partial(tir.While, condition(test)))


@in_tir("If")
@Framed
def branch(test: object) -> None:
    """`with T.If(test):` holds `with T.Then():` and maybe `with T.Else():`."""
    parser, checked = TirParser.current("T.If"), condition(test)

    def close(rest: tir.Stmt) -> tir.Stmt:
        cases = parser.branches.pop()
        if "Then" not in cases or not tir.is_nothing(rest):
            raise IRError("misplaced", "T.If holds a T.Then, maybe a T.Else, and nothing more")
        return tir.IfThenElse(checked, cases["Then"], cases.get("Else"))

    parser.branches.append({})
    parser.builder.open(close)


def _case(name: str) -> None:
    """A branch of the enclosing `T.If`."""
    parser = TirParser.current(f"T.{name}")
    if not parser.branches or name in parser.branches[-1]:
        raise IRError("misplaced", f"T.{name} belongs in a T.If, once")
    parser.builder.open(partial(parser.branches[-1].__setitem__, name))


@in_tir("Then")
@Framed
def then() -> None:
    """What runs if the test of the enclosing `T.If` holds."""
    _case("Then")


@in_tir("Else")
@Framed
def otherwise() -> None:
    """What runs if it does not."""
    _case("Else")


@in_tir("add_to_parent")
def add_to_parent(stmt: tir.Stmt) -> None:
    """Add a statement that was made by a constructor."""
    if not isinstance(stmt, tir.Stmt):
        raise IRError("argument-type", f"expected a statement, not {scalars.describe(stmt)}")
    _builder("T.add_to_parent").emit(stmt)


in_tir("Return")(lambda value: add_to_parent(tir.Return(value)))
in_tir("Break")(lambda: evaluate(prim.intrinsic("break_loop", "void")))
in_tir("Continue")(lambda: evaluate(prim.intrinsic("continue_loop", "void")))
