/* A call's work for the GPU. Launches are only queued, and `finish` runs them and waits. So the GPU
   never runs while the host's code does, and a queue that repeats can become a CUDA graph.

   The generated file defines `kernel_table`, `fault_sites`, IMAGE_OFFSET and ARCHITECTURE. */

enum { KERNELS = sizeof kernel_table / sizeof *kernel_table, CLEAR_KERNEL = 0, COPY_KERNEL = 1 };
enum { MOST_LAUNCHES = 2048, MOST_WORDS = 32768, MOST_ARGUMENTS = 512, MOST_RETIRED = 2048, REPLAYS = 8, WORTH_A_GRAPH = 3 };

/* An argument of a kernel, in the first bytes of a word. */
#define ARGUMENT(T, value) (union { uint64_t word[1]; struct { T x; char rest[8]; } as; }){.as = {value}}.word[0]

typedef struct {
  int kernel, words;
  unsigned grid[3], block[3];
} Launch;

typedef struct {
  int count, size;
  Launch *launches;
  uint64_t *words; /* The arguments of all launches, end to end. */
} Queue;

/* Launches that have run before. From the second time on they have a graph, which has `words`. */
typedef struct {
  Queue queue;
  CUgraph graph;
  CUgraphExec executable;
  CUgraphNode *nodes;
} Replay;

/* As in device.h. Sites count from one. */
typedef struct {
  int64_t site, values[FAULT_VALUES];
} DeviceFault;

typedef struct Session {
  struct Session *next;
  struct Resident *resident;
  CUstream stream;
  CUdeviceptr fault;
  int is_fault_clear, may_fault, has_failed, oldest, blocks_taken;
  Queue queue;
  Replay replays[REPLAYS];
  /* References that the call has dropped, but whose memory the queue may still use. */
  int retired_count;
  int64_t retired_bytes;
  Value retired[MOST_RETIRED];
} Session;

/* A module on one device. Modules that differ only in their weights share this library. */
typedef struct Resident {
  struct Resident *next;
  const char *source;
  int device;
  CUdeviceptr weights;
  Value loan; /* If the weights' memory is borrowed. */
  CUmodule module;
  CUfunction kernels[KERNELS];
  Session *idle;
} Resident;

static Resident *residents;
static pthread_mutex_t residents_lock = PTHREAD_MUTEX_INITIALIZER;
static __thread Session *session;

/* For 0 <= a < 2^63, a / |divisor| is (a + the high word of a * multiplier) >> shift. */
typedef struct {
  uint64_t multiplier;
  int shift;
} Reciprocal;

SUPPORT Reciprocal reciprocal_of(int64_t divisor) {
  uint64_t size = divisor < 0 ? -(uint64_t)divisor : (uint64_t)divisor;
  if (size < 2) return (Reciprocal){0, 0};
  int shift = 64 - __builtin_clzll(size - 1);
  return (Reciprocal){(uint64_t)(((unsigned __int128)((1ull << shift) - size) << 64) / size) + 1, shift};
}

/* Running a queue */

static CUDA_KERNEL_NODE_PARAMS parameters_of(const Launch *launch, uint64_t *words, void **arguments) {
  for (int i = 0; i < launch->words; i++) arguments[i] = words + i;
  const unsigned *grid = launch->grid, *block = launch->block;
  return (CUDA_KERNEL_NODE_PARAMS){
      session->resident->kernels[launch->kernel], grid[0], grid[1], grid[2], block[0], block[1], block[2], 0, arguments};
}

static int launch_each(const Queue *queue) {
  void *arguments[MOST_ARGUMENTS];
  uint64_t *words = queue->words;
  for (int i = 0; i < queue->count; words += queue->launches[i++].words) {
    CUDA_KERNEL_NODE_PARAMS p = parameters_of(&queue->launches[i], words, arguments);
    if (CUDA(cuLaunchKernel, p.func, p.gridDimX, p.gridDimY, p.gridDimZ, p.blockDimX, p.blockDimY, p.blockDimZ, 0,
             session->stream, arguments, 0)) return -1;
  }
  return 0;
}

