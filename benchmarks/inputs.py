"""Generated modules that stress one thing each, as text that tvmscript and TVM 0.27 both read.

Ten times the `size` gives ten times the text.
"""

import random

HEADER = "".join(
    f"# from tvm.script import {name} as {name[0].upper()}\n" for name in ("ir", "relax", "tirx")
)
MATRIX = 'R.Tensor((8, 8), dtype="float32")'


def _tensor(*dims):
    return f'R.Tensor(({", ".join(map(str, dims))}), dtype="float32")'


def _module(*functions):
    lines = [f"    {line}\n" for function in functions for line in function]
    return f"{HEADER}\n@I.ir_module\nclass Module:\n{''.join(lines)}"


def _function(name, params, bindings, prologue=()):
    """A function whose result is the last of its `bindings`."""
    result = bindings[-1].split()[0].rstrip(":")
    return [
        "@R.function",
        f"def {name}({', '.join(params)}):",
        *(f"    {line}" for line in prologue),
        "    with R.dataflow():",
        *(f"        {line}" for line in [*bindings, f"R.output({result})"]),
        f"    return {result}",
    ]


def chain(size):
    """One long function, annotated as a printer would."""
    calls = ["R.add(v{}, v0)", "R.nn.relu(v{})", "R.multiply(v{}, v0)", "R.matmul(v{}, v0)"]
    bindings = [f"v{at + 1}: {MATRIX} = {calls[at % 4].format(at)}" for at in range(size)]
    return _module(_function("main", [f"v0: {MATRIX}"], bindings))


def by_hand(size):
    """Nested calls, operators and constants, without annotations."""
    bindings = [
        f"v{at + 1} = R.nn.softmax(v{at} * R.const({at}.5) + R.permute_dims(v0), axis=-1)"
        for at in range(size // 2)
    ]
    return _module(_function("main", [f"v0: {MATRIX}"], bindings))


def wide_tuple(size):
    """A tuple with a field for each binding, which is then taken apart."""
    fields = range(size // 2)
    bindings = [
        f"parts = R.split(x, {len(fields)})",
        *(f"a{at} = parts[{at}]" for at in fields),
        *(f"b{at} = R.exp(a{at})" for at in fields),
        f"y = R.concat(({', '.join(f'b{at}' for at in fields)}))",
    ]
    return _module(_function("main", [f"x: {_tensor(len(fields), 8)}"], bindings))


def parameters(size):
    bindings = [f"v{at + 1} = R.add(v{at}, w{at})" for at in range(size)]
    params = [f"v0: {MATRIX}", *(f"w{at}: {MATRIX}" for at in range(size))]
    return _module(_function("main", params, bindings))


def functions(size):
    """Small functions, all called by `main`."""
    count = size // 5
    small = [_function(f"f{at}", [f"x: {MATRIX}"], ["y = R.add(x, x)"]) for at in range(count)]
    calls = [f"v{at + 1} = cls.f{at}(v{at})" for at in range(count)]
    return _module(*small, _function("main", [f"v0: {MATRIX}"], calls, ["cls = Module"]))


def symbolic(size):
    """Each annotation has a dimension of its own."""
    bindings = [
        f"v{at + 1}: {_tensor(f'n * {at + 2}', 'm')} = R.concat((v{at}, v0), axis=0)"
        for at in range(size)
    ]
    params = ["v0: " + _tensor('"n"', '"m"')]
    return _module(_function("main", params, bindings, ["n = T.int64()", "m = T.int64()"]))


def few_repeats(size):
    """No two annotations or attributes alike."""
    draw, rows, columns, bindings = random.Random(0), 8, 8, []
    for at in range(size):
        below, right = draw.randrange(1, 30), draw.randrange(30)
        rows, columns = rows + below, columns + right
        call = f"R.nn.pad(v{at}, pad_width=[0, {below}, 0, {right}], pad_value={at}.0)"
        bindings.append(f"v{at + 1}: {_tensor(rows, columns)} = {call}")
    return _module(_function("main", [f"v0: {MATRIX}"], bindings))


def deep_tir(size):
    """One kernel of nests that are twelve loops deep, with a condition and a block in each."""
    lines = ["@T.prim_func(s_tir=True)", "def main(A: T.Buffer((4096,)), B: T.Buffer((4096,))):"]
    for at in range(size // 16):
        nest = [f"for i{depth} in range(2):" for depth in range(12)]
        nest += [f"if i0 + i11 < {at + 1}:", f'with T.sblock("b{at}"):']
        index = " + ".join(f"i{depth} * {1 << depth}" for depth in range(12))
        lines += [" " * 4 * (depth + 1) + line for depth, line in enumerate(nest)]
        body = [f"v = T.axis.spatial(4096, {index})", f"B[v] = B[v] + A[v] * T.float32({at})"]
        lines += [" " * 4 * (len(nest) + 1) + line for line in body]
    return _module(lines)


GENERATORS = {
    each.__name__.replace("_", " "): each
    for each in (chain, by_hand, wide_tuple, parameters, functions, symbolic, few_repeats, deep_tir)
}
