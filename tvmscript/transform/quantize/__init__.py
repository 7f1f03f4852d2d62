"""Post-training quantization: products and convolutions by constant weights, in narrower numbers.

`layers` finds them and `calibration` watches their inputs. `storage` makes the narrow constants, by
`smoothing` and `rounding`, and `rewriting` puts the `formulas` that use them in the layers' places.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from tvmscript.ir.errors import IRError
from tvmscript.ir.module import IRModule
from tvmscript.transform.passes import Pass, named_pass

PRECISIONS = ("bfloat16", "int8", "int4")


def Quantize(precision: str, calibration: Iterable[Sequence[object]] | None = None) -> Pass:
    """Store constant weights in `precision`, and multiply by them in it. This changes the results.

    `calibration` has lists of typical arguments for `main`, from which "int8" and "int4" learn
    the sizes of the activations. They also work without it, and "bfloat16" ignores it.
    """
    if precision not in PRECISIONS:
        message = f"a precision is bfloat16, int8 or int4, not {precision!r}"
        raise IRError("bad-precision", message)
    samples = [] if calibration is None or precision == "bfloat16" else list(calibration)
    if not all(isinstance(arguments, list | tuple) for arguments in samples):
        message = "calibration must be a list of lists of arguments"
        raise IRError("bad-calibration", message, "for one call of main(x), pass [[x]]")

    def transform(mod: IRModule) -> IRModule:
        from tvmscript.transform.quantize.rewriting import Quantizer  # It loads NumPy.

        return Quantizer(mod, precision, samples).run()

    return named_pass("Quantize", transform)
