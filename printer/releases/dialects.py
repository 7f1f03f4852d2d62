"""What each release that we write spells differently, and what it lacks."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from tvmscript.ir import prim
from tvmscript.ir.errors import IRError
from tvmscript.metadata.releases import LATEST, WRITTEN, release_named


class Dialect(NamedTuple):
    """The defaults are those of the latest release."""

    release: int = LATEST
    # The user has named the release, so what only tvmscript would read is refused. Otherwise it is
    # written, under a comment that says so.
    is_strict: bool = True
    keeps_ir: bool = False  # Equal IR matters more than TVM's reading it, as in a saved dump.
    any_type: str = "R.Any"
    string_type: str = "I.StringType()"
    keywords: Mapping[str, str] = {}  # Other names for the keywords of Relax's calls.
    unset_dtype: str | None = None
    functions: Mapping[type, str] = {}  # Scalar operators that are written as functions.
    # Without `TypeVar`, a size is a string in the signature, and is declared in the body.
    has_type_variables: bool = True
    # A buffer parameter with sizes of these dtypes is a handle that the body matches.
    matched_sizes: tuple[str, ...] = ()
    keeps_handles: bool = False  # A buffer that was read as a handle is written as one.
    # A scalar of Relax is no dimension: it is `R.prim_value(...)`, of the type `R.Prim`.
    keeps_scalars_apart: bool = False
    # Size variables, `R.Prim(value=...)`, `tir_vars`, buffer types, axis separators and handles
    # as strides.
    has_dropped_fields: bool = False
    masks_by_predicate: bool = False
    states_call_type_first: bool = False
    # Without them an address has the dtype "handle", and converts implicitly to any pointer.
    has_pointer_values: bool = True
    zero_attributes: Mapping[str, str] = {}  # What `T.attr` has for 0 under these keys.
    captures_sizes: bool = True  # A local function may use sizes that its signature lacks.
    # Operators of `limits.MISTYPED_BY_TVM` whose types this release infers correctly.
    fixed_operators: tuple[str, ...] = ("image.grid_sample",)
    missing_operators: tuple[str, ...] = ()
    with_integer_flags: tuple[str, ...] = ()  # Operators whose bool operands are int64.
    missing_target_options: Mapping[str, tuple[str, ...]] = {}
    # By operator, attributes that the release lacks, each with the value that it implies.
    missing_attributes: Mapping[str, Mapping[str, object]] = {}
    # By operator, attributes that the release always writes, each with its default.
    extra_attributes: Mapping[str, Mapping[str, object]] = {}

    @property
    def has_string_type(self) -> bool:
        return self.string_type != self.any_type

    def refusal(self, construct: str, instead: str) -> IRError:
        message = f"TVM 0.{self.release} cannot express {construct}"
        return IRError("not-in-release", message, instead)


class Untranslated(Exception):
    """Raised while printing when the IR must first go through `translation.translated`."""


_0_27 = Dialect()
_0_26 = _0_27._replace(
    release=26,
    string_type="R.Any",
    functions={
        prim.BitwiseAnd: "T.bitwise_and",
        prim.BitwiseOr: "T.bitwise_or",
        prim.BitwiseXor: "T.bitwise_xor",
        prim.BitwiseNot: "T.bitwise_not",
        prim.LShift: "T.shift_left",
        prim.RShift: "T.shift_right",
    },
    has_type_variables=False,
    matched_sizes=("int64",),  # It prints them as strings, which it reads as int32.
    masks_by_predicate=True,
    missing_target_options={"webgpu": ("max_shared_memory_per_block",)},
    missing_operators=("tirx.call_ffi_kernel", "tirx.tensormap_encode_tiled"),
    missing_attributes={"relax.vision.multibox_transform_loc": {"apply_softmax": True}},
)
_0_25 = _0_26._replace(
    release=25,
    any_type="R.Object",
    string_type="R.Object",
    keywords={"out_ty": "out_sinfo", "ty_args": "sinfo_args"},
    unset_dtype="void",
    matched_sizes=tuple(f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)),
    keeps_handles=True,
    keeps_scalars_apart=True,
    has_dropped_fields=True,
    states_call_type_first=True,
    has_pointer_values=False,
    captures_sizes=False,
    fixed_operators=(),
    zero_attributes={"reduce_scope": 'T.reinterpret("handle", T.uint64(0))'},
    with_integer_flags=("relax.unique",),
    missing_operators=(*_0_26.missing_operators, "relax.reverse_sequence"),
    missing_attributes={
        **_0_26.missing_attributes,
        "relax.image.affine_grid": {"align_corners": True},
    },
    extra_attributes={
        "relax.layout_transform": {"axis_separators": (), "input_axis_separators": ()}
    },
)
_DIALECTS = {dialect.release: dialect for dialect in (_0_25, _0_26, _0_27)}
# For showing IR to people: the latest spellings, with nothing translated or refused.
AS_IT_IS = _0_27._replace(has_dropped_fields=True, is_strict=False, keeps_ir=True)
# For text that nobody has asked a release to read.
UNNAMED_RELEASE = _0_27._replace(is_strict=False)


def dialect_named(name: str | Dialect) -> Dialect:
    return name if isinstance(name, Dialect) else _DIALECTS[release_named(name, WRITTEN)]
