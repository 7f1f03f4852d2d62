/* What kernels need on a GPU, besides numerics.h. */

enum { FAULT_VALUES = 6 };

/* The first check that failed. Checks are numbered from 1, and 0 means none. */
struct Fault {
  unsigned long long site;
  int64_t values[FAULT_VALUES];
};

INLINE void record(Fault *fault, Fault found) {
  if (atomicCAS(&fault->site, 0ull, found.site) != 0) return;
  for (int i = 0; i < FAULT_VALUES; i++) fault->values[i] = found.values[i];
}

template <typename T, int N>
struct Vector {
  T lanes[N];
  __device__ T &operator[](int lane) { return lanes[lane]; }
  __device__ T operator[](int lane) const { return lanes[lane]; }
};

#define LANEWISE(OPERATOR)                                                         \
  template <typename T, int N>                                                     \
  INLINE Vector<T, N> operator OPERATOR(Vector<T, N> a, Vector<T, N> b) {          \
    for (int lane = 0; lane < N; lane++) a[lane] = a[lane] OPERATOR b[lane];       \
    return a;                                                                      \
  }
LANEWISE(+)
LANEWISE(-)
LANEWISE(*)

template <typename T, int N, typename... Lanes>
INLINE Vector<T, N> shuffle(Vector<T, N> a, Vector<T, N> b, Lanes... lanes) {
  return {{(lanes < N ? a : b)[lanes % N]...}};
}
#undef SHUFFLE
#define SHUFFLE shuffle

/* Elements that one instruction moves, or several of the widest. */
template <typename T, int N>
struct alignas(N * sizeof(T) < 16 ? N * sizeof(T) : 16) Packet {
  T lanes[N];
};

template <int N, typename T>
INLINE void copy_packet(T *target, const T *source) {
  *(Packet<T, N> *)target = *(const Packet<T, N> *)source;
}

/* Division by a size whose reciprocal the host has found: see `reciprocal_of` in session.h. */
INLINE int64_t natural_quotient(int64_t a, uint64_t multiplier, int shift) {
  return (int64_t)((__umul64hi(multiplier, (uint64_t)a) + (uint64_t)a) >> shift);
}

INLINE int64_t floor_quotient(int64_t a, int64_t b, uint64_t multiplier, int shift) {
  int64_t sign = a >> 63;
  uint64_t quotient = (uint64_t)(sign ^ natural_quotient(a ^ sign, multiplier, shift));
  return (int64_t)(b > 0 ? quotient : -quotient - (-quotient * (uint64_t)b != (uint64_t)a));
}

/* The hardware converts float16, to the same values as numerics.h. */
#ifdef __CUDA_ARCH__
INLINE float decode_on_device(Narrow format, uint32_t code) {
  if (format.bits != 16) return decode(format, code);
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"((uint16_t)code));
  return value;
}
INLINE uint32_t encode_on_device(Narrow format, float value) {
  if (format.bits != 16) return encode(format, value);
  uint16_t code;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(code) : "f"(value));
  return code;
}
#define decode decode_on_device
#define encode encode_on_device
#endif

#define EACH_ITEM(item, count) \
  for (int64_t item = (int64_t)blockIdx.x * blockDim.x + threadIdx.x; item < (count); item += (int64_t)gridDim.x * blockDim.x)

/* `data` is aligned for vectors. */
KERNEL(clear_bytes, 256, 2)(Fault *fault, char *data, int64_t bytes) {
  EACH_ITEM(item, (bytes + 15) / 16) {
    if (item * 16 + 16 <= bytes) {
      ((Packet<uint32_t, 4> *)data)[item] = {};
    } else {
      for (int64_t at = item * 16; at < bytes; at++) data[at] = 0;
    }
  }
}

/* From the innermost axis outwards. Strides are in bytes. */
struct Layout {
  int64_t unit, count;
  struct {
    int64_t extent, stride;
  } axes[16];
};

/* Copy `count` units between memory that is laid out as `layout` says and packed memory. */
KERNEL(copy_strided, 256, 2)(Fault *fault, char *strided, char *packed, int64_t count, int64_t outwards, Layout layout) {
  EACH_ITEM(item, count) {
    char *apart = strided, *together = packed + item * layout.unit;
    for (int64_t axis = 0, rest = item; axis < layout.count; rest /= layout.axes[axis++].extent) {
      apart += rest % layout.axes[axis].extent * layout.axes[axis].stride;
    }
    char *target = outwards ? apart : together, *source = outwards ? together : apart;
    if (layout.unit % 4 == 0) {
      for (int at = 0; at < layout.unit; at += 4) *(uint32_t *)(target + at) = *(uint32_t *)(source + at);
    } else {
      for (int at = 0; at < layout.unit; at++) target[at] = source[at];
    }
  }
}
