/* How a kernel fails. Only the calling thread may raise an exception, so any thread records the
   first fault, and the caller raises it once the kernel has returned. */
#include <stdlib.h>

#define QUOTED(text) #text
#define EXPANDED(macro) QUOTED(macro)
#define SYMBOL(name) __asm__(EXPANDED(__USER_LABEL_PREFIX__) name)

enum { FAULT_VALUES = 6 };

typedef struct {
  const char *kind, *message; /* Each "{}" in `message` stands for one of `values`. */
  int64_t values[FAULT_VALUES];
} Fault;

static __attribute__((cold, noinline, unused)) void record(Fault *fault, Fault found) {
  const char *none = 0;
  if (__atomic_compare_exchange_n(&fault->kind, &none, found.kind, 0, __ATOMIC_RELAXED, __ATOMIC_RELAXED)) {
    fault->message = found.message;
    for (int i = 0; i < FAULT_VALUES; i++) fault->values[i] = found.values[i];
  }
}

/* The bytes of `count` dimensions of elements, or -1 if that is no size that memory can have. */
INLINE int64_t bytes_of(int64_t itemsize, int count, const int64_t *dims) {
  int is_empty = 0, is_huge = 0;
  for (int i = 0; i < count; i++) {
    if (dims[i] < 0) return -1;
    is_empty |= dims[i] == 0;
    is_huge |= __builtin_mul_overflow(itemsize, dims[i], &itemsize) || itemsize >> 56;
  }
  return is_empty ? 0 : is_huge ? -1 : itemsize;
}

INLINE int64_t larger(int64_t a, int64_t b) { return (uint64_t)a > (uint64_t)b ? a : b; }

/* A kernel's own buffer: on the stack if it is small, and freed however its scope is left. */
typedef struct {
  void *heap;
  char stack[16384] __attribute__((aligned(64)));
} Scratch;

INLINE void scratch_free(Scratch *scratch) { free(scratch->heap); }

INLINE void *scratch_allocate(Scratch *scratch, int64_t bytes) {
  scratch->heap = 0;
  if (bytes < 0) return 0;
  if (bytes <= (int64_t)sizeof scratch->stack) return scratch->stack;
  return posix_memalign(&scratch->heap, 64, (size_t)bytes) ? scratch->heap = 0 : scratch->heap;
}
