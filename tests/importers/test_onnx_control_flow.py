"""If, Loop, Scan and sequences, at several sizes."""

import numpy as np
import pytest
from onnx_models import assert_imports, floats, model_of
from results import TARGETS, compiled

from tvmscript.ir.errors import IRError
from tvmscript.relax.frontend.onnx import from_onnx

NUMBERS = {name: np.array(n) for n, name in enumerate(["zero", "one", "two", "three"])}
NUMBERS |= {"last": np.array(-1), "first_axis": np.array([0]), "yes": np.array(True)}
ROWS = [[floats(n, 3)] for n in (0, 1, 2, 7)]
LENGTH = "shape = Shape(x) length = Gather(shape, zero)"


def model(text, **weights):
    return model_of(text, **NUMBERS, **weights)


def squeeze_if(rest):
    """What PyTorch's exporter writes for `x.squeeze(0)`."""
    return model(f"""g (float[n, 3] x) => (y) {{
        {LENGTH}
        is_one = Equal(length, one)
        s = If(is_one) <
            then_branch = a () => (t) {{ t = Squeeze(x, first_axis) }},
            else_branch = b () => (e) {{ e = Identity(x) }}>
        {rest}
    }}""")


def assert_fails(module, *inputs, match):
    for target in TARGETS:
        with pytest.raises(ValueError, match=match):
            compiled(module, target)(*inputs)


def test_a_branch_that_the_sizes_decide_leaves_only_its_side():
    module = assert_imports(
        model(f"""g (float[n, 3] x) => (y) {{
            {LENGTH}
            is_size = Greater(length, last)
            y = If(is_size) <then_branch = a () => (t) {{ t = Exp(x) }},
                             else_branch = b () => (e) {{ e = Sin(x) }}>
        }}"""),
        ROWS[2],
    )
    assert "R.sin" not in module.script()


def test_branches_may_differ_in_shape_and_share_a_weight():
    assert_imports(
        model(
            """g (float[n, 3] x, bool c) => (y, z) {
                u, z = If(c) <
                    then_branch = a () => (t, s) { t = Concat<axis = 0>(x, w) s = Identity(x) },
                    else_branch = b () => (e, s) { e = MatMul(x, w) s = Identity(x) }>
                y = MatMul(u, w)
            }""",
            w=floats(3, 3),
        ),
        *([x, np.array(c)] for (x,) in ROWS[:3] for c in (True, False)),
    )


def test_branches_may_differ_in_rank():
    assert_imports(squeeze_if("y = Softmax<axis = 0>(s)"), *ROWS[1:])


@pytest.mark.parametrize(
    ("rest", "good", "bad"),
    [("y = Transpose<perm = [1, 0]>(s)", 2, 1), ("y = Concat<axis = 0>(s, w)", 1, 2)],
)
def test_a_side_that_cannot_go_on_becomes_a_check(rest, good, bad):
    imported = squeeze_if(f"w = Constant<value = float[1] {{1}}>() {rest}")
    module = assert_imports(imported, ROWS[good])
    assert " if " not in module.script()
    assert_fails(module, *ROWS[bad], match="_branch")


def test_many_squeezes_are_not_many_programs():
    def squeezes(use):
        inputs = ", ".join(f"float[n{at}, 3] x{at}" for at in range(6))
        nodes = (
            f"""d{at} = Shape<end = 1>(x{at}) c{at} = Equal(d{at}, one)
            s{at} = If(c{at}) <then_branch = a () => (t) {{ t = Squeeze(x{at}, first_axis) }},
                               else_branch = b () => (e) {{ e = Identity(x{at}) }}>
            u{at} = {use}(s{at})"""
            for at in range(6)
        )
        return model(f"g ({inputs}) => (y) {{ {' '.join(nodes)} y = Sum(u0, u1, u2, u3, u4, u5) }}")

    module = from_onnx(squeezes("Transpose<perm = [0]>"))
    assert module.script().count("R.squeeze") == 6
    with pytest.raises(IRError, match="more than 4 conditions"):
        from_onnx(squeezes("Exp"))


def test_a_loop_whose_results_are_not_used_leaves_no_function():
    module = from_onnx(
        model(f"""g (float[n, 3] x) => (y) {{
            {LENGTH}
            u = Loop(length, yes, x) <body = b (i, c, h) => (c, t) {{ t = Sin(h) }}>
            y = Shape(u)
        }}""")
    )
    assert list(module.definitions) == ["main"]