static void forget(Replay *replay) {
  if (replay->executable) driver.cuGraphExecDestroy(replay->executable);
  if (replay->graph) driver.cuGraphDestroy(replay->graph);
  free(replay->queue.launches), free(replay->queue.words), free(replay->nodes);
  *replay = (Replay){0};
}

static int remember(Replay *replay, const Queue *queue) {
  forget(replay);
  if (!(replay->queue.launches = allocate(queue->count * sizeof(Launch)))) return -1;
  if (!(replay->queue.words = allocate(queue->size * sizeof(uint64_t)))) return -1;
  if (!(replay->nodes = allocate(queue->count * sizeof(CUgraphNode)))) return -1;
  memcpy(replay->queue.launches, queue->launches, queue->count * sizeof(Launch));
  replay->queue.count = queue->count;
  return 0;
}

/* Make the graph, a chain of kernels, or update the kernels whose arguments have changed. */
static int update_graph(Replay *replay, const Queue *queue) {
  int is_new = !replay->executable;
  if (is_new && CUDA(cuGraphCreate, &replay->graph, 0)) return -1;
  void *arguments[MOST_ARGUMENTS];
  for (int i = 0, at = 0; i < queue->count; at += queue->launches[i++].words) {
    if (!is_new && !memcmp(queue->words + at, replay->queue.words + at, queue->launches[i].words * sizeof(uint64_t))) continue;
    CUDA_KERNEL_NODE_PARAMS parameters = parameters_of(&queue->launches[i], queue->words + at, arguments);
    CUgraphNode *node = replay->nodes + i;
    if (is_new ? CUDA(cuGraphAddKernelNode, node, replay->graph, i ? node - 1 : 0, i > 0, &parameters)
               : CUDA(cuGraphExecKernelNodeSetParams, replay->executable, *node, &parameters)) return -1;
  }
  memcpy(replay->queue.words, queue->words, queue->size * sizeof(uint64_t));
  return is_new && CUDA(cuGraphInstantiate, &replay->executable, replay->graph, 0);
}

static int start_queue(const Queue *queue) {
  if (queue->count < WORTH_A_GRAPH) return launch_each(queue);
  for (Replay *replay = session->replays; replay < session->replays + REPLAYS; replay++) {
    if (replay->queue.count != queue->count || memcmp(replay->queue.launches, queue->launches, queue->count * sizeof(Launch))) continue;
    if (update_graph(replay, queue)) return forget(replay), -1;
    return CUDA(cuGraphLaunch, replay->executable, session->stream);
  }
  session->oldest = (session->oldest + 1) % REPLAYS;
  return remember(&session->replays[session->oldest], queue) || launch_each(queue);
}

static int run_queue(void) {
  static const DeviceFault none;
  DeviceFault found = none;
  CUstream stream = session->stream;
  if (!session->is_fault_clear && CUDA(cuMemcpyHtoDAsync, session->fault, &none, sizeof none, stream)) return -1;
  session->is_fault_clear = 0;
  if (start_queue(&session->queue) || (session->may_fault && CUDA(cuMemcpyDtoHAsync, &found, session->fault, sizeof found, stream))) {
    driver.cuStreamSynchronize(stream); /* Kernels that have started must end before their memory is released. */
    return -1;
  }
  if (CUDA(cuStreamSynchronize, stream)) return -1;
  if ((session->is_fault_clear = !found.site)) return 0;
  Fault fault = fault_sites[found.site];
  memcpy(fault.values, found.values, sizeof fault.values);
  return raise_fault(&fault), -1;
}

/* Once this has failed it keeps failing, so a caller that cannot report errors may ignore one. */
SUPPORT int finish(void) {
  if (session->queue.count && !session->has_failed) session->has_failed = ON_DEVICE(session->resident->device, run_queue());
  session->queue.count = session->queue.size = session->may_fault = session->retired_bytes = 0;
  while (session->retired_count) {
    Value last = session->retired[--session->retired_count]; /* A destructor may call us again. */
    release(&last);
  }
  return -session->has_failed;
}

