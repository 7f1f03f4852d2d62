// Stands in for libcuda.so.1, with two GPUs. Its functions are checked against NVIDIA's cuda.h.
//
// It is as strict as the documentation allows: work on a stream runs only when somebody waits for
// it, the host cannot touch a GPU's memory, and that starts as NaN and ends at a guard page.
#include <cuda.h>
#include <dlfcn.h>
#include <sys/mman.h>

#include <algorithm>
#include <functional>
#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "threads.h"
#include "blocks.h"

struct CUctx_st {} contexts[2];

struct CUgraphNode_st {
  const EmulatedKernel *kernel;
  Index grid, block;
  std::vector<std::string> arguments;
};

struct CUgraph_st {
  std::vector<CUgraphNode> nodes;
};

struct CUgraphExec_st {
  std::vector<std::pair<CUgraphNode, CUgraphNode_st>> nodes;
};

namespace {

struct Allocation {
  char *pages;
  size_t length, size;
  CUcontext context;
};

struct Work {
  CUcontext context;
  CUstream stream;
  std::function<const char *()> run;
};

const size_t PAGE = 4096;
std::mutex lock;
thread_local std::vector<CUcontext> stack;
std::map<CUdeviceptr, Allocation> memory;
std::vector<Work> pending;
std::map<std::string, int64_t> counts;
std::string failing;
int failing_status;
const char *cause = "";

CUresult refuse(const char *why, CUresult status = CUDA_ERROR_INVALID_VALUE) { return cause = why, status; }

#define ENTER_ANYWHERE                            \
  std::lock_guard<std::mutex> guard(lock);        \
  counts[__func__]++;                             \
  if (failing == __func__) return failing.clear(), refuse("a planted failure", CUresult(failing_status));
#define ENTER    \
  ENTER_ANYWHERE \
  if (stack.empty()) return refuse("no context is current", CUDA_ERROR_INVALID_CONTEXT);

bool is_allocated(CUdeviceptr start, size_t size) {
  auto after = memory.upper_bound(start);
  if (after == memory.begin()) return false;
  auto &[first, allocation] = *--after;
  return start + size <= first + allocation.size && allocation.context == stack.back();
}

void protect(int access) {
  for (auto &[start, allocation] : memory) {
    if (allocation.context == stack.back()) mprotect(allocation.pages, allocation.length - PAGE, access);
  }
}

CUresult wait_for(std::function<bool(CUstream)> is_wanted) {
  auto first = std::stable_partition(pending.begin(), pending.end(), [&](Work &work) {
    return work.context != stack.back() || !is_wanted(work.stream);
  });
  if (first == pending.end()) return CUDA_SUCCESS;
  const char *why = 0;
  protect(PROT_READ | PROT_WRITE);
  for (auto work = first; work != pending.end() && !why; ++work) why = work->run();
  protect(PROT_NONE);
  pending.erase(first, pending.end());
  return why ? refuse(why, CUDA_ERROR_LAUNCH_FAILED) : CUDA_SUCCESS;
}

CUresult copy(void *target, const void *source, size_t size, CUdeviceptr device, CUstream stream) {
  if (!is_allocated(device, size)) return refuse("a copy is outside the context's memory");
  pending.push_back({stack.back(), stream, [=] { return memcpy(target, source, size), (const char *)0; }});
  return CUDA_SUCCESS;
}

CUresult capture(CUgraphNode_st &node, const CUDA_KERNEL_NODE_PARAMS &p) {
  node = {(EmulatedKernel *)p.func, {p.gridDimX, p.gridDimY, p.gridDimZ}, {p.blockDimX, p.blockDimY, p.blockDimZ}};
  unsigned count = p.blockDimX * p.blockDimY * p.blockDimZ;
  if (!count || !p.gridDimX || !p.gridDimY || !p.gridDimZ) return refuse("a launch is empty");
  if (count > node.kernel->most_threads) return refuse("a block exceeds the kernel's launch bounds");
  for (unsigned i = 0; i < node.kernel->count; i++) node.arguments.emplace_back((char *)p.kernelParams[i], node.kernel->sizes[i]);
  return CUDA_SUCCESS;
}

void launch(CUgraphNode_st node, CUstream stream) {
  counts["stream"] = (intptr_t)stream;
  counts["kernels"]++;
  counts["blocks"] += node.grid.x * node.grid.y * node.grid.z;
  pending.push_back({stack.back(), stream, [=]() mutable {
    std::vector<void *> arguments;
    for (std::string &argument : node.arguments) arguments.push_back(argument.data());
    return run_kernel(node.kernel, arguments.data(), node.grid, node.block);
  }});
}

}  // namespace

