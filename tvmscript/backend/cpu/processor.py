"""The instructions that compiled code needs, and how a library asks whether it may use them."""

from __future__ import annotations

from collections.abc import Collection

# The x86 extensions that a compiler may use unasked, by where CPUID reports them: the leaf, the
# subleaf and the register. Each has a macro `__NAME__`, and a mask `bit_NAME` in <cpuid.h>.
_BY_PLACE = {
    "1, 0, ECX": "SSE3 SSSE3 SSE4_1 SSE4_2 POPCNT MOVBE AVX F16C FMA",
    "0x80000001, 0, ECX": "LZCNT SSE4a XOP FMA4 TBM",
    "7, 0, EBX": (
        "BMI BMI2 ADX AVX2 AVX512F AVX512CD AVX512DQ AVX512BW AVX512VL AVX512IFMA AVX512ER"
    ),
    "7, 0, ECX": "GFNI AVX512VBMI AVX512VBMI2 AVX512VNNI AVX512BITALG AVX512VPOPCNTDQ",
    "7, 0, EDX": "AVX512FP16",
    "7, 1, EAX": "AVXVNNI AVXIFMA AVX512BF16",
    "7, 1, EDX": "AVXVNNIINT8 AVXVNNIINT16 AVXNECONVERT",
}
_PLACES = {name: place for place, names in _BY_PLACE.items() for name in names.split()}
_NEED_THE_SYSTEM = ("AVX", "AVX512F")  # It must save their registers, which CPUID does not tell.

REFUSAL = "was built for a processor with instructions that this one lacks:"
ADVICE = 'Compile it here, or for an older processor with a target such as "c -mcpu=x86-64-v3"'


def features(macros: Collection[str]) -> list[str]:
    """The extensions that a compiler which predefines `macros` may use."""
    return [name for name in _PLACES if f"__{name.upper()}__" in macros]


def presence_test(feature: str) -> str:
    """A C condition, for exports.h."""
    if feature in _NEED_THE_SYSTEM:
        return f'(__builtin_cpu_init(), __builtin_cpu_supports("{feature.lower()}"))'
    return f"cpuid({_PLACES[feature]}) & bit_{feature}"
