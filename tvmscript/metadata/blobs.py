"""A tensor as the metadata stores it: a header and the elements, in base64."""

from __future__ import annotations

import binascii
import struct

from tvmscript.ir.data import TensorData
from tvmscript.ir.dtype import from_dlpack_code
from tvmscript.ir.errors import IRError
from tvmscript.ir.types import MAX_RANK

_MAGIC = 0xDD5E40F096B4A13F
_CPU = 1
# Magic, reserved, device type and id, rank, then the dtype's code, bits and lanes.
_HEADER = struct.Struct("<QQiiiBBH")


def encode_tensor(data: TensorData) -> str:
    rank, dtype = len(data.shape), data.dtype
    header = _HEADER.pack(_MAGIC, 0, _CPU, 0, rank, dtype.code, dtype.bits, dtype.lanes)
    sizes = struct.pack(f"<{rank + 1}q", *data.shape, len(data.raw))
    return binascii.b2a_base64(b"".join((header, sizes, data.raw)), newline=False).decode("ascii")


def decode_tensor(text: str) -> TensorData:
    try:
        blob = binascii.a2b_base64(text, strict_mode=True)
        magic, _, _, _, rank, code, bits, lanes = _HEADER.unpack_from(blob)
        if magic != _MAGIC or not 0 <= rank <= MAX_RANK:
            raise ValueError("it does not begin as a tensor does")
        *shape, byte_count = struct.unpack_from(f"<{rank + 1}q", blob, _HEADER.size)
    except (ValueError, struct.error) as error:
        raise IRError("bad-metadata", f"a tensor in the metadata is damaged: {error}") from None
    raw = memoryview(blob)[_HEADER.size + 8 * (rank + 1) :]
    if len(raw) != byte_count:
        message = f"a tensor in the metadata has {len(raw)} bytes, but says {byte_count}"
        raise IRError("bad-metadata", message)
    return TensorData(tuple(shape), from_dlpack_code(code, bits, lanes), raw)
