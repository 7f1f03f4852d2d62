"""Structural equality and hashing, which derive from the declarations of the nodes."""

import importlib
import itertools
import math
import pkgutil
import re
import sys

import pytest

from tvmscript import ir
from tvmscript.ir import first_mismatch, late, structural_equal, structural_hash
from tvmscript.ir.node import Node, Role, settle
from tvmscript.ir.types import ShapeType, TensorType
from tvmscript.script import from_source


def node_classes():
    for module in pkgutil.iter_modules(ir.__path__, "tvmscript.ir."):
        for kind in vars(importlib.import_module(module.name)).values():
            if isinstance(kind, type) and issubclass(kind, Node) and kind.__module__ == module.name:
                yield kind


def stand_in(field, leaf):
    if field.annotation == "tuple[Range, ...]":
        return (filled(ir.buffer.Range, min=leaf),)
    return (leaf,) if field.annotation.startswith("tuple[") else leaf


def filled(kind, /, **fields):
    """A node whose fields hold stand-ins, so that a new class needs no example here."""
    made = object.__new__(kind)
    for field in kind.node_fields:
        settle(made, **{field.name: stand_in(field, fields.get(field.name, ir.AnyType()))})
    if any(field.name == "is_closed" for field in kind.node_fields):
        settle(made, is_closed=False)
    return made


FIELDS = [
    pytest.param(kind, field, id=f"{kind.__name__}.{field.name}")
    for kind in node_classes()
    for field in kind.node_fields
    if field.role is not Role.DERIVED
]
# All else must count. These are hints for people, or follow from the other fields.
NOT_COMPARED = {
    "Var.name", "DataflowVar.name", "Buffer.name", "SBlock.name_hint", "VarBinding.span",
    "MatchCast.span", "GlobalVar.ty", "Call.ty", "SeqExpr.ty", "If.ty", "DeviceMesh.device_range",
    "PointerType.is_spelled_out", "Omitted.span", "IRModule.class_name",
}  # fmt: skip


@pytest.mark.parametrize(("kind", "field"), FIELDS)
def test_changing_one_field_is_reported_at_that_field(kind, field):
    original, changed = filled(kind), filled(kind, **{field.name: ir.StringType()})
    assert structural_equal(original, filled(kind), map_free_vars=True)
    found = first_mismatch(original, changed, map_free_vars=True)
    hashes = {structural_hash(each, map_free_vars=True) for each in (original, changed)}
    if f"{kind.__name__}.{field.name}" in NOT_COMPARED:
        assert found is None and len(hashes) == 1
    else:
        assert found.steps[0] == field.name and len(hashes) == 2


@pytest.mark.parametrize("field", ir.relax.Call.compared_fields, ids=lambda field: field.name)
def test_each_field_of_a_bound_call_counts(field):
    calls = filled(ir.relax.Call), filled(ir.relax.Call, **{field.name: ir.StringType()})
    assert len({structural_hash(filled(ir.relax.VarBinding, value=each)) for each in calls}) == 2


def test_a_block_hashes_by_which_regions_it_reads_and_which_it_writes():
    text = """
@T.prim_func(s_tir=True)
def f(A: T.Buffer((4,)), B: T.Buffer((4,))):
    with T.sblock("b"):
        vi = T.axis.spatial(4, 0)
        T.reads({})
        T.writes({})
        B[vi] = A[vi]
"""
    regions = [("A[vi]", "B[vi]"), ("A[vi], B[vi]", ""), ("", "A[vi], B[vi]"), ("A[0:4]", "B[vi]")]
    regions += [("A[0:2]", "B[vi]")]
    assert len({structural_hash(from_source(text.format(*each))) for each in regions}) == 5


@pytest.mark.parametrize(
    ("a", "b", "are_equal"),
    [
        (math.nan, math.nan, True),
        (0.0, -0.0, False),
        (1, 1.0, False),
        (1, True, False),
        (1, ir.IntImm("int64", 1), False),
        ("a", ir.StringImm("a"), False),
        ([1, [2]], (1, (2,)), True),
        ([1], [1, 1], False),
        ({"a": 1, "b": 2}, {"b": 2, "a": 1}, True),
        (ir.const([0.0]), ir.const([-0.0]), False),
        (ir.const([math.nan]), ir.const([math.nan]), True),
    ],
)
def test_attributes_compare_by_kind_and_bits(a, b, are_equal):
    left, right = (ir.IRModule(attrs={"value": value}) for value in (a, b))
    assert structural_equal(left, right) == structural_equal(right, left) == are_equal
    assert not are_equal or structural_hash(left) == structural_hash(right)


