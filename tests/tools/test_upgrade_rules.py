"""What `upgrade` makes of each old spelling. Every case is proved, and upgraded a second time."""

from textwrap import dedent, indent

import pytest

from tvmscript import tools

OLD_IMPORTS = "from tvm.script import ir as I, relax as R, tir as T\n"
NEW_IMPORTS = OLD_IMPORTS.replace("tir as", "tirx as")
KERNEL = 'def f(A: T.Buffer((8,), "float32"), h: T.handle, k: T.int32):\n'
GRAPH = '@R.function(pure=False)\ndef f(x: R.Tensor(("n", 4), "float32")):\n    n = T.int64()\n'


def upgraded(text, to="0.27", source="0.19"):
    done = tools.upgrade(tools.Document(text, dialect=source), to)
    again = tools.upgrade(tools.Document(done.text, dialect=source), to)
    assert again.text == done.text and again.is_refused == done.is_refused
    return done


def block(code):
    return indent(dedent(code).strip("\n"), "    ") + "\n"


def assert_ported(old, new, to="0.27", source="0.19"):
    done = upgraded(old, to, source)
    assert (done.text, done.findings, done.unproved) == (new, [], [])


TIR = [
    ('with T.block("b"):\n    T.block_attr({"a": 1})\n    A[0] = 1',
     'with T.sblock("b"):\n    T.sblock_attr({"a": 1})\n    A[0] = 1'),
    ("B = T.alloc_buffer(4)\nB[0] = 1", "B = T.sblock_alloc_buffer(4)\nB[0] = 1"),
    ("T.func_attr({'tir.noalias': T.bool(True), 'own': T.bool(True)})",
     "T.func_attr({'tirx.noalias': True, 'own': T.bool(True)})"),
    ('T.func_attr({"target": T.target("llvm -mattr=+avx,+fma -num-cores=2")})',
     'T.func_attr({"target": T.target({"kind": "llvm", "mattr": ["+avx", "+fma"], "num-cores": 2})})'),  # noqa: E501
    ("i = k + 1  # why\nA[i] = 0", "i: T.let = k + 1  # why\nA[i] = 0"),
    ("i: T.int32 = k\nz: T.float32 = 0", "i: T.let[T.int32] = k\nz: T.let[T.float32] = T.float32(0)"),  # noqa: E501
    ("i, j = k + 1, k", "i, j = T.bind(k + 1), T.bind(k)"),
    ("(n,) = A.shape", "(n,) = [T.bind(each) for each in A.shape]"),
    ("i = k\ni *= k + 2\nA[i] = 0", "i: T.let = k\ni_1: T.let = i * (k + 2)\nA[i_1] = 0"),
    ("i = k\nif k > 0:\n    i = i + 1\n    A[i] = 0\nA[i] = 1",
     "i: T.let = k\nif k > 0:\n    i: T.let = i + 1\n    A[i] = 0\nA[i] = 1"),
    ('d = "int8"\ns = 1, 2', 'd = T.meta_var("int8")\ns = T.meta_var((1, 2))'),
    ('for at in T.grid(2, 4):\n    with T.block():\n        v = T.axis.remap("SS", at)\n        A[v[1]] = 0',  # noqa: E501
     'for at in T.grid(2, 4):\n    with T.sblock():\n        v = T.meta_var(T.axis.remap("SS", at))\n        A[v[1]] = 0'),  # noqa: E501
    ("B = A\ni = T.meta_var(k + 1)\nB[i] = 0",) * 2,
    ("n = T.int32(is_size_var=True)\nB = T.match_buffer(h, n, axis_separators=[])",
     "n = T.int32()\nB = T.match_buffer(h, n)"),
    ('p = T.allocate([4], "int8", "local")\nB = T.Buffer(4, "int8", data=p, scope="local")',
     'p = T.alloc_buffer([4], "int8", scope="local")\n'
     'B = T.decl_buffer(4, "int8", data=p.data, scope="local")'),
    ('with T.allocate(extents=[4], dtype="int8", condition=True) as p:  # a\n'
     "    # b\n    with T.LetStmt(k) as i:\n        T.call_extern('int32', 'g', p,\n            i)",
     'p = T.alloc_buffer(shape=[4], dtype="int8")  # a\n'
     "# b\ni = T.bind(k)\nT.call_extern('int32', 'g', p.data,\n    i)"),
    ("with T.LetStmt(k + 1) as k: A[k] = 0\nA[k] = 1", "k_1 = T.bind(k + 1); A[k_1] = 0\nA[k] = 1"),
    ('p: T.handle("int8") = T.call_extern("handle", "g")',
     'p: T.let[T.handle("int8")] = '
     'T.reinterpret(T.handle("int8").ty, T.call_extern("handle", "g"))'),
    ("if k > 0:\n    T.evaluate(T.ret((k)))\nT.ret(0)", "if k > 0:\n    return (k)\nreturn 0"),
    ("T.evaluate(T.Cast('e4m3_float8', T.e5m2_float8(1)))",
     "T.evaluate(T.Cast('float8_e4m3fn', T.float8_e5m2(1)))"),
    ('T.mma_fill(8, A.data, 0, dtype="float32")',
     'T.cuda.mma_fill_legacy("float32", 8, A.data, 0)'),
    ("A[0:4] = A[k + 1:k + 5] * T.exp(A[:8:2])",
     "A[0:4] = A[T.Ramp(k + 1, 1, 4)] * T.exp(A[T.Ramp(0, 2, 4)])"),
    ("with T.block():\n    T.reads(A[0:4])\n    A[0:2] = A[k : k+2]",
     "with T.sblock():\n    T.reads(A[0:4])\n    A[0:2] = A[T.Ramp(k, 1, 2)]"),
    ("if True:\n    i = k\nif 2 > 1:\n    i = k + 1\n    A[i] = 0",
     "if True:\n    i: T.let = k\nif 2 > 1:\n    i_1: T.let = k + 1\n    A[i_1] = 0"),
    ('T.match_buffer(h, 4, buffer_type="default", axis_separators=None)', "T.match_buffer(h, 4)"),
    ("T.func_attr({'tir.noalias': T.bool(  # why\n    True)})",
     "# why\nT.func_attr({'tirx.noalias': True})"),
    ("with T.LetStmt(k) as i:\n    with T.LetStmt(k) as (  # why\n        j):\n        A[i] = j",
     "i = T.bind(k)\n# why\nj = T.bind(k)\nA[i] = j"),
    ("with (\n    T.LetStmt(k) as i,\n):\n    A[i] = 0", "i = T.bind(k)\nA[i] = 0"),
    ('T.tvm_storage_sync("shared", dtype="int32")', 'T.tvm_storage_sync("shared")'),
    ('T.attr(0, "reduce_scope", T.reinterpret("handle", T.uint64(0)))\nA[0] = 1',
     'T.attr(0, "reduce_scope", 0)\nA[0] = 1'),
]  # fmt: skip