/* Release `value` once the kernels that are queued have run. */
SUPPORT void retire(Value *value) {
  if (session && session->retired_count == MOST_RETIRED) finish();
  if (!session || !session->queue.count || value->type_index < kTVMFFIStaticObjectBegin) return release(value);
  if (is_tensor(value)) session->retired_bytes += bytes_in(value);
  session->retired[session->retired_count++] = *value;
  *value = (Value){0};
}

/* `extents` are those of the grid and then of a block. The fault's address goes before `words`. */
SUPPORT int enqueue(int kernel, const int64_t *extents, int count, const uint64_t *words) {
  static const int64_t limits[] = {INT32_MAX, 65535, 65535, 1024, 1024, 64};
  for (int i = 0; i < 6; i++) {
    if (extents[i] <= 0) return 0;
  }
  for (int i = 0; i < 6; i++) {
    if (extents[i] <= limits[i]) continue;
    return raise_error("ValueError", "%sIdx.%c of %s has the extent %lld, but a GPU allows %lld", i < 3 ? "block" : "thread",
                       "xyz"[i % 3], kernel_table[kernel].name, (long long)extents[i], (long long)limits[i]);
  }
  if (extents[3] * extents[4] * extents[5] > 1024) {
    return raise_error("ValueError", "a block of %s has more than the 1024 threads that a GPU allows", kernel_table[kernel].name);
  }
  Queue *queue = &session->queue;
  if ((queue->count == MOST_LAUNCHES || queue->size + count >= MOST_WORDS) && finish()) return -1;
  queue->launches[queue->count++] = (Launch){kernel, count + 1, {extents[0], extents[1], extents[2]}, {extents[3], extents[4], extents[5]}};
  queue->words[queue->size++] = session->fault;
  for (int i = 0; i < count; i++) queue->words[queue->size++] = words[i];
  session->may_fault |= kernel_table[kernel].may_fault;
  return 0;
}

/* Copy between the host and the device, after all that is queued. */
SUPPORT int exchange(void *device, void *host, int64_t bytes, int is_upload) {
  if (finish()) return -1;
  CUstream stream = session->stream;
  return bytes && ON_DEVICE(session->resident->device,
                            (is_upload ? CUDA(cuMemcpyHtoDAsync, (CUdeviceptr)device, host, (size_t)bytes, stream)
                                       : CUDA(cuMemcpyDtoHAsync, host, (CUdeviceptr)device, (size_t)bytes, stream)) ||
                                CUDA(cuStreamSynchronize, stream));
}

/* Modules and sessions */

static void free_session(Session *idle) {
  for (int i = 0; i < REPLAYS; i++) forget(&idle->replays[i]);
  if (idle->fault) driver.cuMemFree(idle->fault);
  free(idle->queue.launches), free(idle->queue.words), free(idle);
}

static void free_resident(Resident *resident) {
  CUcontext context;
  if (driver.cuCtxPushCurrent(contexts[resident->device])) return;
  for (Session *idle; (idle = resident->idle); free_session(idle)) resident->idle = idle->next;
  if (resident->weights && !is_tensor(&resident->loan)) driver.cuMemFree(resident->weights);
  release(&resident->loan);
  if (resident->module) driver.cuModuleUnload(resident->module);
  driver.cuCtxPopCurrent(&context);
  free(resident);
}

static int allocate_weights(Resident *resident) {
  if (!has_lender()) return CUDA(cuMemAlloc, &resident->weights, IMAGE_OFFSET);
  if (borrow(&resident->loan, resident->device, IMAGE_OFFSET)) return -1;
  resident->weights = (CUdeviceptr)data_of(&resident->loan);
  return 0;
}

