// Stands in for CUDA's <mma.h>, and holds its callers to the rules that the programming guide states.
// A lane has eight of an accumulator's sums, and a whole copy of the other matrices.
#include <type_traits>

struct __half {
  _Float16 value;
  operator float() const { return value; }
};

struct __nv_bfloat16 {
  uint16_t bits;
  operator float() const { return __builtin_bit_cast(float, uint32_t(bits) << 16); }
};

namespace nvcuda::wmma {

struct matrix_a;
struct matrix_b;
struct accumulator;
struct row_major;
struct col_major;
enum layout_t { mem_row_major, mem_col_major };
namespace precision {
struct tf32;
}

template <typename Use, int M, int N, int K, typename T, typename Order = void>
struct fragment {
  static constexpr bool is_sum = std::is_same_v<Use, accumulator>, is_left = std::is_same_v<Use, matrix_a>;
  static constexpr int rows = is_sum || is_left ? M : K, columns = is_left ? K : N;
  static constexpr int num_elements = rows * columns / (is_sum ? 32 : 1);
  float x[num_elements];
};

inline float __float_to_tf32(float x) {
  return __builtin_bit_cast(float, (__builtin_bit_cast(uint32_t, x) + 0x1000) & ~0x1fffu);
}

template <typename T>
void check_matrix(const T *corner, unsigned stride) {
  if ((uintptr_t)corner % 32 || stride * sizeof(T) % 16) emulated_failure("a matrix is not aligned for wmma");
  if (emulated_exchange(~0u, (uintptr_t)corner, 0) != (uintptr_t)corner) emulated_failure("a warp's lanes name different matrices");
}

template <typename Fragment>
void fill_fragment(Fragment &fragment, float value) {
  for (float &element : fragment.x) element = value;
}

template <typename Use, int M, int N, int K, typename Kind, typename Order, typename T>
void load_matrix_sync(fragment<Use, M, N, K, Kind, Order> &into, const T *corner, unsigned stride) {
  check_matrix(corner, stride);
  for (int i = 0; i < into.rows; i++) {
    for (int j = 0; j < into.columns; j++) {
      into.x[i * into.columns + j] = corner[std::is_same_v<Order, row_major> ? i * stride + j : j * stride + i];
    }
  }
}

template <int M, int N, int K>
void store_matrix_sync(float *corner, const fragment<accumulator, M, N, K, float> &sums, unsigned stride, layout_t order) {
  check_matrix(corner, stride);
  for (int own = 0; own < sums.num_elements; own++) {
    int at = own * 32 + emulated_lane(), i = at / N, j = at % N;
    corner[order == mem_row_major ? i * stride + j : j * stride + i] = sums.x[own];
  }
}

template <int M, int N, int K, typename A, typename B>
void mma_sync(fragment<accumulator, M, N, K, float> &out, const A &a, const B &b, const fragment<accumulator, M, N, K, float> &in) {
  __syncwarp();
  if (!emulated_lane()) emulated_tally("tile products");
  for (int own = 0; own < out.num_elements; own++) {
    int at = own * 32 + emulated_lane(), i = at / N, j = at % N;
    float sum = in.x[own];
    for (int k = 0; k < K; k++) sum += a.x[i * K + k] * b.x[k * N + j];
    out.x[own] = sum;
  }
}

}  // namespace nvcuda::wmma
