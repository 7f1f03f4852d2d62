"""A name that a Relax function binds to a number also serves where only a number will do."""

import pytest

from tvmscript import ScriptError, relax
from tvmscript.ir import assert_structural_equal
from tvmscript.script import from_source

HEAD = '@R.function\ndef f(x: R.Tensor(("n", 6), "float16"), g: R.Tensor((6,), "float16")):\n '


def parsed(body):
    return from_source(HEAD + body.replace("; ", "\n "))


@pytest.mark.parametrize(
    ("named", "written_out"),
    [
        ("a = -1; y = R.sum(x, axis=a)", "y = R.sum(x, axis=-1)"),
        ("a = 1; y = R.permute_dims(x, [a, a - 1])", "y = R.permute_dims(x, [1, 0])"),
        ("e = 1e-3; y = R.nn.rms_norm(x, g, epsilon=e)", "y = R.nn.rms_norm(x, g, epsilon=1e-3)"),
        ("s = (-1, 2); y = R.reshape(x, s)", "y = R.reshape(x, (-1, 2))"),
        ("s = (n, 3, 2); y = R.reshape(x, s)", "y = R.reshape(x, (n, 3, 2))"),
        ("s = (3, 2); y = R.ones((s[1], *s), 'int8')", "y = R.ones((2, 3, 2), 'int8')"),
        ("h, w = 3, 6; d = w // h; y = R.reshape(x, (n * h, d))", "y = R.reshape(x, (n * 3, 2))"),
        ("h = 4; y = x * h**-0.5", "y = x * 0.5"),
        ("h = 4; y = x * (1 / h)", "y = x * 0.25"),
        ("c = 0.5; y = x * c", "y = x * 0.5"),
        ("c = 0.5; y = x + R.const(c, 'float16')", "y = x + 0.5"),
        ("k = 2; assert k > 1; y = x[:, :k]", "y = x[:, :2]"),
        ("k = 2; for i in range(k): x = -x; y = x", "x = -x; x = -x; y = x"),
        ("k = 1; y = R.TupleGetItem((g, x), k)", "y = R.TupleGetItem((g, x), 1)"),
        ("k = 1; y = R.tuple(*R.cuda(k))", "y = R.tuple(*R.cuda(1))"),
        ("keep = True; y = R.max(x, keepdims=keep)", "y = R.max(x, keepdims=True)"),
    ],
)
def test_a_name_stands_for_its_number(named, written_out):
    found = relax.analysis.remove_all_unused(parsed(f"{named}; return y"))
    assert_structural_equal(found, parsed(f"{written_out}; return y"))


def test_it_stays_a_variable_where_one_will_do():
    function = parsed("a = 2; b = 3; c = a + b; d = R.negative(c); return d")
    a, b, c, d = function.body.bindings()
    assert c.value.args == (a.var, b.var) and d.value.args == (c.var,)


def test_a_computed_tensor_is_no_number():
    with pytest.raises(ScriptError, match="axis must be an integer"):
        parsed("a = 1; b = R.negative(a); return R.sum(x, axis=b)")


def test_the_users_function_is_called_once_with_the_number():
    given = []

    def total(x, axis):
        given.append(axis)
        return relax.op.sum(x, axis=axis)

    from_source(f"{HEAD}a = -1\n return total(x, a)", {"total": total})
    assert given == [-1]
