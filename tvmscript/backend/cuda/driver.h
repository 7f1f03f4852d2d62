/* NVIDIA's driver, and memory from it. The driver is loaded by the first call, so that a library
   loads on any machine and can say what is missing there. */
#include <cuda.h>
#include <dlfcn.h>
#include <stdarg.h>
#include <tvm/ffi/extra/c_env_api.h>

#define DRIVER_FUNCTIONS(F)                                                                        \
  F(cuInit) F(cuGetErrorString) F(cuDeviceGetCount) F(cuDeviceGet) F(cuDevicePrimaryCtxRetain)     \
  F(cuCtxPushCurrent) F(cuCtxPopCurrent) F(cuCtxSynchronize) F(cuStreamSynchronize)                \
  F(cuModuleLoadData) F(cuModuleGetFunction) F(cuModuleUnload) F(cuLaunchKernel)                   \
  F(cuMemAlloc) F(cuMemFree) F(cuMemcpyHtoDAsync) F(cuMemcpyDtoHAsync)                             \
  F(cuGraphCreate) F(cuGraphAddKernelNode) F(cuGraphInstantiate) F(cuGraphLaunch)                  \
  F(cuGraphExecKernelNodeSetParams) F(cuGraphExecDestroy) F(cuGraphDestroy)

/* cuda.h renames each function to the version of it that has the declared type. */
#define MEMBER(name) __typeof__(name) *name;
static struct { DRIVER_FUNCTIONS(MEMBER) } driver;

enum { MOST_DEVICES = 64 };
static CUcontext contexts[MOST_DEVICES];

SUPPORT __attribute__((format(printf, 2, 3))) int raise_error(const char *kind, const char *format, ...) {
  char text[1024];
  va_list values;
  va_start(values, format);
  vsnprintf(text, sizeof text, format, values);
  va_end(values);
  TVMFFIErrorSetRaisedFromCStr(kind, text);
  return -1;
}

SUPPORT int check_status(CUresult status, const char *call) {
  if (status == CUDA_SUCCESS) return 0;
  const char *text = 0;
  driver.cuGetErrorString(status, &text);
  const char *advice = "";
  if (status == CUDA_ERROR_NO_BINARY_FOR_GPU) advice = "; the kernels are built for " ARCHITECTURE ": compile them with this GPU's -arch";
  if (status == CUDA_ERROR_UNSUPPORTED_PTX_VERSION) {
    advice = "; the driver is too old to translate kernels that are built for " ARCHITECTURE ": update it, or compile them with this GPU's -arch";
  }
  return raise_error(status == CUDA_ERROR_OUT_OF_MEMORY ? "MemoryError" : "RuntimeError", "%s failed: %s%s", call,
                     text ? text : "unknown error", advice);
}

#define CUDA(name, ...) check_status(driver.name(__VA_ARGS__), #name)

static int load_driver(void) {
  void *library = dlopen(DRIVER_LIBRARY, RTLD_NOW);
  if (!library) {
    return raise_error("RuntimeError", "NVIDIA's driver cannot be loaded (%s): install it, or use the target \"c\"", dlerror());
  }
  /* A driver runs code from any toolkit of its own major version, or of an earlier one. */
  int version = 0;
  __typeof__(cuDriverGetVersion) *get_version = dlsym(library, "cuDriverGetVersion");
  if (get_version && !get_version(&version) && version / 1000 < CUDA_VERSION / 1000) {
    return raise_error("RuntimeError", "NVIDIA's driver is too old: it supports CUDA %d.%d, and the kernels are built with CUDA %d; "
                       "update it, or compile with an older nvcc", version / 1000, version % 1000 / 10, CUDA_VERSION / 1000);
  }
#define FIND(name)                                         \
  if (!(driver.name = dlsym(library, EXPANDED(name))))     \
    return raise_error("RuntimeError", "NVIDIA's driver lacks %s: update it", EXPANDED(name));
  DRIVER_FUNCTIONS(FIND)
  return 0;
}

/* Take a device's primary context, which CUDA's runtime also uses. One thread at a time. */
SUPPORT int open_device(int index) {
  static int is_loaded;
  if (!is_loaded && load_driver()) return -1;
  is_loaded = 1;
  int count = 0;
  CUresult status = driver.cuInit(0);
  if (status != CUDA_ERROR_NO_DEVICE && (check_status(status, "cuInit") || CUDA(cuDeviceGetCount, &count))) return -1;
  if (index < 0 || index >= count || index >= MOST_DEVICES) {
    return raise_error("RuntimeError", "there is no GPU cuda:%d: the driver finds %d; check nvidia-smi and $CUDA_VISIBLE_DEVICES", index, count);
  }
  CUdevice device;
  return !contexts[index] && (CUDA(cuDeviceGet, &device, index) || CUDA(cuDevicePrimaryCtxRetain, &contexts[index], device));
}

/* Evaluate `work`, which gives nonzero if it fails, and leave the caller's context as it was. */
#define ON_DEVICE(index, work) (CUDA(cuCtxPushCurrent, contexts[index]) || leave_device(work))

SUPPORT int leave_device(int status) {
  CUcontext context;
  if (status) driver.cuCtxPopCurrent(&context); /* The first error is the one to report. */
  return status || CUDA(cuCtxPopCurrent, &context);
}

/* A framework that reserves the GPU's memory, as TensorFlow does, names its allocator to tvm-ffi. */
INLINE int has_lender(void) { return TVMFFIEnvGetDLPackManagedTensorAllocator() != 0; }

