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

#define copy_bytes(T, to, from, count) __builtin_memmove(to, from, count)

/* Sixteen words, of which only the first `count` are read. The others are zero. */
#define load_first(T, at, count) ({                                                               \
  typedef int32_t Words __attribute__((vector_size(64)));                                         \
  (T)__builtin_ia32_loaddqusi512_mask((const int *)(at), (Words){0}, (1 << count) - 1);           \
})

/* The words of `row` at 16 `places`, which are int64. `room` words may be read from `row` on. If
   the places are near the first, as a resize's are, two vectors hold them all. */
#define gather_near(T, row, room, places) ({                                                      \
  typedef int64_t Places __attribute__((vector_size(64), aligned(8), may_alias));                 \
  typedef int32_t Words __attribute__((vector_size(64), aligned(4), may_alias));                  \
  const int64_t *at = places;                                                                     \
  Places low = *(Places *)at - at[0], high = *(Places *)(at + 8) - at[0], far = (low | high) >> 5; \
  Words found = SHUFFLE((Words)low, (Words)high, 0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30); \
  uint8_t are_far;                                                                                \
  __asm__("vptestmq %1, %1, %0" : "=k"(are_far) : "v"(far));                                      \
  if (are_far || at[0] + 32 > room) {                                                             \
    for (int lane = 0; lane < 16; lane++) found[lane] = ((int32_t *)row)[at[lane]];               \
  } else {                                                                                        \
    Words *near = (Words *)((int32_t *)row + at[0]);                                              \
    __asm__("vpermi2d %2, %1, %0" : "+v"(found) : "v"(near[0]), "vm"(near[1]));                   \
  }                                                                                               \
  (T)found;                                                                                       \
})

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
