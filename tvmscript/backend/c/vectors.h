/* Multiply-adds of whole vectors, which are most of a network's code. A compiler makes one
   instruction of the loop too, but gcc takes half as long again over a kernel that way. */
#define FMA_BY_LANES(lanes, a, b, c) ({                                                           \
  float_x##lanes fused;                                                                           \
  for (int lane = 0; lane < lanes; lane++) fused[lane] = fma_float(a[lane], b[lane], c[lane]);    \
  fused;                                                                                          \
})

#if defined(__AVX512F__) && !defined(__clang__) /* The last two mean all lanes, and the usual rounding. */
#define FMA_16(a, b, c) __builtin_ia32_vfmaddps512_mask(a, b, c, -1, 4)
#else
#define FMA_16(a, b, c) FMA_BY_LANES(16, a, b, c)
#endif

#if defined(__FMA__) && !defined(__clang__)
#define FMA_8 __builtin_ia32_vfmaddps256
#define FMA_4 __builtin_ia32_vfmaddps
#else
#define FMA_8(a, b, c) FMA_BY_LANES(8, a, b, c)
#define FMA_4(a, b, c) FMA_BY_LANES(4, a, b, c)
#endif
