/* Multiply-adds of whole vectors, which are most of a network's code. The loop is the last
   resort: gcc takes half as long again over a kernel that way, and clang may leave it scalar. */
#define FMA_BY_LANES(lanes, a, b, c) ({                                                           \
  float_x##lanes fused;                                                                           \
  for (int lane = 0; lane < lanes; lane++) fused[lane] = fma_float(a[lane], b[lane], c[lane]);    \
  fused;                                                                                          \
})

#if __has_builtin(__builtin_elementwise_fma) && (defined(__FMA__) || defined(__ARM_FEATURE_FMA))
#define FMA_16 __builtin_elementwise_fma
#define FMA_8 __builtin_elementwise_fma
#define FMA_4 __builtin_elementwise_fma
#else

#ifdef __AVX512F__ /* The last two mean all lanes, and the usual rounding. */
#define FMA_16(a, b, c) __builtin_ia32_vfmaddps512_mask(a, b, c, -1, 4)
#else
#define FMA_16(a, b, c) FMA_BY_LANES(16, a, b, c)
#endif

#ifdef __FMA__
#define FMA_8 __builtin_ia32_vfmaddps256
#define FMA_4 __builtin_ia32_vfmaddps
#else
#define FMA_8(a, b, c) FMA_BY_LANES(8, a, b, c)
#define FMA_4(a, b, c) FMA_BY_LANES(4, a, b, c)
#endif

#endif

/* A vector of so many bytes, loaded once. Left alone, gcc may load it again for each of its uses. */
#define IN_REGISTER(vector) ({ __auto_type held = vector; __asm__("" : "+v"(held)); held; })
#ifdef __AVX512F__
#define HELD_64 IN_REGISTER
#else
#define HELD_64
#endif
#ifdef __AVX__
#define HELD_32 IN_REGISTER
#else
#define HELD_32
#endif
