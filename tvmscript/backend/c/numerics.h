/* The rules for values, as generated code applies them. Everything here is free of branches, so
   that a compiler can vectorise the loops that use it. */
#include <stdint.h>

#ifndef INLINE
#define INLINE static inline __attribute__((always_inline, unused))
#endif
#define UNLIKELY(condition) __builtin_expect(!!(condition), 0)

#if defined(__clang__) || __GNUC__ >= 12
#define SHUFFLE __builtin_shufflevector
#define SPREAD(T, a, ...) ((T)__builtin_shufflevector(a, a, __VA_ARGS__))
#else
#define SPREAD(T, a, ...) ({                                                                      \
  const int chosen[] = {__VA_ARGS__};                                                             \
  T spread;                                                                                       \
  _Pragma("GCC unroll 16") for (int at = 0; at < sizeof chosen / sizeof(int); at++) spread[at] = a[chosen[at]]; \
  spread;                                                                                         \
})
/* Both vectors must have the very same type, and the mask needs integers as wide as their lanes. A
   comparison's lanes are such integers, but its vector type cannot be used for a literal. */
#define SHUFFLE(a, b, ...) ({                                                                     \
  __auto_type first = (a);                                                                        \
  __typeof__(first) second = (b);                                                                 \
  typedef __typeof__((first < second)[0]) Mask __attribute__((vector_size(sizeof first)));        \
  __builtin_shuffle(first, second, (Mask){__VA_ARGS__});                                          \
})
#endif

/* Code is compiled without contraction, so that a value does not depend on what it was fused with.
   These fuse on purpose, where the hardware can. */
#if defined(__FP_FAST_FMAF) || defined(__FMA__) || defined(__ARM_FEATURE_FMA) || defined(__CUDACC__)
INLINE float fma_float(float a, float b, float c) { return __builtin_fmaf(a, b, c); }
INLINE double fma_double(double a, double b, double c) { return __builtin_fma(a, b, c); }
#else
INLINE float fma_float(float a, float b, float c) { return a * b + c; }
INLINE double fma_double(double a, double b, double c) { return a * b + c; }
#endif

#define FLOAT_RULES(T, BITS, SUFFIX)                                                              \
  INLINE BITS bits_of_##T(T x) { union { T x; BITS bits; } both = {x}; return both.bits; }        \
  INLINE T T##_of_bits(BITS bits) { union { BITS bits; T x; } both = {bits}; return both.x; }     \
  /* NaN wins, and -0 is less than +0. Unless the operands are equal or NaN, both choices give    \
     the same bits. */                                                                            \
  INLINE T min_##T(T a, T b) {                                                                    \
    return T##_of_bits(bits_of_##T(a < b ? a : b) | bits_of_##T(b < a ? b : a));                  \
  }                                                                                               \
  INLINE T max_##T(T a, T b) { return -min_##T(-a, -b); }                                         \
  INLINE T floormod_##T(T a, T b) {                                                               \
    T rest = __builtin_fmod##SUFFIX(a, b);                                                        \
    return rest == 0 ? __builtin_copysign##SUFFIX(rest, b) : (rest < 0) != (b < 0) ? rest + b : rest; \
  }
FLOAT_RULES(float, uint32_t, f)
FLOAT_RULES(double, uint64_t, )

/* The divisor is not zero. Dividing the least integer by -1 would trap, so -1 is done apart. */
INLINE int64_t div_signed(int64_t a, int64_t b) { return b == -1 ? -a : a / b; }
INLINE int64_t mod_signed(int64_t a, int64_t b) { return b == -1 ? 0 : a % b; }
/* By a positive divisor, the floor for a negative number is the complement of its complement's. */
INLINE int64_t floordiv_signed(int64_t a, int64_t b) {
  if (UNLIKELY(b < 0)) return div_signed(a, b) - (mod_signed(a, b) > 0);
  return (int64_t)((uint64_t)(a ^ a >> 63) / (uint64_t)b) ^ a >> 63;
}
INLINE int64_t floormod_signed(int64_t a, int64_t b) { return a - floordiv_signed(a, b) * b; }
INLINE uint64_t power_unsigned(uint64_t base, uint64_t exponent) {
  uint64_t power = 1;
  for (; exponent; exponent >>= 1, base *= base) power *= exponent & 1 ? base : 1;
  return power;
}
INLINE int64_t power_signed(int64_t base, int64_t exponent) {
  if (exponent < 0) return base == 1 || base == -1 ? (exponent & 1 ? base : 1) : 0;
  return (int64_t)power_unsigned((uint64_t)base, (uint64_t)exponent);
}

/* Floats narrower than 32 bits are held in a float, and stored as `bits` bits: a sign, an exponent
   and `mantissa` bits. `largest` is the code of the greatest finite magnitude. */
