"""A tensor as the metadata stores it: a header and the elements, in base64."""

from __future__ import annotations

import binascii
import struct

from tvmscript.ir.data import TensorData
from tvmscript.ir.dtype import BOOL, DataType, from_dlpack_code
from tvmscript.ir.errors import IRError
from tvmscript.ir.types import MAX_RANK

_MAGIC = 0xDD5E40F096B4A13F
_CPU = 1
# Magic, reserved, device type and id, rank, then the dtype's code, bits and lanes.
_HEADER = struct.Struct("<QQiiiBBH")
# By code and bits: the last release that meant this dtype by them.
_EARLIER_CODES = {
    (1, 1): (22, BOOL),
    (6, 8): (20, DataType("float8_e4m3fn")),
    (7, 8): (20, DataType("float8_e5m2")),
    (8, 4): (20, DataType("float4_e2m1fn")),
}


def encode_tensor(data: TensorData) -> list[str]:
    """The base64, in pieces, so that the elements are not copied to follow the header."""
    rank, dtype = len(data.shape), data.dtype
    raw = memoryview(_packed(bytes(data.raw)) if dtype.bits == 4 else data.raw)
    header = _HEADER.pack(_MAGIC, 0, _CPU, 0, rank, dtype.code, dtype.bits, dtype.lanes)
    header += struct.pack(f"<{rank + 1}q", *data.shape, len(raw))
    borrowed = -len(header) % 3
    parts = (header + raw[:borrowed], raw[borrowed:])
    return [binascii.b2a_base64(part, newline=False).decode("ascii") for part in parts]


def decode_tensor(text: str, release: int) -> TensorData:
    try:
        blob = binascii.a2b_base64(text, strict_mode=True)
        magic, _, _, _, rank, code, bits, lanes = _HEADER.unpack_from(blob)
        if magic != _MAGIC or not 0 <= rank <= MAX_RANK or not lanes:
            raise ValueError("it does not begin as a tensor does")
        *shape, byte_count = struct.unpack_from(f"<{rank + 1}q", blob, _HEADER.size)
    except (ValueError, struct.error) as error:
        raise IRError("bad-metadata", f"a tensor cannot be decoded: {error}") from None
    raw = memoryview(blob)[_HEADER.size + 8 * (rank + 1) :]
    if len(raw) != byte_count:
        raise IRError("bad-metadata", f"a tensor has {len(raw)} bytes, but says {byte_count}")
    last, earlier = _EARLIER_CODES.get((code, bits), (0, BOOL))
    dtype = earlier.with_lanes(lanes) if release <= last else from_dlpack_code(code, bits, lanes)
    return TensorData(tuple(shape), dtype, _unpacked(bytes(raw)) if bits == 4 else raw)


# TVM counts a byte for each element of four bits, but holds two in a byte, the earlier in the
# upper half. Those are the digits of hexadecimal.


def _packed(elements: bytes) -> bytes:
    return bytes.fromhex(elements.hex()[1::2].ljust(2 * len(elements), "0"))


def _unpacked(pairs: bytes) -> bytes:
    digits = pairs.hex()[: len(pairs)].encode()
    return digits.translate(bytes.maketrans(b"0123456789abcdef", bytes(range(16))))
