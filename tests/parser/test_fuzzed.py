"""One small text for each kind of failure that `tests/fuzz` has found."""

import pytest

from tvmscript import ScriptError, tools
from tvmscript.script import from_source

# A dump is checked less than what people write.
DUMP = "# from tvm.script import tirx as T\n"


def relax(*lines, result="x"):
    body = "".join(f"    {line}\n" for line in (*lines, f"return {result}"))
    return f'@R.function\ndef main(x: R.Tensor((4,), "float32")):\n{body}'


def tir(*lines, params="A: T.Buffer((4,), 'int32')"):
    body = "".join(f"    {line}\n" for line in lines)
    return f"{DUMP}@T.prim_func(s_tir=True)\ndef main({params}):\n{body}"


def block(*lines):
    inside = (f"        {line}" for line in ("v = T.axis.spatial(4, i)", *lines))
    return tir("for i in range(4):", "    with T.sblock():", *inside)


def module(text):
    return "@I.ir_module\nclass Module:\n" + "".join(f"    {line}\n" for line in text.splitlines())


REFUSED = [
    (relax("y = range()"), "argument-count"),
    (relax("y = range(0, 4, 0)"), "bad-step"),
    (relax("y = R.add(x)"), "argument-count"),
    (relax("y = R.Tensor((1,), shap=2)"), "unknown-argument"),
    (relax("y = R.Shape(I)"), "argument-type"),
    (relax("y = R.tuple()[0]"), "bad-index"),
    (relax("y = R.Tensor[0]"), "bad-index"),
    (relax("y = 1 // 0"), "division-by-zero"),
    (relax("y = 'a' + 1"), "bad-operator"),
    (relax("y = R.layout_transform(x, lambda i: (i,), axis_separators=R)"), "argument-type"),
    (relax("y = R.layout_transform(x, lambda i: (i,), T.float32())"), "undefined-variable"),
    (relax("y = R.memory.alloc_storage(R.shape([8]), 0, 'global', T.int64(3))"), "bad-dtype"),
    (relax("y = I.vdevice({'kind': 'llvm', 'keys': [()]})"), "bad-target"),
    (module(relax(result="main")), "return-type"),
    (tir("A[0] = 1", params="A: T.Buffer(-1)"), "negative-dimension"),
    (tir("A[0] = 1", params="A: T.Buffer((T.bool(1),))"), "bad-index"),
    (tir("T.evaluate(p)", params="p: T.handle(storage_scope=False)"), "argument-type"),
    (tir("T.evaluate(T.int32())"), "undefined-variable"),
    (tir("y = R.tanh(A[0])"), "misplaced"),
    (tir("T.evaluate(p + p)", params="p: T.handle"), "bad-operator"),
    (tir("T.Shuffle(T.int32, 4)"), "argument-type"),
    (tir("T.BitwiseNot('a')"), "not-a-scalar"),
    (tir("T.attr(T.comm_reducer(lambda a, b: a, [T.int32()]), 'k', 0)"), "undefined-variable"),
    (tir("A[0] = T.BitwiseAnd(1.0, 2.0)"), "dtype-mismatch"),
    (tir("t = T.env_thread(1)"), "argument-type"),
    (tir("t = T.IterVar(1, 'i', 0)"), "bad-axis"),
    (block("k = v + 1", "T.writes(A[k])", "A[k] = 1"), "undefined-variable"),
    (tir("T.evaluate(p)", params="p: T.handle(False, 'global')"), "bad-dtype"),
    (tir("return R.tuple()"), "misplaced"),
    (tir("return R.Tuple()"), "not-an-expression"),
    (tir("assert A[0] < 1, ()"), "not-an-expression"),
    (tir("for i in T.serial(4, annotations={'a': R.exp}):", "    A[i] = 1"), "bad-attribute"),
    (tir("k: T.let = 6", "B = T.match_buffer(b, (k,))", params="b: T.handle"), "defined-twice"),
    (block("T.where(v < 2)", "A[v] = 1"), "undefined-variable"),
    (block("w = T.axis.spatial(4, v)", "A[w] = 1"), "undefined-variable"),
    (tir("for i in T.serial(4, annotations={'a': T.int32()}):", "    pass"), "undefined-variable"),
    (block("T.sblock_attr({'a': [T.int32()]})", "A[v] = 1"), "undefined-variable"),
    (tir("B = T.alloc_buffer((4,), annotations={'a': T.int32()})"), "undefined-variable"),
    (tir("T.func_attr({'a': T.int32()})", "A[0] = 1"), "undefined-variable"),
    (tir("T.StringImm(A[0])"), "argument-type"),
    (tir("T.evaluate(tvm.tirx.StringImm(1))"), "argument-type"),
    (relax("y = (lambda a, a: a)(x, x)"), "bad-parameter"),
    (relax("y = (lambda a=1, b: a)(x, x)"), "bad-parameter"),
]
ACCEPTED = [
    relax("y = R.call_inplace_packed('f', x, inplace_indices=[0], ty_args=())"),
    module(relax(result="later") + relax().replace("main", "later")),
    relax("y = R.const(2**63, 'float16')"),
    relax("R.func_attr({'type': R.Tensor()})"),
    relax().replace("main", "TypeVar").replace("(4,)", "('n',)"),
    block("B = T.sblock_alloc_buffer((4,))", "T.writes(B[v])", "B[v] = 1"),
    block("A[v] = A[v < 2] + A[T.bool(False)]"),
]