typedef struct {
  int bits, mantissa, bias;
  uint32_t largest, infinity, nan; /* `infinity` is what an overflow becomes. */
} Narrow;

INLINE float decode(Narrow format, uint32_t code) {
  uint32_t sign = 1u << (format.bits - 1), magnitude = code & (sign - 1);
  float normal = float_of_bits((magnitude << (23 - format.mantissa)) + ((127 - format.bias) << 23));
  float step = float_of_bits((uint32_t)(128 - format.bias - format.mantissa) << 23);
  float value = magnitude >> format.mantissa ? normal : (float)(int32_t)magnitude * step;
  int is_infinite = (magnitude == format.infinity) & (format.infinity != format.nan);
  value = magnitude > format.largest ? (is_infinite ? __builtin_inff() : __builtin_nanf("")) : value;
  value = float_of_bits(bits_of_float(value) | (code & sign) << (32 - format.bits));
  /* The formats without -0 use its code for NaN. */
  return (format.nan == sign) & (code == sign) & (format.infinity == sign) ? __builtin_nanf("") : value;
}

INLINE uint32_t encode(Narrow format, float x) {
  uint32_t sign = 1u << (format.bits - 1), magnitude = bits_of_float(x) & 0x7fffffff;
  int dropped = 23 - format.mantissa;
  uint32_t half = (1u << (dropped - 1)) - 1 + (magnitude >> dropped & 1); /* A tie goes to even. */
  uint32_t normal = (magnitude + half - ((uint32_t)(127 - format.bias) << 23)) >> dropped;
  /* Added to this, a small value is rounded to the format's least step by the hardware. */
  uint32_t aligner = (uint32_t)(128 - format.bias + dropped) << 23;
  uint32_t small = bits_of_float(float_of_bits(magnitude) + float_of_bits(aligner)) - aligner;
  uint32_t code = magnitude < (uint32_t)(128 - format.bias) << 23 ? small : normal;
  code = code > format.largest ? format.infinity : code;
  code |= (format.infinity == sign) & (code == 0) ? 0 : bits_of_float(x) >> (32 - format.bits) & sign;
  return magnitude > 0x7f800000 ? format.nan : code;
}

/* The same as decoding the encoded `x`, for a format that has infinities and -0. Added to a large
   enough power of two, a magnitude is rounded to the format's step by the hardware. */
INLINE float rounded(Narrow format, float x) {
  float size = __builtin_fabsf(x), largest = decode(format, format.largest);
  float least_normal = float_of_bits((uint32_t)(128 - format.bias) << 23);
  float within = size < least_normal ? least_normal : size < largest ? size : largest;
  float aligner = float_of_bits((bits_of_float(within) & 0x7f800000) + ((23 - format.mantissa) << 23));
  float near = (size + aligner) - aligner;
  return __builtin_copysignf(near > largest ? __builtin_inff() : near, x);
}

