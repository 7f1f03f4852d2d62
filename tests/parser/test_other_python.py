"""Helpers, constants and branches around definitions are interpreted, or else called unknown."""

import pytest

from tvmscript import ScriptError
from tvmscript.parser import limits
from tvmscript.script import from_source


def using(expression, name="main"):
    return f"@R.function\ndef {name}():\n    R.func_attr({{'v': {expression}}})\n    return ()\n"


def value(prelude, expression):
    return from_source(f"{prelude}\n{using(expression)}").attrs["v"]


def refusal(prelude, expression):
    with pytest.raises(ScriptError) as caught:
        value(prelude, expression)
    return caught.value.diagnostics[0].code


INTERPRETED = [
    ("A = [1, 2]", "max(*A if A else [3, 4])"),
    ("def f(a, b=2, *, c):\n  return a * b + c", "f(3, c=1)"),
    ("def f(a, /, *rest, **named):\n  return a + len(rest) + named['k']", "f(1, 2, 3, k=4)"),
    ("def f(n):\n  if n < 2:\n    return 1\n  return n * f(n - 1)", "f(5)"),
    ("def f(n):\n  if n < 0:\n    raise ValueError(n)\n  return n", "f(2)"),
    ("def f(n):\n  p = 1\n  while p < n:\n    p *= 2\n  return p", "f(100)"),
    (
        "def f():\n  a = []\n  for k in range(9):\n    if k == 1:\n      continue\n"
        "    if k > 3:\n      break\n    a.append(k)\n  b = a\n  b += [7]\n  b[0] = 5\n  return a",
        "tuple(f())",
    ),
    ("def f(k):\n  def g(n):\n    return n + k\n  return g", "f(1)(2)"),
    ("def f():\n  return LATER\nLATER = 3", "f()"),
    ("BIG = 0\nif BIG:\n  N = 8\nelif BIG == 0:\n  N = 4\nelse:\n  N = 2", "N"),
    ("N = 1\nif N > 5:\n  N = 2", "N"),
    ("N = 1\nif __name__ == 'never':\n  N = 2", "N"),
    ("D = {'float16': 2}\nS = 'float16'", "D.get(S) + S.startswith('f') + len(sorted(D.items()))"),
    ("async def f():\n  N = 2\nN = 1\ndef g[T](a):\n  N = 3", "N"),
    ("S = [1]\ndef f():\n  S = []\n  S.append(2)", "S[0]"),
]


@pytest.mark.parametrize(("prelude", "expression"), INTERPRETED)
def test_the_value_is_pythons(prelude, expression):
    names = {"__name__": "module"}
    exec(prelude.replace("[T]", ""), names)
    assert value(prelude, expression) == eval(expression, names)


@pytest.mark.parametrize(
    "prelude",
    [
        "V = [1]\nV.append(2)",
        "V = {'a': 1}\nV['a'] = 2",
        "V = [1]\ndef fill():\n  V.append(2)\nfill()",
        "V = 1\ndef change():\n  global V\n  V = 2\nchange()",
        "V = 1\nfor V in range(3):\n  pass",
        "V = 1\nfor k in range(3):\n  V += 1",
        "V = 1\ntry:\n  V = 2\nexcept Exception:\n  pass",
        "V = 1\nwith open('f') as V:\n  pass",
        "import os\nif os.sep:\n  V = 1\nelse:\n  V = 2",
        "V = {1, 2}",
        "from . import V",
        "from others import *",
        "def f():\n  return N\nN = 1\nN = 2\nV = f()",
        "def f(a):\n  a.append(1)\n  return a\nV = f([])",
        "def f():\n  yield 1\nV = f()",
        "import functools\n@functools.cache\ndef f():\n  return 1\nV = f()",
        "V = isinstance(1, int)",
    ],
)
def test_what_only_running_would_tell_is_never_guessed(prelude):
    assert refusal(prelude, "V") == "needs-python"


@pytest.mark.parametrize("body", ["while True:\n    pass", "return f()"])
def test_a_helper_that_never_ends_is_refused(body, monkeypatch):
    monkeypatch.setattr(limits, "MAX_STEPS", 10_000)
    assert refusal(f"def f():\n  {body}", "f()") == "limit"


def test_a_helper_builds_ir():
    kernel = "@T.prim_func\ndef f(A: T.Buffer((4,))):\n    A[0] = {}\n"
    helper = "def twice(a):\n    b = a + a\n    return T.exp(b)\n"
    made = from_source(helper + kernel.format("twice(A[1])"))
    assert made.script() == from_source(kernel.format("T.exp(A[1] + A[1])")).script()


FACTORY = """
def make(n):
    @T.prim_func
    def clear(A: T.Buffer((n,), "int32")):
        A[0] = 0

    return clear
"""


def test_a_module_takes_a_kernel_from_a_factory():
    module = from_source(f"{FACTORY}\n@I.ir_module\nclass Net:\n    kernel = make(2 * 4)\n")
    assert module["kernel"].params[0].ty.shape[0].value == 8


def test_a_nested_definition_is_read_by_its_name():
    text = FACTORY.replace("(n,)", "(4,)")
    assert from_source(text, name="make.clear").attrs["global_symbol"] == "clear"
    with pytest.raises(ScriptError, match=r"name one: make\.clear"):
        from_source(text)


@pytest.mark.parametrize(
    "other",
    [
        '@tvm.register_global_func("demo.noop")\ndef noop(a):\n    raise a',
        "@tvm.testing.requires_cuda\n@pytest.mark.slow\ndef test():\n    x = {1}",
        "@T.meta_class\nclass Pipe:\n    def f(self, *, a):\n        del a",
        "import tensorflow as tf\n@tf.function\ndef f(x):\n    raise x",
        "try:\n    from tvm.script import relax as R\nexcept ImportError:\n    R = None",
    ],
)
def test_other_python_is_left_alone(other):
    assert value(f"import tvm\n{other}", "1") == 1
