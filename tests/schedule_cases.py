"""Small functions to schedule, and random steps to take on them.

A step is a line of Python, so that another implementation can take it too. In it `sch` is the
schedule, `block(n)` the function's nth block and `loop(n, k)` the kth loop around that.
"""

import numpy as np

import tvmscript
from tvmscript import te, tir
from tvmscript.ir.tir import sequence
from tvmscript.ir.traversal import rewrite, substitute, walk
from tvmscript.script import from_source

SYMBOL = 7  # What each symbolic size is when a function runs.


def chain(size):
    a = te.placeholder((size(), size()), name="A")
    b = te.compute(a.shape, lambda i, j: a[i, j] * 2.0, name="B")
    c = te.compute(a.shape, lambda i, j: b[i, j] + a[i, j], name="C")
    return [a, te.compute(a.shape[::-1], lambda i, j: c[j, i] - 1.0, name="D")]


def diamond(size):
    a = te.placeholder((size(), size(), 2), name="A")
    b = te.compute(a.shape, lambda i, j, k: a[i, j, k] + 1.0, name="B")
    c = te.compute(a.shape, lambda i, j, k: b[i, j, k] * 3.0, name="C")
    return [a, te.compute(a.shape, lambda i, j, k: b[i, j, k] - c[i, j, k], name="D")]


def dense(size):
    a = te.placeholder((size(), size()), name="A")
    b, k = te.placeholder((a.shape[1], size()), name="B"), te.reduce_axis((0, a.shape[1]), "k")
    shape = a.shape[0], b.shape[1]
    c = te.compute(shape, lambda i, j: te.sum(a[i, k] * b[k, j], axis=k), name="C")
    return [a, b, te.compute(shape, lambda i, j: te.max(c[i, j], 0.0), name="D")]


def batch_matmul(size):
    a = te.placeholder((2, size(), 4), name="A")
    b, k = te.placeholder((2, size(), 4), name="B"), te.reduce_axis((0, 4), "k")
    shape = 2, a.shape[1], b.shape[1]
    return [
        a,
        b,
        te.compute(shape, lambda n, i, j: te.sum(a[n, i, k] * b[n, j, k], axis=k), name="C"),
    ]


def _padded(a):
    rows, columns = a.shape

    def formula(i, j):
        inside = tir.all(i >= 1, i < rows + 1, j >= 1, j < columns + 1)
        return te.if_then_else(inside, a[i - 1, j - 1], 0.0)

    return te.compute((rows + 2, columns + 2), formula, name="P")


def convolution(size):
    a, w = te.placeholder((size(), 4), name="A"), te.placeholder((2, 3, 3), name="W")
    p, y, x = _padded(a), te.reduce_axis((0, 3), "y"), te.reduce_axis((0, 3), "x")
    shape = 2, *a.shape
    c = te.compute(
        shape, lambda f, i, j: te.sum(p[i + y, j + x] * w[f, y, x], axis=[y, x]), name="C"
    )
    return [a, w, te.compute(shape, lambda f, i, j: c[f, i, j] + 1.0, name="D")]


def pooling(size):
    a = te.placeholder((2 * size(fixed=True), 6), name="A")
    p, y, x = _padded(a), te.reduce_axis((0, 3), "y"), te.reduce_axis((0, 3), "x")
    shape = a.shape[0] // 2, 3
    return [
        a,
        te.compute(shape, lambda i, j: te.max(p[i * 2 + y, j * 2 + x], axis=[y, x]), name="M"),
    ]


def softmax(size):
    a = te.placeholder((size(), size()), name="A")
    k, r = (te.reduce_axis((0, a.shape[1]), name) for name in "kr")
    top = te.compute(a.shape[:1], lambda i: te.max(a[i, k], axis=k), name="M")
    e = te.compute(a.shape, lambda i, j: te.exp(a[i, j] - top[i]), name="E")
    total = te.compute(a.shape[:1], lambda i: te.sum(e[i, r], axis=r), name="S")
    return [a, te.compute(a.shape, lambda i, j: e[i, j] / total[i], name="N")]


def stencil(size):
    n = size()
    a = te.placeholder((n + 2, 4), name="A")
    b = te.compute(a.shape, lambda i, j: a[i, j] * 2.0, name="B")
    c = te.compute((n, 4), lambda i, j: b[i, j] + b[i + 2, j], name="C")
    return [
        te.placeholder((n,), name="U"),
        a,
        te.compute((n, 4), lambda i, j: c[i, 3 - j], name="D"),
    ]


