// Stands in for CUDA's header of this name. An asynchronous copy spoils its target at once, and
// fills it only when the thread that began it has committed it and waits for it.
#include <vector>

struct AsyncCopy {
  void *target;
  const void *source;
  size_t size;
};

static struct {
  std::vector<AsyncCopy> begun, committed;
} async_copies[1024];

static void __pipeline_memcpy_async(void *target, const void *source, size_t size) {
  auto is_shared = [](const void *at) { return __start_shared_memory <= at && at < __stop_shared_memory; };
  if (!is_shared(target) || is_shared(source)) emulated_failure("an asynchronous copy is not from global to shared memory");
  if ((size != 4 && size != 8 && size != 16) || ((uintptr_t)target | (uintptr_t)source) % size) {
    emulated_failure("an asynchronous copy is not of 4, 8 or 16 aligned bytes");
  }
  memset(target, -1, size);
  async_copies[threadIdx.x].begun.push_back({target, source, size});
}

static void __pipeline_commit() {
  auto &[begun, committed] = async_copies[threadIdx.x];
  committed.insert(committed.end(), begun.begin(), begun.end());
  begun.clear();
}

static void __pipeline_wait_prior(size_t prior) {
  if (prior) emulated_failure("only a wait for all copies is emulated");
  for (AsyncCopy copy : async_copies[threadIdx.x].committed) memcpy(copy.target, copy.source, copy.size);
  async_copies[threadIdx.x].committed.clear();
}