/* Memory from that allocator. Releasing the tensor `loan` gives it back. */
SUPPORT int borrow(Value *loan, int device, int64_t bytes) {
  DLTensor wanted = {.device = {kDLCUDA, device}, .ndim = 1, .dtype = {kDLUInt, 8, 1}, .shape = &bytes};
  if (TVMFFIEnvTensorAlloc(&wanted, &loan->v_ptr)) return -1;
  loan->type_index = kTVMFFITensor;
  return 0;
}

/* Allocating and freeing both stall a GPU, so blocks of its memory are cached. A result's user
   may have queued work on it, so a block is reused only by calls on the same stream. */
typedef struct Block {
  struct Block *next;
  char *data;
  int64_t capacity;
  int device;
  CUstream stream;
  Value loan; /* If the memory is borrowed. Then its lender does the caching. */
} Block;

static Block *spare_blocks; /* The most recently returned block is first. */
static pthread_mutex_t blocks_lock = PTHREAD_MUTEX_INITIALIZER;

/* The cache has room for the blocks of the largest call and for its arguments, which in decoding
   are the results of the call before. */
enum { FEWEST_KEPT_BLOCKS = 32 };
static int kept_blocks = FEWEST_KEPT_BLOCKS;

SUPPORT void keep_blocks_for_call(int taken) {
  int wanted = FEWEST_KEPT_BLOCKS + 2 * taken;
  if (wanted > __atomic_load_n(&kept_blocks, __ATOMIC_RELAXED)) __atomic_store_n(&kept_blocks, wanted, __ATOMIC_RELAXED);
}

/* This runs in destructors, which cannot raise. What fails here fails the next call as well. */
static void free_block(Block *block) {
  CUcontext context;
  if (!driver.cuCtxPushCurrent(contexts[block->device])) {
    driver.cuCtxSynchronize();
    driver.cuMemFree((CUdeviceptr)block->data);
    driver.cuCtxPopCurrent(&context);
  }
  free(block);
}

SUPPORT void free_spare_blocks(int kept) {
  pthread_mutex_lock(&blocks_lock);
  Block **link = &spare_blocks;
  for (; *link && kept; kept--) link = &(*link)->next;
  Block *surplus = *link;
  *link = 0;
  pthread_mutex_unlock(&blocks_lock);
  for (Block *block; (block = surplus); free_block(block)) surplus = block->next;
}

TVM_FFI_DLL_EXPORT int __tvm_ffi___tvmscript_empty_cache(void *self, const Value *args, int32_t count, Value *result) {
  return free_spare_blocks(0), 0;
}

/* Take the smallest spare block whose capacity is in a range, if there is one. */
SUPPORT Block *take_spare_block(int device, CUstream stream, int64_t least, int64_t most) {
  pthread_mutex_lock(&blocks_lock);
  Block **best = 0;
  for (Block **link = &spare_blocks, *each; (each = *link); link = &each->next) {
    int fits = each->device == device && each->stream == stream && least <= each->capacity && each->capacity <= most;
    if (fits && (!best || each->capacity < (*best)->capacity)) best = link;
  }
  Block *block = best ? *best : 0;
  if (block) *best = block->next;
  pthread_mutex_unlock(&blocks_lock);
  return block;
}

/* If memory is short, the block gets only the `bytes` that it needs. */
static int allocate_block(Block *block, int64_t bytes) {
  CUdeviceptr address = 0;
  CUresult status = driver.cuMemAlloc(&address, (size_t)block->capacity);
  if (status == CUDA_ERROR_OUT_OF_MEMORY) {
    free_spare_blocks(0);
    status = driver.cuMemAlloc(&address, (size_t)(block->capacity = bytes));
  }
  block->data = (char *)address;
  return check_status(status, "cuMemAlloc");
}

/* A spare block that is a little too small suggests a tensor that grows with each call, as a cache
   of keys does. It is replaced by one with room to grow, so allocations become ever rarer. */
SUPPORT Block *new_block(int device, CUstream stream, int64_t bytes) {
  Block *outgrown = take_spare_block(device, stream, bytes / 2, bytes - 1), *block;
  int64_t capacity = outgrown ? bytes + bytes / 32 * 16 : bytes;
  if (outgrown) free_block(outgrown);
  if (!(block = allocate(sizeof *block))) return 0;
  *block = (Block){0, 0, capacity, device, stream};
  if (!ON_DEVICE(device, allocate_block(block, bytes))) return block;
  free(block);
  return 0;
}

SUPPORT Block *borrowed_block(int device, int64_t bytes) {
  Block *block = allocate(sizeof *block);
  if (!block) return 0;
  *block = (Block){.capacity = bytes, .device = device};
  if (borrow(&block->loan, device, bytes)) return free(block), (Block *)0;
  block->data = data_of(&block->loan);
  return block;
}

SUPPORT void return_block(Block **block) {
  if (is_tensor(&(*block)->loan)) {
    release(&(*block)->loan), free(*block);
    *block = 0;
    return;
  }
  pthread_mutex_lock(&blocks_lock);
  (*block)->next = spare_blocks;
  spare_blocks = *block;
  pthread_mutex_unlock(&blocks_lock);
  *block = 0;
  free_spare_blocks(is_abandoned() ? 0 : __atomic_load_n(&kept_blocks, __ATOMIC_RELAXED));
}