def reshape(size):
    rows, columns = size(fixed=True), size(fixed=True)
    a = te.placeholder((1, rows, columns), name="A")
    b = te.compute(a.shape, lambda n, i, j: a[n, i, j] + 1.0, name="B")
    c = te.compute((rows * columns,), lambda i: b[0, i // columns, i % columns] * 2.0, name="C")
    return [a, te.compute((rows * columns // 2,), lambda i: c[i] - 1.0, name="D")]


def norm(size):
    a = te.placeholder((2, size(), size()), name="A")
    y, x = te.reduce_axis((0, a.shape[1]), "y"), te.reduce_axis((0, a.shape[2]), "x")
    s = te.compute((2,), lambda n: te.sum(a[n, y, x] * a[n, y, x], axis=[y, x]), name="S")
    return [a, te.compute((2,), lambda n: te.sqrt(s[n]), name="D")]


def opaque(size):
    n, m = size(fixed=True), size(fixed=True)
    return f"""
@T.prim_func(s_tir=True)
def main(A: T.Buffer(({n}, {m}), "float32"), C: T.Buffer(({n}, {m}), "float32")):
    B = T.sblock_alloc_buffer(({n}, {m}))
    for i, j in T.grid({n}, {m}):
        with T.sblock("outer"):
            T.reads(A[i, j])
            T.writes(B[i, j])
            with T.sblock("B"):
                vi, vj = T.axis.remap("SS", [i, j])
                B[vi, vj] = A[vi, vj] * 2.0
    for i in range({n}):
        with T.sblock("C"):
            vi = T.axis.spatial({n}, i)
            for j in range({m}):
                C[vi, j] = B[vi, j] + 1.0
"""


def recurrence(size):
    n, m = size(fixed=True), size(fixed=True)
    return f"""
@T.prim_func(s_tir=True)
def main(A: T.Buffer(({n + 1}, {m}), "float32"), C: T.Buffer(({n}, {m}), "float32")):
    B = T.sblock_alloc_buffer(({n}, {m}))
    for i, j in T.grid({n}, {m}):
        with T.sblock("B"):
            vi, vj = T.axis.remap("SS", [i, j])
            B[vi, vj] = A[vi + 1, vj] * 2.0
    for i, j in T.grid({n}, {m}):
        with T.sblock("A"):
            vi, vj = T.axis.remap("SS", [i, j])
            A[vi + 1, vj] = A[vi, vj] + 1.0
    for i, j in T.grid({n}, {m}):
        with T.sblock("C"):
            vi, vj = T.axis.remap("SS", [i, j])
            T.where(j < 2)
            C[vi, vj] = B[vi, vj] + A[vi, vj]
"""


WORKLOADS = [
    chain,
    diamond,
    dense,
    dense,
    batch_matmul,
    convolution,
    pooling,
    softmax,
    stencil,
    reshape,
    norm,
    opaque,
    recurrence,
]


def random_source(random):
    """The text of a function. One in five has a symbolic size, and one in five int64 indices."""
    symbols = [te.var("n", "int64")] if random.random() < 0.2 else []
    dtype = "int64" if symbols or random.random() < 0.2 else "int32"

    def size(fixed=False):
        return symbols.pop() if symbols and not fixed else random.choice([4, 4, 5, 6, 8, 8, 12])

    made = random.choice(WORKLOADS)(size)
    return made if isinstance(made, str) else te.create_prim_func(made, dtype).script()


def names(sch):
    """What a step's line may use."""

    def blocks(outer=None):
        inside = sch.get_child_blocks(outer or sch.get_sblock("root"))
        return [each for block in inside for each in (block, *blocks(block))]

    def loop(n, k):
        return sch.get_loops(blocks()[n])[k]

    return {"sch": sch, "blocks": blocks, "block": lambda n: blocks()[n], "loop": loop}


STEPS = {
    "split": 10, "fuse": 4, "reorder": 4, "compute_at": 7, "reverse_compute_at": 6,
    "cache_read": 3, "cache_write": 3, "compute_inline": 1.5, "reverse_compute_inline": 1.5,
    "decompose_reduction": 3, "rfactor": 2, "parallel": 1, "vectorize": 1, "unroll": 0.5,
    "bind": 1, "reindex": 1,
    "blockize": 1.5, "transform_layout": 1.5, "transform_block_layout": 1, "pad_einsum": 1,
    "add_unit_loop": 0.5, "set_scope": 0.5, "storage_align": 0.3, "annotate": 0.3,
    "reindex_cache_read": 0.5, "reindex_cache_write": 0.5,
}  # fmt: skip


def _index_map(random, rank):
    indices = [f"i{at}" for at in range(rank)]
    results, at, by = random.sample(indices, rank), random.randrange(rank), random.choice([2, 4])
    if random.random() < 0.5:
        results = [
            *results[:at],
            f"{results[at]} // {by}",
            *results[at + 1 :],
            f"{results[at]} % {by}",
        ]
    elif at and random.random() < 0.5:
        results[at - 1 : at + 1] = [f"{results[at - 1]} * {2 * by} + {results[at]}"]
    return f"lambda {', '.join(indices)}: [{', '.join(results)}]"


def random_step(random, sch):
    """The name and the line of a step that is plausible for `sch`, or None."""
    func, scope = sch.mod["main"], names(sch.copy())
    found = [scope["sch"].get(each) for each in scope["blocks"]()]
    name = random.choices(list(STEPS), list(STEPS.values()))[0]
    reducing = [at for at, each in enumerate(found) if each.init is not None]
    n = random.choice(
        reducing if reducing and name in ("rfactor", "decompose_reduction") else range(len(found))
    )
    block, other = found[n], n
    if "compute_at" in name:
        is_reverse = name.startswith("reverse")
        own = {region.buffer for region in (block.reads if is_reverse else block.writes)}
        regions = [each.writes if is_reverse else each.reads for each in found]
        related = [
            at for at, each in enumerate(regions) if at != n and own & {r.buffer for r in each}
        ]
        other = random.choice(related or [n])
    depth = len(scope["sch"].get_loops(scope["block"](other)))
    if not (depth and block.reads and block.writes and block.iter_vars):
        return None
    k = random.randrange(depth)
    b, loop, choose = f"block({n})", f"loop({other}, {k})", random.choice
    read, scope_name = random.randrange(len(block.reads)), choose(["local", "shared", "global"])
    role, index = choose([("read", read), ("write", 0)])
    buffer = (block.reads if role == "read" else block.writes)[index].buffer
    factors = [choose([1, 2, 2, 3, 4, 4, 8]) for _ in range(choose([1, 1, 1, 2]))]
    factors.insert(choose([0, 0, 0, 1]), None)
    around = [f"loop({n}, {at})" for at in range(depth)]
    if name == "transform_layout" and (buffer in set(func.params) or not buffer.shape):
        return None  # The caller's arrays would have to change too.
    axes = len(block.iter_vars)
    arguments = {
        "split": lambda: f"{loop}, {factors}",
        "fuse": lambda: ", ".join(around[min(k, max(depth - 2, 0)) :][: choose([2, 2, 3])]),
        "reorder": lambda: ", ".join(random.sample(around, min(depth, choose([2, 3, 4])))),
        "compute_at": lambda: f"{b}, {loop}, {choose([False, False, True])}",
        "cache_read": lambda: f"{b}, {read}, {scope_name!r}",
        "cache_write": lambda: f"{b}, 0, {scope_name!r}",
        "set_scope": lambda: f"{b}, 0, {scope_name!r}",
        "compute_inline": lambda: b,
        "decompose_reduction": lambda: f"{b}, {loop}",
        "rfactor": lambda: f"{around[choose([k, -1])]}, {choose([0, 1, -1])}",
        "bind": lambda: f"{loop}, {choose(['blockIdx.x', 'threadIdx.x', 'threadIdx.y'])!r}",
        "reindex": lambda: f"{b}, {(role, index)}",
        "transform_layout": lambda: (
            f"{b}, {(role, index)}, {_index_map(random, len(buffer.shape))}, {choose([None, 0.0])}"
        ),
        "transform_block_layout": lambda: f"{b}, {_index_map(random, axes)}",
        "reindex_cache_read": lambda: f"{b}, {read}, 'shared', {_index_map(random, axes)}",
        "reindex_cache_write": lambda: f"{b}, 0, 'shared', {_index_map(random, axes)}",
        "pad_einsum": lambda: f"{b}, {[choose([1, 4, 8]) for _ in range(axes)]}",
        "add_unit_loop": lambda: choose([b, loop]),
        "storage_align": lambda: f"{b}, 0, {choose([0, -1])}, 8, {choose([1, 9])}",
        "annotate": lambda: f"{choose([b, loop])}, 'note', {choose([1, 2, 'text', [1, 2]])!r}",
    }.get(name.removeprefix("reverse_"), lambda: loop)
    return name, f"sch.{name}({arguments()})"


def _poisoned(part):
    """A block that first fills its own buffers with NaN, which shows if it is ever used."""
    if not isinstance(part, tir.SBlock) or part.init is not None:
        return part
    fills = []
    for buffer in part.alloc_buffers:
        indices = [tir.Var("i", size.dtype) for size in buffer.shape]
        fills.append(tir.BufferStore(buffer, tir.FloatImm(buffer.dtype, np.nan), indices))
        for index, size in zip(indices, buffer.shape):
            fills[-1] = tir.For(index, 0, size, tir.ForKind.SERIAL, fills[-1])
    return part.replace(body=sequence([*fills, part.body]))


def results(func, target="numpy"):
    """The arguments of `func` after it has run on small whole numbers."""
    func = from_source(func) if isinstance(func, str) else func
    random, arrays = np.random.default_rng(0), []
    for param in func.params:
        sizes = {part: SYMBOL for part in walk(param.shape) if isinstance(part, tir.Var)}
        shape = [int(size) for size in substitute(param.shape, sizes, fold_constants=True)]
        arrays.append(random.integers(-4, 5, shape).astype("float32"))
    tvmscript.compile(rewrite(func, _poisoned), target)(*arrays)
    return np.concatenate([each.ravel() for each in arrays])