def test_a_free_variable_equals_only_itself_unless_mapped():
    a, b = ir.Var("a", "int64"), ir.Var("a", "int64")
    assert structural_equal(a + 1, a + 1)
    assert not structural_equal(a + 1, b + 1)
    assert structural_equal(a + 1, b + 1, map_free_vars=True)
    assert not structural_equal(a + a, a + b, map_free_vars=True)


def test_deep_and_much_shared_expressions():
    def doubled(times):
        value = ir.Var("n", "int64")
        for _ in range(times):
            value = value + value
        return value

    a, b = (doubled(3 * sys.getrecursionlimit()) for _ in range(2))
    assert structural_equal(a, b, map_free_vars=True)
    assert structural_hash(a, True) == structural_hash(b, True)


TEXT = """
@I.ir_module
class Module:
    I.module_attrs({"sizes": [1, 2]})
    @R.function
    def main(x: R.Tensor(("n", 4), "float32"), c: R.Tensor((), "bool")):
        a = R.exp(x)
        b = R.nn.softmax(a, axis=1)
        if c:
            d = R.add(a, b)
        else:
            d = b
        return d
"""


def test_names_do_not_matter():
    renamed = TEXT.replace('"n"', '"rows"').replace("x:", "y:").replace("(x)", "(y)")
    assert structural_equal(from_source(TEXT), from_source(renamed))
    assert structural_hash(from_source(TEXT)) == structural_hash(from_source(renamed))


@pytest.mark.parametrize(
    ("old", "new", "path", "underlined"),
    [
        ("R.exp", "R.abs", "bindings[0].value.op.name", "R.abs"),
        ("axis=1", "axis=0", "bindings[1].value.attrs['axis']", "axis=0"),
        ("add(a, b)", "add(a, x)", "true_branch.blocks[0].bindings[0].value.args[1]", "x"),
        ("return d", "return a", ".body.body", "a"),
        ('"bool"', '"int8"', "params[1].ty.dtype", 'R.Tensor((), dtype="int8")'),
        ("[1, 2]", "[1, 3]", "<root>.attrs['sizes'][1]", '"sizes": [1, 3]'),
    ],
)
def test_the_first_difference_is_named_and_underlined(old, new, path, underlined):
    with pytest.raises(ValueError, match="not structurally equal") as caught:
        ir.assert_structural_equal(from_source(TEXT), from_source(TEXT.replace(old, new)))
    line, carets = re.search(r"(.*)\n( *\^+)", str(caught.value).partition("and rhs")[2]).groups()
    assert f"{path}: " in caught.value.__notes__[0]
    assert line[carets.index("^") : len(carets)] == underlined
    assert old != "return d" or "return" in line


@pytest.mark.parametrize("depth", [1, 4, 7])
def test_sharing_changes_neither_hash_nor_equality(depth):
    n = ir.Var("n", "int64")

    def tree(levels):
        return n if levels == 0 else tree(levels - 1) * tree(levels - 1)

    shared = n
    for _ in range(depth):
        shared = shared * shared
    left, right = ([ShapeType([e]), e, e] for e in (shared, tree(depth)))
    assert structural_equal(left, right)
    for maps in (False, True):
        assert structural_hash(left, maps) == structural_hash(right, maps)
    assert structural_hash(shared * n, True) != structural_hash(n * shared, True)


def test_dimensions_compare_as_a_walk_would_compare_them(monkeypatch):
    n, m = ir.Var("n", "int64"), ir.Var("n", "int64")
    plain = [(), (4,), (5,), (n,), (m,), (n, 4), (4, n)]
    shapes = [None, *plain, (n + 1, 4), (n + 1, 5), (m + 1, 4)]
    for a, b in itertools.product(shapes, repeat=2):
        for dtype in ("float32", None):
            left, right = TensorType(a), TensorType(b, dtype)
            assert (left == right) == structural_equal(left, right)
    monkeypatch.setattr(late, "structural_equal", None)
    assert [TensorType((n, 4)) == TensorType(shape) for shape in plain].count(True) == 1


def test_a_node_is_frozen_however_it_was_made():
    function = from_source(TEXT)["main"]
    marked = function.with_attr("mark", [1])
    assert marked.ty is function.ty and marked.attrs["mark"] == (1,)
    for made, kind in (marked, ir.Function), (ir.Var("x"), ir.Var):
        assert type(made) is kind
        with pytest.raises(AttributeError, match="immutable"):
            made.ty = None