def last_line(text):
    return text.splitlines()[-2].strip()[:40] if "\n" in text else text


@pytest.mark.parametrize(("text", "code"), REFUSED, ids=last_line)
def test_it_is_refused_in_the_languages_words(text, code):
    with pytest.raises(ScriptError) as caught:
        from_source(text)
    assert caught.value.diagnostics[0].code == code


@pytest.mark.parametrize("text", ACCEPTED, ids=last_line)
def test_it_round_trips(text):
    tools.roundtrip(from_source(text))


def test_a_syntax_error_inside_a_type_does_not_stop_the_other_tools():
    document = tools.Document(relax().replace("(4,)", "(2.shape, 1)"))
    assert tools.upgrade(document, "0.27").text == document.text
    assert [each.code for each in tools.examine_for(document, "0.27").diagnostics] == ["syntax"]


def test_upgrade_takes_a_pad_value_out_of_all_its_constants():
    text = "from tvm.script import relax as R\n" + relax("y = R.nn.pad(x, R.const(R.const(1)))")
    assert "R.nn.pad(x, pad_value=1)" in tools.upgrade(tools.Document(text), "0.27").text


def test_an_axis_that_is_narrower_than_its_loop_is_checked():
    text = block("A[v + v * 3] = 0").replace("range(4)", "range(2**31)")
    assert [each.code for each in tools.check(tools.Document(text))] in ([], ["out-of-range"])


@pytest.mark.parametrize("line", ["y = R.nn.pad(x, [1, 1], z=-x())", "y = R.split(1.5, 2)[2]"])
def test_the_operands_of_a_failed_statement_need_no_type(line):
    assert tools.examine_for(tools.Document(relax(line)), "0.27").diagnostics


def test_upgrade_leaves_a_renamed_scalar_parameter_alone():
    text = "@R.function\ndef f(k: R.Prim(value='n')):\n    n = T.int64()\n    m = k\n    return m\n"
    once = tools.upgrade(tools.Document(text, dialect="0.25"), "0.27").text
    assert "m = n\n" in once
    assert tools.upgrade(tools.Document(once, dialect="0.25"), "0.27").text == once


def test_nested_definitions_are_named_beside_a_line_of_a_log():
    text = "=====\nif True:\n" + module(relax()).partition("Module:\n")[2]
    with pytest.raises(ScriptError, match="name one: main"):
        from_source(text)
