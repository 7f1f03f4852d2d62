"""Changes to a text that mostly keep it readable, so that they get past the grammar."""

import base64
import json
import re
import struct
import textwrap

TOKEN = re.compile(r'"[^"\n]*"|[A-Za-z_][\w.]*|\d[\w.]*|\s+|.', re.S)
METADATA = re.compile(r'(?s)(?<=\(""").*?(?="""\))')
_ODD_WORDS = r"""
    0 1 -1 2 3 7 64 2**31 2**63 -2**63 10**30 0.5 -0.0 1e400 True False None ... () [] {}
    "" "n" "n*2" "bool" "int8" "uint64" "float16" "float32x4" "handle" "void" "\n" "\0"
    [[]] (1,) [0,0] [None] {1:2} {"a":()} range(3) float("nan") slice(1) R T I R.nn T.axis
    T.int32() T.int64(2) T.float32(1) T.handle R.Tensor R.Tensor() R.Tuple() R.Shape()
    R.shape([2]) R.const(1) R.prim_value(1) R.tuple() T.Buffer((2,)) T.serial(2)
"""
ODD_VALUES = [*_ODD_WORDS.split(), "lambda: 0", "lambda i, j: (j, i)"]
ODD_JSON = [0, 1, -1, 2**63, 0.5, "", "0", "int8", None, True, [], [0], {}, {"type": "None"}]
WRAPPERS = ["[{}]", "({},)", "-{}", "*{}", "{}[0]", "{}()", "{}.shape", "{0} + {0}", "not {}"]
# Python to put before or around definitions, and how they then use what it gives.
SURROUNDINGS = [
    ("def make(n, *, config):\n  ", "n"),
    ("def make(config):\n  ", "config.n"),
    ("class A:\n  def b(self):\n    n = GIVEN\n    if self:\n      ", "n"),
    ("try:\n  n = GIVEN\nfinally:\n  ", None),
    ("for n in GIVEN:\n  ", "n"),
    ("import other\n", "other.f(1)"),
    ("def f(k=1):\n a = []\n while k < 3:\n  k += 1\n  a.append(GIVEN)\n return a[0]\n", "f()"),
    ("if 1 < 2:\n  n = GIVEN\nelse:\n  n = {1}\n", "n"),
]  # fmt: skip


def kind_of(token):
    """Tokens of one kind can mostly stand in for each other."""
    if token[:2] in ("R.", "T.", "I."):
        return token[0]
    return "name" if token[0].isalpha() else "number" if token[0].isdigit() else token[0]


def operands(text):
    """The start and end of every argument, item and index."""
    found, starts = [], []
    for mark in re.finditer(r"[(\[{]|[)\]}]|, *|(?<=\w)=(?!=)", text):
        if mark[0] not in "([{" and starts:
            start = starts.pop()
            if mark[0] != "=" and start < mark.start():
                found.append((start, mark.start()))
        if mark[0] not in ")]}" and (starts or mark[0] in "([{" or found):
            starts.append(mark.end())
    return [(start, end) for start, end in found if "\n" not in text[start:end]] or [(0, 0)]


def swap_token(random, text, other, names):
    tokens = TOKEN.findall(text)
    at = random.choice([at for at, token in enumerate(tokens) if token.strip(" \n(),")] or [0])
    kind = kind_of(tokens[at])
    source = tokens if kind == "name" else TOKEN.findall(other)
    alike = names.get(kind) or [token for token in source if kind_of(token) == kind]
    tokens[at] = random.choice(alike or TOKEN.findall("+ - * / // % < == and , : = ** @ if"))
    return "".join(tokens)


def swap_operand(random, text, other, names):
    start, end = random.choice(operands(text))
    source = random.choice([text, text, other])
    choices = [
        random.choice(ODD_VALUES),
        random.choice(ODD_VALUES),
        source[slice(*random.choice(operands(source)))],
        random.choice(WRAPPERS).format(text[start:end]),
        "",
    ]
    new = random.choice(choices)
    return text[:start] + new + text[end + (not new and text[end : end + 1] == ",") :]


def move_lines(random, text, other, names):
    """Drop a line, or bring in some lines at the indentation of their new place."""
    lines = text.split("\n")
    at = random.randrange(len(lines))
    source = random.choice([text, other]).split("\n")
    taken = source[random.randrange(len(source)) :][: random.choice([0, 1, 1, 1, 2, 4])]
    indent = re.match(" *", lines[at])[0]
    old_indent = re.match(" *", "".join(taken))[0]
    end = at + (not taken or random.random() < 0.3)
    lines[at:end] = [indent + line.removeprefix(old_indent) for line in taken]
    return "\n".join(lines)


def put_in_python(random, text, other, names):
    """Move the definitions into other Python, which may also give them one of their operands."""
    start, end = random.choice(operands(text))
    given = text[start:end] or "0"
    before, use = random.choice(SURROUNDINGS)
    head, mark, rest = f"{text[:start]}{use or given}{text[end:]}".partition("\n@")
    code = mark[1:] + rest if mark else head
    inside = before.rstrip(" ").endswith(":\n")
    margin = before.rpartition("\n")[2] if inside else ""
    code = textwrap.indent(code, margin)
    return f"{head if mark else ''}\n{before.replace('GIVEN', given).rstrip(' ')}{code}"


def change_metadata(random, text, other, names):
    block = METADATA.search(text)
    try:
        document = json.loads(block[0])
    except (TypeError, ValueError):
        return swap_operand(random, text, other, names)
    places, pending = [], [document]
    for part in pending:
        keys = part if type(part) is dict else range(len(part)) if type(part) is list else ()
        places += [(part, key) for key in keys]
        pending += [part[key] for key in keys]
    holder, key = random.choice(places or [([0], 0)])
    old, action = holder[key], random.random()
    if type(old) is str and re.fullmatch(r"(?:[\w+/]{4}){12,}.{0,4}", old, re.A):
        header = bytearray(base64.b64decode(old[:48], b"+_"))
        struct.pack_into("B", header, random.randrange(16, 36), random.choice([0, 1, 2, 4, 8, 255]))
        holder[key] = base64.b64encode(header).decode() + old[48:]
    elif action < 0.1:
        del holder[key]
    elif action < 0.4:
        holder[key] = random.choice(ODD_JSON)
    else:
        alike = [part for part in pending if type(part) is type(old)]
        holder[key] = json.loads(json.dumps(random.choice(alike or [0])))
    return text[: block.start()] + json.dumps(document) + text[block.end() :]


def mutated(random, text, other, names):
    """`text` with a few changes. `other` is a text to borrow from; `names` has the members of
    each namespace."""
    changes = [swap_token, swap_operand, swap_operand, move_lines] * 2 + [put_in_python]
    changes += [change_metadata] * 10 * ('"""{' in text)
    for _ in range(random.choice([1, 1, 1, 2, 3])):
        text = random.choice(changes)(random, text or other, other, names)
    return text
