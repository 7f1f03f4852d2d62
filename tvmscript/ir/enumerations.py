"""TVM's names for some small integers. The IR itself holds the integers."""

from enum import IntEnum, IntFlag

from tvmscript.ir.dtype import CODES, SMALL_FLOATS

DataTypeCode = IntEnum(  # type: ignore[misc]
    "DataTypeCode",
    {name.upper(): code for name, code in CODES.items() if name != "void"}
    | {"Float" + name[5:].replace("_", "").upper(): code for name, code in SMALL_FLOATS.items()},
)


class BufferAccessKind(IntFlag):
    """The mask that `Buffer.access_ptr` takes."""

    READ = 1
    WRITE = 2


class CallingConv(IntEnum):
    """The values of a function's attribute "calling_conv"."""

    DEFAULT = 0
    C_PACKED_FUNC = 1
    DEVICE_KERNEL_LAUNCH = 2


class ProofStrength(IntEnum):
    """What `Analyzer.can_prove` takes."""

    DEFAULT = 0
    SYMBOLIC_BOUND = 1
