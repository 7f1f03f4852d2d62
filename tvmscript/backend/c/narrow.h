/* Numbers of fewer than 32 bits, in vectors whose lanes have 32. `T` is the type of the result,
   and no vector is wider than the processor's. These name their instructions, because gcc makes
   scalar code of conversions between widths, and the header of intrinsics is slow to compile. */
#define BY_LANES(T, formula) ({                                                                   \
  T made;                                                                                         \
  for (int lane = 0; lane < sizeof made / 4; lane++) made[lane] = formula;                        \
  made;                                                                                           \
})
#define ARRAY_AT(at, scalar, like) (*(scalar(*)[sizeof(like) / 4])(at))
#define LOADED_BY(instruction, scalar, T, at) ({                                                  \
  T made;                                                                                         \
  __asm__(instruction " %1, %0" : "=v"(made) : "m"(ARRAY_AT(at, scalar, T)));                     \
  made;                                                                                           \
})
#define STORE_BY(instruction, scalar, at, value)                                                  \
  ({ __asm__(instruction " %1, %0" : "=m"(ARRAY_AT(at, scalar, value)) : "v"(value)); })
#define STORE_BY_LANES(scalar, at, value, formula)                                                \
  ({ for (int lane = 0; lane < sizeof value / 4; lane++) ((scalar *)(at))[lane] = formula; })
#define VECTOR_OF(scalar, like) scalar __attribute__((vector_size(sizeof(like))))
#define FLOAT16 ((Narrow){16, 10, 15, 0x7bff, 0x7c00, 0x7e00})

/* The 32 bits from an element on. */
#define load_word(T, at) (*(T __attribute__((aligned(1), may_alias)) *)(at))

#ifdef __AVX2__
#define LOAD_INTEGERS LOADED_BY
#else
#define LOAD_INTEGERS(instruction, scalar, T, at) BY_LANES(T, ((scalar *)(at))[lane])
#endif
#define load_int8(T, at) LOAD_INTEGERS("vpmovsxbd", int8_t, T, at)
#define load_uint8(T, at) LOAD_INTEGERS("vpmovzxbd", uint8_t, T, at)
#define load_int16(T, at) LOAD_INTEGERS("vpmovsxwd", int16_t, T, at)
#define load_uint16(T, at) LOAD_INTEGERS("vpmovzxwd", uint16_t, T, at)
#define load_bfloat16(T, at) ((T)(load_uint16(VECTOR_OF(uint32_t, T), at) << 16))

/* These keep the low bits of each lane. */
#ifdef __AVX512VL__
#define STORE_INTEGERS STORE_BY
#else
#define STORE_INTEGERS(instruction, scalar, at, value) STORE_BY_LANES(scalar, at, value, value[lane])
#endif
#define store_int8(T, at, value) STORE_INTEGERS("vpmovdb", uint8_t, at, value)
#define store_int16(T, at, value) STORE_INTEGERS("vpmovdw", uint16_t, at, value)
#define store_uint8 store_int8
#define store_uint16 store_int16
#define store_bfloat16(T, at, value) ({                                                           \
  if (sizeof value != 64 || UNLIKELY(!store_normal_bfloat16(at, &value))) {                       \
    __auto_type codes = BY_LANES(VECTOR_OF(uint32_t, value), encode_bfloat16(value[lane]));       \
    store_uint16(T, at, codes);                                                                   \
  }                                                                                               \
})
#ifdef __AVX512BF16__
/* The instruction makes zero of a subnormal, so sixteen floats that have one are not stored. */
INLINE int store_normal_bfloat16(void *at, const void *floats) {
  typedef uint16_t Codes __attribute__((vector_size(32), aligned(2)));
  typedef float Floats __attribute__((vector_size(64), aligned(4)));
  Floats value = *(const Floats *)floats;
  uint16_t lanes;
  int is_normal;
  __asm__("vfpclassps $0x20, %2, %1\n\tkortestw %1, %1" : "=@ccz"(is_normal), "=k"(lanes) : "v"(value));
  if (is_normal) __asm__("vcvtneps2bf16 %1, %0" : "=v"(*(Codes *)at) : "v"(value));
  return is_normal;
}
#else
#define store_normal_bfloat16(at, floats) 0
#endif
#define round_bfloat16(T, value) BY_LANES(T, decode_bfloat16(encode_bfloat16(value[lane])))

#ifdef __F16C__
#define load_float16(T, at) LOADED_BY("vcvtph2ps", uint16_t, T, at)
#define store_float16(T, at, value) STORE_BY("vcvtps2ph $0,", uint16_t, at, value)
#define round_float16(T, value) ({                                                                \
  uint16_t codes[sizeof(T) / 4];                                                                  \
  store_float16(void, codes, value);                                                              \
  load_float16(T, codes);                                                                         \
})
#else
#define load_float16(T, at) BY_LANES(T, decode(FLOAT16, ((uint16_t *)(at))[lane]))
#define store_float16(T, at, value) STORE_BY_LANES(uint16_t, at, value, encode(FLOAT16, value[lane]))
#define round_float16(T, value) BY_LANES(T, rounded(FLOAT16, value[lane]))
#endif

