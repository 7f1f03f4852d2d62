"""TIR built with frames, beside the scripts that say the same."""

import pytest

from tvmscript import ir, tirx
from tvmscript.script import ir as I
from tvmscript.script import tirx as T
from tvmscript.script.ir_builder import IRBuilder
from tvmscript.script.ir_builder import ir as BI
from tvmscript.script.ir_builder import tirx as B


@I.ir_module
class Written:
    I.module_attrs({"a": 1})

    @T.prim_func(s_tir=True)
    def rowsum(A: T.Buffer((4, 8)), out: T.handle, n: T.int32) -> T.int32:
        T.func_attr({"key": "value"})
        S = T.match_buffer(out, (4,))
        assert n > 0, "no rows"
        with T.launch_thread("threadIdx.x", 2) as tx:
            if tx < n:
                S[tx] = 1
            else:
                T.evaluate(tx)
        for i, k in T.grid(4, 8):
            with T.sblock("sum"):
                vi, vk = T.axis.remap("SR", [i, k])
                with T.init():
                    S[vi] = 0
                S[vi] = S[vi] + A[vi, vk]
        with T.attr(0, "note", 1):
            while n > 4:
                break
        return 1


def test_a_module_equals_its_script():
    with IRBuilder() as ib, BI.ir_module():
        BI.module_attrs({"a": 1})
        with B.prim_func(s_tir=True):
            B.func_name("rowsum")
            A, out, n = B.arg("A", B.Buffer((4, 8))), B.arg("o", B.handle()), B.arg("n", B.int32())
            B.func_attr({"key": "value"})
            B.func_ret(ir.PrimType("int32"))
            S = IRBuilder.name("S", B.match_buffer(out, (4,)))
            with B.Assert(n > 0, "no rows"), B.launch_thread("threadIdx.x", 2) as tx, B.If(tx < n):
                with B.Then():
                    B.buffer_store(S, 1, [tx])
                with B.Else():
                    B.add_to_parent(tirx.Evaluate(tx))
            with B.grid(4, 8) as loops, B.sblock("sum"):
                vi, vk = IRBuilder.name_many(["vi", "vk"], B.axis.remap("SR", loops))
                with B.init():
                    B.buffer_store(S, 0, [vi])
                B.buffer_store(S, S[vi] + A[vi, vk], [vi])
            with B.attr(0, "note", 1), B.While(n > 4):
                B.Break()
            B.Return(1)
    ir.assert_structural_equal(ib.get(), Written)
    assert "S[vi] = S[vi] + A[vi, vk]" in ib.get().script()
    assert not IRBuilder.is_in_scope()


def test_a_statement_by_itself():
    A = B.Buffer((4,), "int32")
    with IRBuilder() as ib, B.parallel(4) as i, B.sblock("b"):
        assert IRBuilder.current() is ib
        B.buffer_store(A, i, [i])
    block = ib.get().body.block
    assert ib.get().kind == tirx.ForKind.PARALLEL and block.writes[0].buffer is A
    assert block.annotations == {"tirx.script_parsing_detect_access": 3}


def test_a_function_without_a_name_is_private():
    with IRBuilder() as ib, B.prim_func():
        B.evaluate(1)
    ir.assert_structural_equal(ib.get(), tirx.PrimFunc([], tirx.Evaluate(1)))


@pytest.mark.parametrize(
    "code, message",
    [
        ("B.func_name('f')", "T.prim_func"),
        ("B.sblock_alloc_buffer(4)", "inside a block"),
        ("with B.prim_func(): B.arg('x', 1)", "a parameter is a variable"),
        ("with B.prim_func(): pass\nwith B.prim_func(): pass", "one thing"),
        ("with BI.ir_module(), B.prim_func(): pass", "needs a name"),
        ("ib.get()", "nothing has been built"),
    ],
)
def test_mistakes(code, message):
    with pytest.raises(ir.IRError, match=message), IRBuilder() as ib:
        exec(code, {"B": B, "BI": BI, "ib": ib})
    assert not IRBuilder.is_in_scope()


def test_a_scripts_helper_uses_frames():
    def fill(A):
        with T.serial(4) as i:
            T.buffer_store(A, i, [i])

    def block():
        return T.sblock("b")

    @T.prim_func(private=True)
    def helped(A: T.Buffer(4, "int32")):
        fill(A)
        with block(), T.serial(2) as j:
            A[j] = 0

    @T.prim_func(private=True)
    def plain(A: T.Buffer(4, "int32")):
        for i in range(4):
            A[i] = i
        with T.sblock("b"):
            for j in range(2):
                A[j] = 0

    ir.assert_structural_equal(helped, plain)


def test_objects_and_macros():
    class Counter:
        def __init__(self):
            self.count = T.local_scalar("int32")

        @T.inline
        def step(self):
            with T.sblock("step"):
                self.count += 2

    @T.prim_func
    def twice():
        counter = Counter()
        counter.count = 0
        counter.step()
        counter.step()

    assert (
        twice.script().count("buffer = buffer + 2") == 2 and 'T.sblock("step_1")' in twice.script()
    )


def test_jit():
    @T.jit
    def fill(A: T.Buffer(8), extra: T.Optional(T.handle), *, N: T.constexpr, K: T.constexpr = 2):
        for i in range(N):
            A[i] = K
        if extra is not None:
            T.evaluate(extra)

    whole, plain = fill.specialize(N=4), fill.specialize(N=8, K=3, extra=None)
    assert (
        len(whole.params) == 2 and whole.body[0].extent == 4 and whole.body[0].body.value.value == 2
    )
    assert len(plain.params) == 1 and plain.body.extent == 8 and plain.body.body.value.value == 3
    for wrong in ({}, {"N": 1, "Z": 1}, {"N": 1, "extra": 1}):
        with pytest.raises(TypeError):
            fill.specialize(**wrong)


def test_a_name_of_t_does_not_hide_pythons_own():
    assert B.bool(True)
    with IRBuilder() as builder, B.prim_func():
        B.func_name("named")
    assert builder.get().attrs["global_symbol"] == "named"