@pytest.mark.parametrize(("old", "new"), TIR)
def test_tir(old, new):
    assert_ported(
        f"{OLD_IMPORTS}@T.prim_func\n{KERNEL}{block(old)}",
        f"{NEW_IMPORTS}@T.prim_func(s_tir=True)\n{KERNEL}{block(new)}",
    )


RELAX = [
    ('y = R.call_dps_packed("g", x, out_sinfo = x.struct_info)',
     'y = R.call_dps_packed("g", x, out_ty = x.ty)'),
    ('y = R.call_packed("g", R.prim_value(-0.5), R.prim_value(True), 0.5, sinfo_args=R.Object)',
     'y = R.call_packed("g", R.prim_value(T.float32(-0.5)), R.prim_value(1), 0.5, ty_args=R.Object)'),  # noqa: E501
    ("m = n * 4\nc = 2 * 2\ny = R.reshape(x, (m,))",
     "m = T.meta_var(n * 4)\nc = 2 * 2\ny = R.reshape(x, (m,))"),
    ("a, b = x.struct_info.shape\ny = R.reshape(x, (b, a))",
     "a, b = T.meta_var(x.ty.shape)\ny = R.reshape(x, (b, a))"),
    ('y = R.zeros_like(x, dtype="void")', "y = R.zeros_like(x, dtype=None)"),
    ('y = R.nn.pad(x, [0, 0, 1, 1], 2.0, "constant")',
     'y = R.nn.pad(x, [0, 0, 1, 1], pad_value=2.0, pad_mode="constant")'),
    ('y = R.nn.pad(x, R.const(1, "int32"), pad_width=[0, 0, 1, 1])',
     "y = R.nn.pad(x, pad_value=1, pad_width=[0, 0, 1, 1])"),
    ("y = R.nn.avg_pool1d(\n    R.expand_dims(x, 0),\n    [2],  # size\n)",
     "y = R.nn.avg_pool1d(\n    R.expand_dims(x, 0),\n    [2],  # size\n"
     "    count_include_pad=False,\n)"),
    ("y = R.unique(x, R.prim_value(1))", "y = R.unique(x, True)"),
    ("y = R.hint_on_device(x, R.device(dev_type=1, dev_id=0))",
     "y = R.hint_on_device(x, R.device(device_type=1, index=0))"),
    ('y: R.Object = R.str("a")',) * 2,
]  # fmt: skip