def test_a_counted_loop_collects_and_captures():
    weight = floats(3, 3)

    def wanted(x):
        states = [np.ones(3, "float32")]
        for row in x:
            states.append(np.tanh(states[-1] @ weight + row) / np.float32(len(x)))
        return states[-1], np.array(states)[1:]

    module = assert_imports(
        model(
            f"""g (float[n, 3] x) => (end, all) {{
                {LENGTH}
                start = Constant<value = float[3] {{1, 1, 1}}>()
                end, all = Loop(length, yes, start) <body = b (i, c, h) => (c, next, next) {{
                    row = Gather(x, i) p = MatMul(h, w) s = Add(p, row) t = Tanh(s)
                    count = Cast<to = 1>(length) next = Div(t, count)
                }}>
            }}""",
            w=weight,
        ),
        *ROWS,
        wanted=wanted,
    )
    assert module["main"].ret_ty.fields[1] == module["main"].params[0].ty


@pytest.mark.parametrize("limit", ["", "three", "m"])
def test_a_while_loop_grows_what_it_carries(limit):
    def wanted(x, m):
        sums = []
        while len(x) < 40 and len(sums) < {"": 99, "three": 3, "m": m}[limit]:
            x = np.concatenate([x, x + 1])
            sums.append(x.sum(0))
        return x, np.array(sums, "float32").reshape(-1, 3)

    assert_imports(
        model(
            f"""g (float[n, 3] x, int64 m) => (y, sums) {{
                {LENGTH}
                starts = Less(length, most)
                y, sums = Loop("{limit}", starts, x) <body = b (i, c, h) => (more, next, sum) {{
                    unit = CastLike(one, h) p = Add(h, unit) next = Concat<axis = 0>(h, p)
                    s = Shape(next) k = Gather(s, zero) more = Less(k, most)
                    sum = ReduceSum<keepdims = 0>(next, first_axis)
                }}>
            }}""",
            most=np.array(40),
        ),
        *([floats(n, 3), np.array(m)] for n, m in [(1, 2**63 - 1), (3, 2), (3, -1), (50, 5)]),
        wanted=wanted,
        ulps=1000,
    )


def test_the_first_round_may_change_a_rank():
    assert_imports(
        model(f"""g (float[n, 3] x) => (y) {{
            {LENGTH}
            start = Constant<value = float {{0}}>()
            y = Loop(length, "", start) <body = b (i, c, h) => (c, next) {{
                row = Gather(x, i) next = Add(h, row)
            }}>
        }}"""),
        *ROWS,
        wanted=lambda x: np.asarray(sum(x, np.float32(0))),
    )


def test_nested_loops_append_on_a_condition():
    def wanted(x):
        kept = [x[: j + 1] for i in range(len(x)) for j in range(i) if x[j, 0] < x[i, 0]]
        return np.concatenate([x, *kept]).T, np.array(len(kept) + 1), [x, *kept][-1].T

    assert_imports(
        model(f"""g (float[n, 3] x) => (y, count, end) {{
            {LENGTH}
            t = Transpose(x) keys = Gather(t, zero) start = SequenceConstruct(t)
            all = Loop(length, yes, start) <body = outer (i, c, s) => (c, s2) {{
                s2 = Loop(i, yes, s) <body = inner (j, d, q) => (d, q2) {{
                    a = Gather(keys, i) b = Gather(keys, j) is_less = Less(b, a)
                    q2 = If(is_less) <else_branch = no () => (e) {{ e = Identity(q) }},
                        then_branch = add () => (r) {{
                            k = Add(j, one) stop = Unsqueeze(k, first_axis)
                            part = Slice(x, first_axis, stop) u = Transpose(part)
                            r = SequenceInsert(q, u)
                        }}>
                }}>
            }}>
            y = ConcatFromSequence<axis = 1>(all)
            count = SequenceLength(all) end = SequenceAt(all, last)
        }}"""),
        *ROWS,
        wanted=wanted,
    )


def test_a_loop_reads_and_replaces_the_items_of_its_sequence():
    assert_imports(
        model(f"""g (float[n, 3] x) => (y) {{
            {LENGTH}
            rows = SplitToSequence<keepdims = 0>(x)
            all = Loop(length, yes, rows) <body = b (i, c, s) => (c, s3) {{
                k = Sub(i, one) before = SequenceAt(s, k) own = SequenceAt(s, i)
                sum = Add(before, own) s2 = SequenceErase(s, i) s3 = SequenceInsert(s2, sum, i)
            }}>
            y = ConcatFromSequence<axis = -1, new_axis = 1>(all)
        }}"""),
        *ROWS,
        wanted=lambda x: (x.cumsum(0) + x[-1:]).T,
    )


