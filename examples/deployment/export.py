"""Write a small network, weights included, to the library that is named: export.py model.so"""

import sys

import numpy as np

import tvmscript
from tvmscript import relax
from tvmscript.script import ir as I
from tvmscript.script import relax as R


@I.ir_module
class Model:
    @R.function
    def main(x: R.Tensor(("batch", 4), "float32"), weight: R.Tensor((4, 3), "float32")):
        return R.nn.relu(R.matmul(x, weight))


WEIGHT = np.arange(-6, 6, dtype="float32").reshape(4, 3)

if __name__ == "__main__":
    model = relax.transform.BindParams("main", {"weight": WEIGHT})(Model)
    tvmscript.compile(model, "c").export_library(sys.argv[1])