@pytest.mark.parametrize(("old", "new"), RELAX)
def test_relax(old, new):
    assert_ported(
        f"{OLD_IMPORTS}{GRAPH}{block(old)}    return y\n",
        f"{NEW_IMPORTS}{GRAPH}{block(new)}    return y\n",
    )


def test_each_target_gets_only_its_own_changes():
    body = block('m = n * 2\nreturn R.call_packed("g", R.shape([m]), sinfo_args=R.Object)')
    assert_ported(OLD_IMPORTS + GRAPH + body, NEW_IMPORTS + GRAPH + body, to="0.25")
    steps = upgraded(upgraded(OLD_IMPORTS + GRAPH + body, "0.25").text, "0.26", None).text
    assert steps == upgraded(OLD_IMPORTS + GRAPH + body).text


def test_0_24_keeps_its_allocations():
    old = f'{NEW_IMPORTS}@T.prim_func\n{KERNEL}    B = T.alloc_buffer(4, "int8", "local")\n'
    new = old.replace("func", "func(s_tir=True)").replace('"local"', 'scope="local"')
    assert_ported(old, new, source=None)


MODULE = """
@I.ir_module
class M:
    @T.prim_func{}
    def k({}):
        B[0] = A[0] + m
    @R.function
    def main(x: R.Tensor((1,), "int64"), s: R.Shape(["n"])):
        n = T.int64()
        return R.call_tir({})
"""
A, B = (f'{name}: T.Buffer(T.int64(1), "int64")' for name in "AB")
TY = 'R.Tensor((1,), "int64")'


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (f"M.k, R.tuple(x), {TY}, [n]", f"M.k, R.tuple(x, n), {TY}"),
        (f"M.k, x, {TY}, R.shape([n])", f"M.k, (x, n), {TY}"),
        (f"M.k, (x,), tir_vars=[n * 2], out_sinfo={TY}", f"M.k, (x, n * 2), out_ty={TY}"),
        (f"\n M.k,\n [x],\n {TY},\n tir_vars=(n,),  # n\n", f"\n M.k,\n [x, n],\n {TY},\n # n\n"),
    ],
)
@pytest.mark.parametrize("gap", [" ", "\n          "])
def test_tir_vars_become_inputs_and_the_kernel_follows(old, new, gap):
    assert_ported(
        OLD_IMPORTS + MODULE.format("", f"{A},{gap}{B},{gap}m: T.int64", old),
        NEW_IMPORTS + MODULE.format("(s_tir=True)", f"{A},{gap}m: T.int64,{gap}{B}", new),
    )