/* The kernels' image follows the weights. */
static int upload_module(Resident *resident, CUstream stream) {
  if (CUDA(cuModuleLoadData, &resident->module, resident->source + IMAGE_OFFSET)) return -1;
  for (int i = 0; i < KERNELS; i++) {
    if (CUDA(cuModuleGetFunction, &resident->kernels[i], resident->module, kernel_table[i].name)) return -1;
  }
  return IMAGE_OFFSET && (allocate_weights(resident) ||
                          CUDA(cuMemcpyHtoDAsync, resident->weights, resident->source, IMAGE_OFFSET, stream) ||
                          CUDA(cuStreamSynchronize, stream));
}

static Resident *find_resident(const char *source, int device, CUstream stream) {
  Resident *resident = residents;
  while (resident && (resident->source != source || resident->device != device)) resident = resident->next;
  if (resident || open_device(device) || !(resident = allocate(sizeof *resident))) return resident;
  *resident = (Resident){residents, source, device};
  if (ON_DEVICE(device, upload_module(resident, stream))) return free_resident(resident), (Resident *)0;
  return residents = resident;
}

static int prepare_session(Session *fresh) {
  if ((fresh->queue.launches = allocate(MOST_LAUNCHES * sizeof(Launch))) &&
      (fresh->queue.words = allocate(MOST_WORDS * sizeof(uint64_t))) &&
      !CUDA(cuMemAlloc, &fresh->fault, sizeof(DeviceFault))) return 0;
  return free_session(fresh), -1;
}

static Session *take_session(Resident *resident) {
  Session *taken = resident->idle;
  if (taken) return resident->idle = taken->next, taken;
  if (!(taken = allocate(sizeof *taken))) return 0;
  *taken = (Session){.resident = resident};
  return ON_DEVICE(resident->device, prepare_session(taken)) ? 0 : taken;
}

/* The device number of the first tensor that is on a GPU, or -1. */
static int device_among(const Value *values, int64_t count) {
  int device = -1;
  for (const Value *value = values; device < 0 && value < values + count; value++) {
    if (value->type_index == kTVMFFIArray) device = device_among(field_of(value, 0), length_of(value));
    if (is_tensor(value) && tensor_of(value)->device.device_type == kDLCUDA) device = tensor_of(value)->device.device_id;
  }
  return device;
}

/* A function that is called from its own module shares its caller's session. */
SUPPORT int open_session(const char *source, const Value *args, int count) {
  int device = device_among(args, count);
  if (device < 0) device = session ? session->resident->device : 0;
  CUstream stream = TVMFFIEnvGetStream(kDLCUDA, device);
  if (session && session->resident->source == source && session->resident->device == device && session->stream == stream) return 0;
  if (session && finish()) return -1;
  pthread_mutex_lock(&residents_lock);
  Resident *resident = find_resident(source, device, stream);
  Session *taken = resident ? take_session(resident) : 0;
  pthread_mutex_unlock(&residents_lock);
  if (!taken) return -1;
  session = taken;
  session->stream = stream;
  return 0;
}

/* After `finish`. */
SUPPORT void close_session(Session *outer) {
  session->has_failed = 0;
  if (session == outer) return;
  keep_blocks_for_call(session->blocks_taken);
  session->blocks_taken = 0;
  pthread_mutex_lock(&residents_lock);
  session->next = session->resident->idle;
  session->resident->idle = session;
  pthread_mutex_unlock(&residents_lock);
  session = outer;
}

/* (address): the weights there are about to be freed, so their copies can go too. */
TVM_FFI_DLL_EXPORT int __tvm_ffi___tvmscript_evict(void *self, const Value *args, int32_t count, Value *result) {
  pthread_mutex_lock(&residents_lock);
  for (Resident **link = &residents, *each; (each = *link);) {
    if (each->source == (const char *)args[0].v_int64) {
      *link = each->next;
      free_resident(each);
    } else {
      link = &each->next;
    }
  }
  pthread_mutex_unlock(&residents_lock);
  free_spare_blocks(0);
  return 0;
}
