// Lets a C++ compiler build a CUDA file. driver.cpp runs the threads, and has what is declared here.
#include <stdint.h>
#include <string.h>
#include <math.h>

#include <utility>

struct Index {
  unsigned x, y, z;
};

extern "C" {
extern Index threadIdx, blockIdx, blockDim, gridDim;
void emulated_barrier(int line);
// Waits for the lanes of `mask`, and gives the value that the lane `source` came with.
uint64_t emulated_exchange(unsigned mask, uint64_t value, int source);
int emulated_lane();
void emulated_tally(const char *name);
[[noreturn]] void emulated_failure(const char *why);
}

#define __CUDACC__
#define __global__
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(threads, blocks)
#define __align__(bytes) __attribute__((aligned(bytes)))
// One block runs at a time. The driver fills this section with NaN before each launch.
#define __shared__ static __attribute__((section("shared_memory")))
#define __syncthreads() emulated_barrier(__LINE__)

inline void __syncwarp(unsigned mask = ~0u) { emulated_exchange(mask, 0, emulated_lane()); }
inline int __popcll(unsigned long long x) { return __builtin_popcountll(x); }
inline uint64_t __umul64hi(uint64_t a, uint64_t b) { return (unsigned __int128)a * b >> 64; }
inline int __clzll(long long x) { return x ? __builtin_clzll(x) : 64; }

template <typename T>
T atomicCAS(T *address, T expected, T value) {
  return *address == expected ? std::exchange(*address, value) : *address;
}

template <typename T>
T atomicAdd(T *address, T value) {
  return std::exchange(*address, *address + value);
}

// `source` counts within the group of `width` lanes. A lane that names none keeps its own value.
template <typename T>
T shuffled(unsigned mask, T value, int source, int width) {
  int lane = emulated_lane();
  uint64_t bits = 0;
  memcpy(&bits, &value, sizeof value);
  bits = emulated_exchange(mask, bits, 0 <= source && source < width ? lane / width * width + source : lane);
  memcpy(&value, &bits, sizeof value);
  return value;
}

#define __shfl_sync(mask, value, source, width) shuffled(mask, value, (source) % (width), width)
#define __shfl_up_sync(mask, value, by, width) shuffled(mask, value, emulated_lane() % (width) - (by), width)
#define __shfl_down_sync(mask, value, by, width) shuffled(mask, value, emulated_lane() % (width) + (by), width)
#define __shfl_xor_sync(mask, value, bits, width) shuffled(mask, value, emulated_lane() % (width) ^ (bits), width)

// As the real driver does, take each argument from where its pointer says, by the kernel's own types.
template <typename... Parameters, size_t... positions>
void call_kernel(void (*kernel)(Parameters...), void **arguments, std::index_sequence<positions...>) {
  kernel(*(Parameters *)arguments[positions]...);
}

struct EmulatedKernel {
  void (*run)(void **arguments);
  unsigned most_threads, count;
  const unsigned *sizes;
  char *shared_start, *shared_end;
};

extern "C" __attribute__((weak, visibility("hidden"))) char __start_shared_memory[], __stop_shared_memory[];

template <auto kernel, typename... Parameters>
EmulatedKernel describe(void (*)(Parameters...), unsigned most_threads) {
  static const unsigned sizes[] = {sizeof(Parameters)...};
  auto run = [](void **arguments) { call_kernel(kernel, arguments, std::index_sequence_for<Parameters...>()); };
  return {run, most_threads, sizeof...(Parameters), sizes, __start_shared_memory, __stop_shared_memory};
}

#define EMULATE(name, threads) EmulatedKernel emulated_##name = describe<name>(name, threads);