def test_a_scalar_parameter_becomes_the_size_that_it_defined():
    text = '@R.function\ndef f({}, x: R.Tensor(("n",))):\n    return R.shape_of(x)\n'
    assert_ported(text.format('k: R.Prim(value="n")'), text.format('n: R.Prim("int64")'))


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("from tvm.script import tir\ntir.block", "from tvm.script import tirx as tir\ntir.sblock"),
        ("import tvm.script.tir as S\nS.block", "import tvm.script.tirx as S\nS.sblock"),
        ("import tvm\nS = tvm.script.tir\nS.block", "import tvm\nS = tvm.script.tirx\nS.sblock"),
        ("from tvm.script.tir import block, grid", "from tvm.script.tirx import sblock as block, grid"),  # noqa: E501
        ("from tvm import te, dlight as dl  # a\n",
         "from tvm import te  # a\nfrom tvm.s_tir import dlight as dl\n"),
        ("from tvm import tir\ns = tir.Schedule(tir.Var)\ns.get_block('a')",
         "from tvm import tirx as tir\nfrom tvm import s_tir\n"
         "s = s_tir.Schedule(tir.Var)\ns.get_sblock('a')"),
        ("import tvm\ndel a[tvm.tir.Var], self.struct_info\nb = f().struct_info",
         "import tvm\ndel a[tvm.tirx.Var], self.struct_info\nb = f().ty"),
        ("import tvm\ntvm.ir.structural_equal", "import tvm\nimport tvm_ffi\ntvm_ffi.structural_equal"),  # noqa: E501
        ("from tvm import relax\nrelax.TensorStructInfo", "from tvm import relax\nrelax.TensorType"),  # noqa: E501
        ('f.with_attr("tir.is_scheduled", 1)\nprint("tir.a")\nC = {"tir.LoopPartition": 1}',
         'f.with_attr("tirx.is_scheduled", 1)\nprint("tir.a")\nC = {"s_tir.LoopPartition": 1}'),
        ("import other.language as T\n@T.prim_func\ndef f():\n    a = T.block()",) * 2,
        ('d = f"e4m3_float8x{n}"', 'd = f"float8_e4m3fnx{n}"'),
        ("import other.language as T\n@T.prim_func\ndef f():\n    raise E",) * 2,
        ("import tvm\ndef f(tvm, T):\n    return g(tvm.tir, T.block, out_sinfo=1)",) * 2,
        ("from tvmscript.script import tir as T\n@T.prim_func\ndef f():\n    a = 1",) * 2,
    ],
)  # fmt: skip
def test_names_are_followed_to_their_imports(old, new):
    done = upgraded(old)
    assert (done.text, done.findings) == (new, [])


FACTORY = """\
from tvm.script import relax as R, tir as Tir
def _scratch(dtype):
    return Tir.alloc_buffer((1,), dtype)
def make(shape, helper, eps=1e-5):
    try:
        @Tir.macro
        def step(A, i):
            v = A[i]
        @Tir.prim_func(private=True)
        def kernel(A: Tir.Buffer(shape)):
            one, two = _scratch("int8"), helper()
            three = helper(two[0])
    finally:
        @R.function
        def graph():
            return R.prim_value(eps)
"""


def test_what_cannot_be_read_is_ported_from_its_text():
    done = upgraded(FACTORY)
    changed = [
        new.strip() for old, new in zip(*map(str.splitlines, (FACTORY, done.text))) if old != new
    ]
    assert changed == [
        "from tvm.script import relax as R, tirx as Tir",
        "return Tir.sblock_alloc_buffer((1,), dtype)",
        "v: Tir.let = A[i]",
        "@Tir.prim_func(private=True, s_tir=True)",
        "three: Tir.let = helper(two[0])",
        "return R.prim_value(Tir.float32(eps))",
    ]
    assert "make.kernel" in done.unproved and not done.findings


def test_a_namespace_that_is_now_needed_is_imported():
    old = "from tvm.script import relax as R\n@R.function\ndef f():\n    return R.prim_value(0.5)\n"
    new = old.replace("R\n", "R\nfrom tvm.script import tirx as T\n").replace(
        "0.5", "T.float32(0.5)"
    )
    assert_ported(old, new)


def test_a_current_file_is_left_alone():
    kernel = f"@T.prim_func(s_tir=True)\n{KERNEL}    i = k\n"
    body = block('m = n * 2\nreturn R.call_packed("g", R.prim_value(0.5), m, ty_args=R.Any)')
    assert_ported(text := NEW_IMPORTS + kernel + GRAPH + body, text, source=None)


