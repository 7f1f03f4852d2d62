"""Rescuing a dump in an old release's spelling: convert it, prove that nothing changed, run it.

python examples/rescue.py new_dump.py

The commands do the same:

tvmscript convert examples/old_dump.txt --to 0.27 -o new_dump.py
tvmscript diff examples/old_dump.txt new_dump.py
tvmscript run new_dump.py --random-inputs --size n=2
"""

import sys
from pathlib import Path

import numpy as np

import tvmscript
from tvmscript.tools import diff

OLD = Path(__file__).with_name("old_dump.txt")


def rescue(old, new):
    """Write the dump `old` as TVM 0.27 would to the file `new`, and return that compiled."""
    for warning in tvmscript.convert(old, new, to="0.27").warnings:
        print(warning, file=sys.stderr)
    module = tvmscript.load(new)
    print(len(diff(tvmscript.load(old), module)), "structural changes")
    return tvmscript.compile(module)


if __name__ == "__main__":
    (destination,) = sys.argv[1:]
    x, w = np.arange(6, dtype="float32").reshape(2, 3), np.ones((3, 2), "float32")
    print(rescue(OLD, destination)["main"](x, w).numpy())
