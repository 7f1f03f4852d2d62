"""Composite functions: what goes into them, and that they still run."""

import numpy as np
import pytest
from programs import dataflow, values_agree

from tvmscript import IRModule, transform
from tvmscript.ir import IRError
from tvmscript.relax.backend import get_patterns_with_prefix
from tvmscript.relax.backend.pattern_registry import register_patterns
from tvmscript.relax.backend.patterns import make_matmul_pattern
from tvmscript.relax.backend.utils import has_leaking_intermediate_variables
from tvmscript.relax.dpl import is_op, is_tuple, is_tuple_get_item
from tvmscript.relax.dpl import wildcard as any_

add, exp, sin = (is_op(f"relax.{name}") for name in ("add", "exp", "sin"))
EXP_ADD = ("a.exp_add", add(exp(any_()), any_()))
SINGLES = [("a.exp", exp(any_())), ("a.add", add(any_(), any_())), ("b.sin", sin(any_()))]


def fused(func, patterns, **options):
    return transform.FuseOpsByPattern(patterns, **options)(IRModule({"main": func}))


def operators(mod):
    """For each composite function, the operators in it."""
    return sorted(
        [
            b.value.op.name.removeprefix("relax.")
            for b in f.body.bindings()
            if hasattr(b.value, "op")
        ]
        for f in mod.definitions.values()
        if "Composite" in f.attrs
    )


@pytest.mark.parametrize(
    ("lines", "patterns", "expected"),
    [
        ("a = R.exp(x); b = a + y; c = R.exp(b); d = c + y", [EXP_ADD], [["exp", "add"]]),
        ("a = R.exp(x); b = a + y", [*SINGLES, EXP_ADD], [["add"], ["exp"]]),
        ("a = R.exp(x); b = a + y", [("a.p", EXP_ADD[1] | exp(any_()))], [["exp", "add"]]),
        ("a = R.exp(x); b = a + y; c = a + x; d = b * c", [EXP_ADD], [["exp", "add"]]),
        ("a = R.exp(x); s = R.sin(a); q = -y; b = a + q; c = b * s", [EXP_ADD], [["exp", "add"]]),
        (
            "a = R.layout_transform(x, lambda i: (i // 2, i % 2))",
            [("a.p", any_()(any_()))],
            [["layout_transform"]],
        ),
        ("a = R.exp(x); alias = a; b = alias + y", [EXP_ADD], [["exp", "add"]]),
        (
            "a = R.exp(x); t = (a, y); b = R.concat(t)",
            [("a.p", is_op("relax.concat")(is_tuple([exp(any_()), any_()])))],
            [["exp", "concat"]],
        ),
        (
            "t = R.split(x, 2); a = R.exp(t[1])",
            [("a.p", exp(is_tuple_get_item(any_())))],
            [["exp"]],
        ),
        (
            "a = R.exp(x); b = a + y; c = b * a",
            [(*EXP_ADD, {}, lambda context: not has_leaking_intermediate_variables(context))],
            [],
        ),
    ],
)
def test_what_is_grouped(lines, patterns, expected):
    before = dataflow(lines)
    after = fused(before, patterns)
    assert operators(after) == expected
    values_agree(after, before)


@pytest.mark.parametrize("target", ["numpy", "c"])
@pytest.mark.parametrize("wrapping", ["none", "annotated", "merged"])
def test_composites_run(wrapping, target):
    before = dataflow(
        "a = R.exp(x); b = a + R.const(1.0); c = R.reshape(b, [2, n]); d = R.sin(c); e = d + c; "
        "f = R.sum(e) + R.sum(a)",
        'x: R.Tensor(["n * 2"], "float32"), y: R.Tensor(["n"], "float32")',
    )
    patterns = [EXP_ADD, ("a.reshape", is_op("relax.reshape")(any_(), any_())), *SINGLES]
    after = fused(before, patterns, bind_constants=False, annotate_codegen=wrapping == "annotated")
    after = transform.MergeCompositeFunctions()(after) if wrapping == "merged" else after
    backends = sorted(f.attrs["Codegen"] for f in after.values() if "Codegen" in f.attrs)
    assert "".join(backends) == {"none": "", "annotated": "aaaab", "merged": "aaab"}[wrapping]
    values_agree(after, before, target, [np.linspace(0, 1, k, dtype="float32") for k in (6, 3)])


def test_annotations_reach_the_check_and_the_attributes():
    def check(context):
        return context.annotated_expr["lhs"].name == "x"

    def attributes(found):
        return {"bias": found["bias"].name}

    register_patterns([("test.matmul", *make_matmul_pattern(with_bias=True), check, attributes)])
    after = fused(dataflow("a = x @ y + y; b = y @ a + x"), get_patterns_with_prefix("test."))
    assert operators(after) == [["matmul", "add"]]
    assert after["fused_relax_matmul_relax_add"].attrs["bias"] == "y"


def test_mistakes():
    with pytest.raises(IRError, match="cyclic"):
        fused(dataflow("a = R.exp(x); s = R.sin(a); b = a + s"), [EXP_ADD])
    with pytest.raises(IRError, match="tells no back end"):
        fused(dataflow("a = R.exp(x)"), [("exp", exp(any_()))], annotate_codegen=True)
    with pytest.raises(IRError, match="expected a FusionPattern"):
        transform.FuseOpsByPattern([exp(any_())])