def test_a_half_ported_file_is_finished():
    done = f"@T.prim_func(s_tir=True)\n{KERNEL}    B = T.alloc_buffer(4)\n    i = k\n"
    old = f"@T.prim_func\n{KERNEL}    with T.block():\n        i = k\n"
    new = f"@T.prim_func(s_tir=True)\n{KERNEL}    with T.sblock():\n        i: T.let = k\n"
    assert_ported(NEW_IMPORTS + done + old, NEW_IMPORTS + done + new, source=None)


@pytest.mark.parametrize(
    ("text", "line", "what"),
    [
        ("import os\nfrom tvm import relay", 2, "tvm.relay"),
        (f"@T.prim_func\n{KERNEL}    T.match_buffer(h, (2, 2), axis_separators=[1])", 3, "axis"),
        (f"@T.prim_func\n{KERNEL}    p = T.allocate_const([1], 'int8', [1])", 3, "allocate_const"),
        (f"@T.prim_func\n{KERNEL}    p = T.allocate([1], 'int8', 'local', k > 0)", 3, "allocate"),
        (f"@T.prim_func\n{KERNEL}    T.create_barriers(1)", 3, "create_barriers"),
        (f"{GRAPH}    return R.arange(7, -2, -3)", 1, "negative step"),
        (MODULE.format("", f"{A}, {B}, m: T.int64", f"M.k, x, {TY}, s"), 10, "not written out"),
        ('@R.function\ndef f(k: R.Prim(value=2)):\n    return k', 2, "R.Prim"),
        (f"@T.prim_func\n{KERNEL}    A[:] = A[:]", 3, "slice as a value"),
        ("del f(R.call_tir(out_sinfo=1)).a", 1, "out_sinfo"),
    ],
)  # fmt: skip
def test_what_cannot_be_ported_is_listed(text, line, what):
    (finding,) = upgraded(text).findings
    assert (finding.severity, finding.line) == ("error", line) and what in finding.message


@pytest.mark.parametrize(
    ("text", "what"),
    [
        (f"@T.prim_func\n{KERNEL}    A[0] = T.round(A[1])", "away from zero"),
        (f"@T.prim_func\n{KERNEL}    A[0] = T.rund(A[1])", "without a proof"),
        ("T.call_llvm_intrin('int8', 7, T.uint32(1), a)", "count of the operands"),
        ("T.prim_func(f)", "as a decorator"),
        ('target = "cuda -arch=sm_80"', '"arch": "sm_80"'),
        ('text = """def f():\n  with T.block(): pass"""', "inside a string"),
        ("from tvm.tir import *", "names that this imports"),
    ],
)
def test_what_needs_a_look_is_a_warning(text, what):
    (finding,) = upgraded(text).findings
    assert finding.severity == "warning" and what in str(finding)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("""f'{x.struct_info} {{x.struct_info}} {g(x)[0].struct_info!r} {d["x.struct_info"]}'""",
         """f'{x.ty} {{x.struct_info}} {g(x)[0].ty!r} {d["x.struct_info"]}'"""),
        ('("{tvm.tir.a}"  # b\n rf"{tvm.tir.exp(1)} tvm.tir")',
         '("{tvm.tir.a}"  # b\n rf"{tvm.tirx.exp(1)} tvm.tir")'),
        ("call.sinfo_args[0].ret_struct_info", "call.ty_args[0].ret_ty"),
        ('c.op.name == "tir.exp" or c[0].op.name in {"tir.log", "tir.abs"} or s == "tir.exp"',
         'c.op.name == "tirx.exp" or c[0].op.name in {"tirx.log", "tirx.abs"} or s == "tir.exp"'),
        ('{"tir.py": 1}',) * 2,
        ("@T.macro\ndef m(A, /, *, k=1):\n    with T.block():\n        A[0] = k",
         "@T.macro\ndef m(A, /, *, k=1):\n    with T.sblock():\n        A[0] = k"),
    ],
)  # fmt: skip
def test_the_python_of_a_project_is_ported(old, new):
    assert_ported(f"import tvm\n{OLD_IMPORTS}{old}\n", f"import tvm\n{NEW_IMPORTS}{new}\n")