/* A float as a narrow integer, which is still held in 32 bits. */
#define saturate(T, x, least, greatest) ((T)(x != x ? 0 : x < least ? least : x > greatest ? greatest : x))
#ifdef __AVX2__ /* Of a NaN and a number, vmaxps gives the second. */
#define saturate_vector(T, x, least, greatest) ({                                                 \
  __auto_type kept = least ? (__typeof__(x))((T)x & (x == x)) : x;                                \
  __asm__("vmaxps %1, %0, %0" : "+v"(kept) : "v"(least - (__typeof__(x)){0}));                    \
  __asm__("vminps %1, %0, %0" : "+v"(kept) : "v"(greatest - (__typeof__(x)){0}));                 \
  __builtin_convertvector(kept, T);                                                               \
})
#else
#define saturate_vector(T, x, least, greatest) BY_LANES(T, saturate(int32_t, x[lane], least, greatest))
#endif

/* For each lane of `places`, that byte of a table of 256. The bytes are not yet extended. */
#ifdef __AVX512F__ /* Four registers hold the table, which is several times as quick as a gather. */
#define look_up(T, table, places) ({                                                              \
  typedef int32_t Words __attribute__((vector_size(64), aligned(1), may_alias));                  \
  union { Words all; T own; } at = {.own = places}, found;                                        \
  Words low = at.all >> 2, high = low, is_high = at.all << 24 >> 31;                              \
  __asm__("vpermi2d %2, %1, %0" : "+v"(low) : "v"(((Words *)table)[0]), "vm"(((Words *)table)[1])); \
  __asm__("vpermi2d %2, %1, %0" : "+v"(high) : "v"(((Words *)table)[2]), "vm"(((Words *)table)[3])); \
  found.all = (is_high & high | ~is_high & low) >> (at.all << 3 & 24);                            \
  found.own;                                                                                      \
})
#else
#define look_up(T, table, places) BY_LANES(T, ((uint8_t *)table)[places[lane]])
#endif

/* Each lane of `sums` gains the dot product of the numbers in that lane of `a` and of `b`. The
   names are those of the table of instructions. */
#define DOT(instruction, place, T, sums, a, b) ({                                                 \
  T total = sums;                                                                                 \
  __asm__(instruction : "+" place(total) : place(a), place(b));                                   \
  total;                                                                                          \
})
#ifdef __clang__
#define vpdpbusd(...) DOT("vpdpbusd %2, %1, %0", "v", __VA_ARGS__)
#define vex_vpdpbusd(...) DOT("%{vex%} vpdpbusd %2, %1, %0", "x", __VA_ARGS__)
#define vdpbf16ps(...) DOT("vdpbf16ps %2, %1, %0", "v", __VA_ARGS__)
#else /* Around assembly, gcc may keep a copy of each sum on the stack. */
#define vpdpbusd(T, ...) __builtin_ia32_vpdpbusd_v16si(__VA_ARGS__)
#define vex_vpdpbusd(T, ...) __builtin_ia32_vpdpbusd_v8si(__VA_ARGS__)
#if __GNUC__ >= 13
#define HALVES(words) (VECTOR_OF(__bf16, words))words
#else
#define HALVES(words) (VECTOR_OF(short, words))words
#endif
#define vdpbf16ps(T, sums, a, b) __builtin_ia32_dpbf16ps_v16sf(sums, HALVES(a), HALVES(b))
#endif
#define sdot(...) DOT("sdot %0.4s, %1.16b, %2.16b", "w", __VA_ARGS__)
#define bfdot(...) DOT("bfdot %0.4s, %1.8h, %2.8h", "w", __VA_ARGS__)

/* The same as vpdpbusd, from the even and the odd bytes widened to 16 bits. vpmaddubsw would be
   quicker, but it saturates. */
#define MULTIPLY_PAIRS(T, a, b) ({                                                                \
  T products;                                                                                     \
  __asm__("vpmaddwd %2, %1, %0" : "=v"(products) : "v"(a), "v"(b));                               \
  products;                                                                                       \
})
#define vpmaddwd(T, sums, a, b) ({                                                                \
  typedef VECTOR_OF(uint16_t, T) Unsigned;                                                        \
  typedef VECTOR_OF(int16_t, T) Signed;                                                           \
  sums + MULTIPLY_PAIRS(T, (Unsigned)a & 255, (Signed)b << 8 >> 8) +                              \
      MULTIPLY_PAIRS(T, (Unsigned)a >> 8, (Signed)b >> 8);                                        \
})