extern "C" {

// For tests: how often a function was called, and a failure for its next call.
int64_t emulated_count(const char *name) { return name == std::string("allocations") ? memory.size() : counts[name]; }
void emulated_tally(const char *name) { counts[name]++; }
void emulated_plant(const char *name, int status) { failing = name, failing_status = status; }

CUresult cuInit(unsigned) { ENTER_ANYWHERE return CUDA_SUCCESS; }
// A planted status is the version.
CUresult cuDriverGetVersion(int *version) {
  return *version = failing == __func__ ? (failing.clear(), failing_status) : CUDA_VERSION, CUDA_SUCCESS;
}
CUresult cuGetErrorString(CUresult, const char **text) { return *text = cause, CUDA_SUCCESS; }
CUresult cuDeviceGetCount(int *count) { ENTER_ANYWHERE return *count = 2, CUDA_SUCCESS; }
CUresult cuDeviceGet(CUdevice *device, int index) { ENTER_ANYWHERE return *device = index, CUDA_SUCCESS; }

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice) {
  if (attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) return *value = 9, CUDA_SUCCESS;
  if (attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR) return *value = 0, CUDA_SUCCESS;
  return refuse("an attribute that is not emulated");
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) { ENTER_ANYWHERE return *context = contexts + device, CUDA_SUCCESS; }
CUresult cuCtxPushCurrent(CUcontext context) { ENTER_ANYWHERE return counts["contexts"]++, stack.push_back(context), CUDA_SUCCESS; }
CUresult cuCtxPopCurrent(CUcontext *context) { ENTER return counts["contexts"]--, *context = stack.back(), stack.pop_back(), CUDA_SUCCESS; }
CUresult cuCtxSynchronize() { ENTER return wait_for([](CUstream) { return true; }); }
CUresult cuStreamSynchronize(CUstream stream) { ENTER return wait_for([=](CUstream other) { return other == stream; }); }

// An image is the path of a library that a C++ compiler made of the kernels.
CUresult cuModuleLoadData(CUmodule *module, const void *image) {
  ENTER
  return (*module = (CUmodule)dlopen((const char *)image, RTLD_NOW)) ? CUDA_SUCCESS : refuse(dlerror());
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
  ENTER
  *function = (CUfunction)dlsym(module, ("emulated_" + std::string(name)).c_str());
  return *function ? CUDA_SUCCESS : refuse("no such kernel", CUDA_ERROR_NOT_FOUND);
}

CUresult cuModuleUnload(CUmodule) { ENTER return CUDA_SUCCESS; }

CUresult cuMemAlloc(CUdeviceptr *address, size_t size) {
  ENTER
  if (!size) return refuse("an allocation is empty");
  if (size >> 32) return refuse("out of memory", CUDA_ERROR_OUT_OF_MEMORY);
  size_t room = (size + PAGE - 1) / PAGE * PAGE;
  char *pages = (char *)mmap(0, room + PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  memset(pages, -1, room);
  mprotect(pages, room + PAGE, PROT_NONE);
  *address = CUdeviceptr(pages + room - size) / 16 * 16;
  memory[*address] = {pages, room + PAGE, size, stack.back()};
  return CUDA_SUCCESS;
}

CUresult cuMemFree(CUdeviceptr address) {
  ENTER
  if (!memory.count(address)) return refuse("what is freed is not allocated");
  munmap(memory[address].pages, memory[address].length);
  return memory.erase(address), CUDA_SUCCESS;
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr target, const void *source, size_t size, CUstream stream) {
  ENTER
  counts["uploaded"] += size;
  return copy((void *)target, source, size, target, stream);
}

CUresult cuMemcpyDtoHAsync(void *target, CUdeviceptr source, size_t size, CUstream stream) {
  ENTER return copy(target, (void *)source, size, source, stream);
}

CUresult cuMemcpyHtoD(CUdeviceptr target, const void *source, size_t size) {
  ENTER return copy((void *)target, source, size, target, 0);
}

CUresult cuMemcpyDtoH(void *target, CUdeviceptr source, size_t size) {
  ENTER
  CUresult status = copy(target, (void *)source, size, source, 0);
  return status ? status : wait_for([](CUstream stream) { return !stream; });
}

CUresult cuLaunchKernel(CUfunction function, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by, unsigned bz,
                        unsigned, CUstream stream, void **arguments, void **) {
  ENTER
  CUgraphNode_st node;
  CUresult status = capture(node, {function, gx, gy, gz, bx, by, bz, 0, arguments});
  return status ? status : (launch(node, stream), CUDA_SUCCESS);
}

CUresult cuGraphCreate(CUgraph *graph, unsigned) { ENTER return *graph = new CUgraph_st, CUDA_SUCCESS; }

CUresult cuGraphAddKernelNode(CUgraphNode *node, CUgraph graph, const CUgraphNode *before, size_t count, const CUDA_KERNEL_NODE_PARAMS *p) {
  ENTER
  if (!graph->nodes.empty() && (count != 1 || *before != graph->nodes.back())) return refuse("the graph is not a chain");
  graph->nodes.push_back(*node = new CUgraphNode_st);
  return capture(**node, *p);
}

CUresult cuGraphInstantiate(CUgraphExec *executable, CUgraph graph, unsigned long long) {
  ENTER
  *executable = new CUgraphExec_st;
  for (CUgraphNode node : graph->nodes) (*executable)->nodes.emplace_back(node, *node);
  return CUDA_SUCCESS;
}

CUresult cuGraphExecKernelNodeSetParams(CUgraphExec executable, CUgraphNode node, const CUDA_KERNEL_NODE_PARAMS *p) {
  ENTER
  for (auto &[original, own] : executable->nodes) {
    if (original == node) return capture(own, *p);
  }
  return refuse("the node is not in the graph");
}

CUresult cuGraphLaunch(CUgraphExec executable, CUstream stream) {
  ENTER
  for (auto &[original, own] : executable->nodes) launch(own, stream);
  return CUDA_SUCCESS;
}

CUresult cuGraphExecDestroy(CUgraphExec executable) { ENTER return delete executable, CUDA_SUCCESS; }

CUresult cuGraphDestroy(CUgraph graph) {
  ENTER
  for (CUgraphNode node : graph->nodes) delete node;
  return delete graph, CUDA_SUCCESS;
}
}