@pytest.mark.parametrize(
    "member",
    ["struct_info: int", "def struct_info(self): pass", "def f(self): self.struct_info = 1"],
)
def test_an_attribute_that_may_be_the_files_own_is_left(member):
    text = f"import tvm\nclass Row:\n    {member}\nprint(row.struct_info)\n"
    done = upgraded(text)
    assert done.text == text
    assert [(each.severity, each.line) for each in done.findings] == [("warning", 4)]


def test_a_slice_that_is_bound_becomes_a_load():
    kernel = f"@T.prim_func\n{KERNEL}    v = A[k : k + n]\n    A[0:n] = v * v"
    done = upgraded(f"{OLD_IMPORTS}def make(n):\n{block(kernel)}")
    assert "v: T.let = A[T.Ramp(k, 1, n)]" in done.text and not done.findings


def factory(code, parameters="n, dtype"):
    return f"{OLD_IMPORTS}def make({parameters}):\n{block(code)}"


SIGNATURE = "@R.function\ndef f(x: R.Tensor((n, 4), dtype)):"


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("\n    return x", "\n    nonlocal n, dtype\n    return x"),
        (" return x", " nonlocal n, dtype; return x"),
        ("\n    return R.astype(x, dtype)", "\n    nonlocal n\n    return R.astype(x, dtype)"),
        ("\n    nonlocal n, dtype\n    return x", "\n    nonlocal n, dtype\n    return x"),
        (" n = T.int64(); return x", " nonlocal dtype; n = T.int64(); return x"),
    ],
)  # fmt: skip
def test_a_name_that_only_a_relax_signature_uses_is_captured(old, new):
    done = upgraded(factory(SIGNATURE + old))
    assert done.text == factory(SIGNATURE + new).replace(OLD_IMPORTS, NEW_IMPORTS)
    compile(done.text, "upgraded.py", "exec")


@pytest.mark.parametrize(
    "text",
    [
        f"{OLD_IMPORTS}n, dtype = 1, 'int8'\ndef make():\n{block(SIGNATURE + ' return x')}",
        factory(f"global n, dtype\nn, dtype = 1, 'int8'\n{SIGNATURE} return x", ""),
        factory(f"class Case:\n    n, dtype = 1, 'int8'\n{block(SIGNATURE + ' return x')}", ""),
    ],
)
def test_only_a_functions_variable_is_captured(text):
    assert "nonlocal" not in upgraded(text).text


def test_a_captured_constant_is_still_proved():
    done = upgraded(factory(f"n, dtype = 2, 'int8'\n{SIGNATURE}\n    return x", ""))
    assert "nonlocal n, dtype" in done.text and done.proved == ["make.f"]


def test_a_buffer_that_a_helper_names_before_it_returns_it_is_no_binding():
    helper = "def local():\n    made = T.alloc_buffer(1, dtype)\n    return made\n"
    done = upgraded(factory(f"{helper}@T.prim_func\n{KERNEL}    acc = local()\n    fill(acc)"))
    assert "    acc = local()" in done.text


def test_an_address_that_has_its_stated_type_is_not_converted():
    line = 'p: T.handle("float32") = T.address_of(A[1])'
    done = upgraded(f"{OLD_IMPORTS}@T.prim_func\n{KERNEL}    {line}\n    T.evaluate(p)\n")
    assert done.proved == ["f"] and "reinterpret" not in done.text


@pytest.mark.parametrize("to", ["0.25", "0.26"])
def test_a_slice_that_is_bound_becomes_a_ramp_for_every_release(to):
    body = "    v: T.float32x4 = A[0:4]\n    A[0:4] = A[4:8]\n"
    done = upgraded(f"{OLD_IMPORTS}@T.prim_func\n{KERNEL}{body}", to)
    assert done.text.endswith("] = A[T.Ramp(0, 1, 4)]\n    A[0:4] = A[4:8]\n")
    assert done.proved == ["f"]