@pytest.mark.parametrize("split", ["", ", two", ", parts"])
def test_a_tensor_is_split_mapped_and_joined(split):
    def wanted(x, parts):
        ends = (
            parts.cumsum()[:-1] if "parts" in split else range(0, x.shape[1], 1 + bool(split))[1:]
        )
        return np.concatenate([p - p.sum(1, keepdims=True) for p in np.split(x, ends, 1)], 1)

    assert_imports(
        model(f"""g (float[2, n, 3] x, int64[k] parts) => (y) {{
            s = SplitToSequence<axis = 1>(x{split})
            mapped = SequenceMap(s) <body = b (p) => (q) {{
                axes = Unsqueeze(one, first_axis) m = ReduceSum(p, axes) q = Sub(p, m)
            }}>
            y = ConcatFromSequence<axis = 1>(mapped)
        }}"""),
        *([floats(2, sum(p), 3), np.array(p)] for p in ([1], [2, 0, 3], [3, 1])),
        wanted=wanted,
    )


def test_a_position_and_the_shapes_of_a_stack_are_checked():
    module = from_onnx(
        model("""g (float[n, 3] x, int64 at) => (y, z) {
            s = SplitToSequence(x, two) y = SequenceAt(s, at)
            z = ConcatFromSequence<axis = 0, new_axis = 1>(s)
        }""")
    )
    assert compiled(module, "c")(floats(4, 3), np.array(-2))[1].shape == (2, 2, 3)
    assert_fails(module, floats(4, 3), np.array(2), match="position_is_in_sequence")
    assert_fails(module, floats(5, 3), np.array(0), match="shapes_in_sequence_agree")


def test_an_optional_may_be_empty_on_one_side():
    assert_imports(
        model("""g (float[n, 3] x, bool c) => (y) {
            o = If(c) <then_branch = a () => (t) { t = Optional(x) },
                       else_branch = b () => (e) { e = Optional() }>
            has = OptionalHasElement(o)
            y = If(has) <then_branch = a () => (t) { u = OptionalGetElement(o) t = Neg(u) },
                         else_branch = b () => (e) { e = Abs(x) }>
        }"""),
        *([floats(2, 3), np.array(c)] for c in (True, False)),
        wanted=lambda x, c: -x if c else abs(x),
    )


def test_scan_follows_its_axes_and_directions():
    def wanted(x, z, start):
        totals = start + (x.T + z[::-1]).cumsum(0)
        return (totals[-1] if len(z) else start), totals[::-1].T, totals

    assert_imports(
        model("""g (float[3, n] x, float[m, 3] z, float[3] start) => (end, a, b) {
            end, a, b = Scan(start, x, z) <num_scan_inputs = 2, scan_input_axes = [-1, 0],
                scan_input_directions = [0, 1], scan_output_axes = [1, 0],
                scan_output_directions = [1, 0],
                body = f (h, p, q) => (next, next, next) { next = Sum(h, p, q) }>
        }"""),
        *([floats(3, n), floats(n, 3), floats(3)] for n in (0, 1, 6)),
        wanted=wanted,
    )


def test_each_round_draws_its_own_numbers():
    text = """g (int64 n) => (y) { y = Loop(n, yes) <body = b (i, c) => (c, r) {
        r = RandomUniform<shape = [4], seed = 1.0>() }> }"""
    drawn = compiled(from_onnx(model(text)), "c")(np.array(50))
    assert len(np.unique(drawn)) == 200


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ('y = Loop("", "", x) <body = b (i, c, h) => (c, h) {}>', "never ends"),
        ("y = Loop(two, yes, x) <body = b (i, c, h) => (c) {}>", "must give a condition"),
        ("s = SequenceConstruct(x) y = Sum(x, s)", "must be a tensor, not a sequence"),
        ("y = SplitToSequence(x)", "only the running program knows"),
        ("s = SequenceConstruct(x) y = SequenceAt(s, one)", "has no position 1"),
        (
            (
                f"{LENGTH} y = Loop(length, yes, x)"
                "<body = b (i, c, h) => (c, u) { u = Unsqueeze(h, first_axis) }>"
            ),
            "keeps changing its rank",
        ),
    ],
)
def test_what_cannot_be_imported_is_refused(nodes, message):
    with pytest.raises(IRError, match=message):
        from_onnx(model(f"g (float[n, 3] x) => (y) {{ {nodes} }}"))
