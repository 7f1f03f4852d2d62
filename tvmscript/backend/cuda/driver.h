/* NVIDIA's driver, and memory from it. The driver is loaded by the first call, so that a library
   loads on any machine and can say what is missing there. */
#include <cuda.h>
#include <dlfcn.h>
#include <stdarg.h>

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
  int is_foreign = status == CUDA_ERROR_NO_BINARY_FOR_GPU || status == CUDA_ERROR_UNSUPPORTED_PTX_VERSION;
  return raise_error(status == CUDA_ERROR_OUT_OF_MEMORY ? "MemoryError" : "RuntimeError", "%s failed: %s%s", call,
                     text ? text : "unknown error",
                     is_foreign ? "; the kernels are built for " ARCHITECTURE ": compile them with this GPU's -arch" : "");
}

#define CUDA(name, ...) check_status(driver.name(__VA_ARGS__), #name)

static int load_driver(void) {
  void *library = dlopen(DRIVER_LIBRARY, RTLD_NOW);
  if (!library) {
    return raise_error("RuntimeError", "NVIDIA's driver cannot be loaded (%s): install it, or use the target \"c\"", dlerror());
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

/* Allocating and freeing both stall a GPU, so blocks of its memory are cached. A result's user
   may have queued work on it, so a block is reused only by calls on the same stream. */
typedef struct Block {
  struct Block *next;
  char *data;
  int64_t capacity;
  int device;
  CUstream stream;
} Block;

enum { MOST_SPARE_BLOCKS = 32 };
static Block *spare_blocks; /* The most recently returned block is first. */
static pthread_mutex_t blocks_lock = PTHREAD_MUTEX_INITIALIZER;

/* This runs in destructors, which cannot raise. What fails here fails the next call as well. */
SUPPORT void free_spare_blocks(int kept) {
  pthread_mutex_lock(&blocks_lock);
  Block **link = &spare_blocks;
  for (; *link && kept; kept--) link = &(*link)->next;
  Block *surplus = *link;
  *link = 0;
  pthread_mutex_unlock(&blocks_lock);
  for (Block *block; (block = surplus); free(block)) {
    CUcontext context;
    surplus = block->next;
    if (driver.cuCtxPushCurrent(contexts[block->device])) continue;
    driver.cuCtxSynchronize();
    driver.cuMemFree((CUdeviceptr)block->data);
    driver.cuCtxPopCurrent(&context);
  }
}

static int allocate_block(Block *block) {
  CUdeviceptr address = 0;
  CUresult status = driver.cuMemAlloc(&address, (size_t)block->capacity);
  if (status == CUDA_ERROR_OUT_OF_MEMORY) {
    free_spare_blocks(0);
    status = driver.cuMemAlloc(&address, (size_t)block->capacity);
  }
  block->data = (char *)address;
  return check_status(status, "cuMemAlloc");
}

SUPPORT Block *take_block(int device, CUstream stream, int64_t bytes) {
  if (bytes < 0) return raise_error("MemoryError", "a tensor is too large to allocate"), (Block *)0;
  bytes = bytes ? (bytes + 15) / 16 * 16 : 16;
  pthread_mutex_lock(&blocks_lock);
  Block **best = 0;
  for (Block **link = &spare_blocks, *each; (each = *link); link = &each->next) {
    int fits = each->device == device && each->stream == stream && bytes <= each->capacity && each->capacity <= 2 * bytes;
    if (fits && (!best || each->capacity < (*best)->capacity)) best = link;
  }
  Block *block = best ? *best : 0;
  if (block) *best = block->next;
  pthread_mutex_unlock(&blocks_lock);
  if (block || !(block = allocate(sizeof *block))) return block;
  *block = (Block){0, 0, bytes, device, stream};
  if (!ON_DEVICE(device, allocate_block(block))) return block;
  free(block);
  return 0;
}

SUPPORT void return_block(Block **block) {
  pthread_mutex_lock(&blocks_lock);
  (*block)->next = spare_blocks;
  spare_blocks = *block;
  pthread_mutex_unlock(&blocks_lock);
  *block = 0;
  free_spare_blocks(is_abandoned() ? 0 : MOST_SPARE_BLOCKS);
}