INLINE float decode_bfloat16(uint32_t code) { return float_of_bits(code << 16); }
INLINE uint32_t encode_bfloat16(float x) {
  uint32_t bits = bits_of_float(x);
  return x != x ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

/* Powers of two only, without a sign or a zero. */
INLINE float decode_float8_e8m0fnu(uint32_t code) {
  return code == 255 ? __builtin_nanf("") : float_of_bits(code ? code << 23 : 0x00400000);
}
INLINE uint32_t encode_float8_e8m0fnu(float x) {
  uint32_t bits = bits_of_float(x), code = bits < 0x00800000 ? bits >= 0x00600000 : (bits + 0x00400000) >> 23;
  return x > 0 ? (code < 255 ? code : 255) : 255;
}

/* Approximations in float. The coefficients are minimax fits of the relative error; the tests hold
   each function to the bound that the manual states. */
INLINE float exp_of_rest(float x, float n) { /* x is n * log(2) and a small rest. */
  float r = fma_float(n, -1.42860677e-6f, fma_float(n, -0.693145752f, x));
  float p = fma_float(0.00139013154f, r, 0.00836321432f);
  p = fma_float(fma_float(fma_float(p, r, 0.0416668542f), r, 0.166665763f), r, 0.5f);
  return fma_float(fma_float(p, r, 1.0f), r, 1.0f);
}

INLINE float vector_exp(float x) {
  /* Adding this leaves n, and twice the exponent's bias, in the low bits. */
  const float shifter = 0x1.8p23f + 254;
  float shifted = fma_float(x, 1.44269502f, shifter), p = exp_of_rest(x, shifted - shifter);
  /* 2^n in two halves, which reach the subnormals and infinity. */
  uint32_t half = bits_of_float(shifted) << 22 & 0x7f800000;
  float y = p * float_of_bits(half) * float_of_bits((bits_of_float(shifted) << 23) - half);
  y = x < -104.0f ? 0.0f : y;
  return x > 89.0f ? __builtin_inff() : y;
}

/* Beside 1 a subnormal is nothing, so 2^n needs no halves. At the greatest n it is infinite. */
INLINE float vector_sigmoid(float x) {
  const float shifter = 0x1.8p23f + 127;
  float shifted = fma_float(x, -1.44269502f, shifter), p = exp_of_rest(-x, shifted - shifter);
  float y = 1.0f / fma_float(p, float_of_bits(bits_of_float(shifted) << 23), 1.0f);
  y = x > 87.0f ? 1.0f : y;
  return x < -88.5f ? 0.0f : y;
}

INLINE float vector_erf(float x) {
  float t = x * x;
  float p = fma_float(fma_float(2.04602475e-06f, t, 0.000284844165f), t, 0.00377257378f);
  p = fma_float(fma_float(fma_float(p, t, 0.0527693741f), t, 0.190594301f), t, 1.12837911f);
  float q = fma_float(fma_float(3.80477795e-05f, t, 0.00116386369f), t, 0.0149832452f);
  q = fma_float(fma_float(fma_float(q, t, 0.114182949f), t, 0.502242506f), t, 1.0f);
  float size = __builtin_fabsf(x), ratio = size * p / q;
  return __builtin_copysignf((size > 3.92f) | (ratio > 1.0f) ? 1.0f : ratio, x);
}

INLINE float vector_tanh(float x) {
  float t = x * x;
  float p = fma_float(fma_float(1.33191485e-08f, t, 2.0583544e-05f), t, 0.00349403871f);
  p = fma_float(fma_float(p, t, 0.133797213f), t, 1.0f);
  float q = fma_float(fma_float(7.76205297e-07f, t, 0.000328309921f), t, 0.0258710887f);
  q = fma_float(fma_float(q, t, 0.467130363f), t, 1.0f);
  float size = __builtin_fabsf(x), ratio = size * p / q;
  return __builtin_copysignf((size > 9.01f) | (ratio > 1.0f) ? 1.0f : ratio, x);
}

INLINE float vector_log(float x) {
  const uint32_t root_half = 0x3f3504f3; /* x is m * 2^n, with m between sqrt(1/2) and sqrt(2). */
  int is_tiny = x < 0x1p-126f;
  uint32_t bits = bits_of_float(is_tiny ? x * 0x1p24f : x) - root_half;
  float n = (float)(((int32_t)bits >> 23) - (is_tiny ? 24 : 0));
  float f = float_of_bits((bits & 0x007fffff) + root_half) - 1.0f, s = f / (f + 2.0f), t = s * s;
  float tail = t * fma_float(fma_float(0.295808077f, t, 0.399887592f), t, 0.666666865f);
  float y = fma_float(n, 0.693145752f, fma_float(n, 1.42860677e-6f, fma_float(s, tail - f, f)));
  float edge = x == 0 ? -__builtin_inff() : x < 0 ? __builtin_nanf("") : x;
  return (x > 0) & (x < __builtin_inff()) ? y : edge;
}

INLINE float vector_log1p(float x) {
  float sum = 1.0f + x; /* The quotient makes up for the rounding of this sum. */
  return (sum == 1.0f) | (x == __builtin_inff()) ? x : vector_log(sum) * (x / (sum - 1.0f));
}

/* The sine of x + pi * shift. x / pi is summed from parts whose products are exact, each less a
   whole number of turns, so the largest floats are reduced as well as the smallest. */
INLINE float shifted_sine(float x, double shift) {
  static const double over_pi[] = {0x1.45f306ep-2, -0x1.b1bbeadp-33, -0x1.80f62a1p-63, 0x1.1f534dep-93, -0x1.f924eb5p-124};
  double turns = x * (-0x1.9b0ef1bef806cp-155 / 2);
#pragma GCC unroll 5
  for (int i = 4; i >= 0; i--) turns += x * (over_pi[i] / 2) - __builtin_rint(x * (over_pi[i] / 2));
  double halves = __builtin_rint(2 * turns + shift);
  float r = (float)((2 * turns - (halves - shift)) * 3.141592653589793), t = r * r;
  float p = fma_float(fma_float(2.63437664e-06f, t, -0.000198226247f), t, 0.00833324157f);
  float sine = fma_float(r * t, fma_float(p, t, -0.166666657f), r);
  return float_of_bits(bits_of_float(sine) ^ bits_of_float((float)halves + 0x1.8p23f) << 31);
}
INLINE float vector_sin(float x) { return x == 0 ? x : shifted_sine(x, 0); }
INLINE float vector_cos(float x) { return shifted_sine(x, 0.5); }
