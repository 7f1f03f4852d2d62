/* Tensors on a GPU: replacements for the functions of runtime.h that read or write elements, or
   pass them to other code. */

enum { MOST_AXES = 16, VECTOR_BYTES = 16, THREADS = 256 };

INLINE int is_on_host(const Value *value) { return tensor_of(value)->device.device_type == kDLCPU; }

/* With so many bytes in retired tensors, waiting for them is better than allocating more. */
enum { WORTH_A_WAIT = 64 << 20 };

SUPPORT Block *device_arena_take(int64_t bytes) {
  if (bytes < 0 || bytes >> 60) return raise_error("MemoryError", "a tensor is too large to allocate"), (Block *)0;
  bytes = bytes ? (bytes + VECTOR_BYTES - 1) / VECTOR_BYTES * VECTOR_BYTES : VECTOR_BYTES;
  int device = session->resident->device;
  Block *block = has_lender() ? 0 : take_spare_block(device, session->stream, bytes, 2 * bytes);
  if (!block && session->retired_bytes >= WORTH_A_WAIT) return finish() ? 0 : device_arena_take(bytes);
  if (has_lender()) return borrowed_block(device, bytes);
  session->blocks_taken++;
  return block ? block : new_block(device, session->stream, bytes);
}

/* A tensor in a block. The block is returned to the cache when the tensor is freed. */
typedef struct {
  DLManagedTensor managed;
  Block *block;
  Value layout; /* Has the shape and the strides. */
} DeviceTensor;

static void delete_device_tensor(DLManagedTensor *managed) {
  DeviceTensor *tensor = managed->manager_ctx;
  if (tensor->block) return_block(&tensor->block);
  release(&tensor->layout);
  free(tensor);
}

SUPPORT int device_make_tensor(Value *out, DLDataType dtype, int ndim, const int64_t *shape, void *data, void *owner) {
  DeviceTensor *tensor = allocate(sizeof *tensor);
  if (!tensor) return -1;
  *tensor = (DeviceTensor){{.manager_ctx = tensor, .deleter = delete_device_tensor}};
  if (make_tensor(&tensor->layout, dtype, ndim, shape, tensor, owner) ||
      (!data && !(tensor->block = device_arena_take(bytes_in(&tensor->layout))))) {
    return delete_device_tensor(&tensor->managed), -1;
  }
  DLTensor *described = &tensor->managed.dl_tensor;
  *described = *tensor_of(&tensor->layout);
  described->data = data ? data : tensor->block->data;
  described->device = (DLDevice){kDLCUDA, session->resident->device};
  out->type_index = kTVMFFITensor;
  return TVMFFITensorFromDLPack(&tensor->managed, 0, 0, &out->v_ptr);
}

/* For the kernels of device.h, whose threads stride over `count` items. */
static int enqueue_over(int kernel, int64_t count, int size, const uint64_t *words) {
  int64_t blocks = (count + THREADS - 1) / THREADS;
  return enqueue(kernel, (int64_t[]){blocks < 65536 ? blocks : 65536, 1, 1, THREADS, 1, 1}, size, words);
}

SUPPORT void device_clear(void *data, int64_t bytes) {
  enqueue_over(CLEAR_KERNEL, (bytes + VECTOR_BYTES - 1) / VECTOR_BYTES, 2, (uint64_t[]){(uint64_t)data, bytes});
}

/* As `transfer`. The words after the first four are the kernel's `Layout`. */
SUPPORT int device_transfer(const Value *strided, void *packed, int outwards) {
  const DLTensor *tensor = tensor_of(strided);
  int64_t size = itemsize_of(tensor->dtype), unit = size & -size & 15 ? size & -size : 16;
  while (((uintptr_t)data_of(strided) | (uintptr_t)packed) % unit) unit /= 2;
  uint64_t words[6 + 2 * MOST_AXES] = {(uint64_t)data_of(strided), (uint64_t)packed, bytes_in(strided) / unit, outwards, unit};
  uint64_t *axes = words + 5, *pair = words + 6;
  for (int axis = tensor->ndim; axis >= 0; axis--) { /* The units of an element come first. */
    int64_t extent = axis == tensor->ndim ? size / unit : tensor->shape[axis];
    if (extent == 1) continue;
    if (++*axes > MOST_AXES) return raise_error("ValueError", "a GPU cannot copy a tensor of more than %d axes", MOST_AXES);
    *pair++ = extent;
    *pair++ = axis == tensor->ndim ? unit : stride_of(tensor, axis) * size;
  }
  return enqueue_over(COPY_KERNEL, words[2], sizeof words / sizeof *words, words);
}

SUPPORT int device_copy_tensor(Value *out, const Value *source) {
  const DLTensor *tensor = tensor_of(source);
  return device_make_tensor(out, tensor->dtype, tensor->ndim, tensor->shape, 0, 0) || device_transfer(source, data_of(out), 0);
}

SUPPORT void device_copy_elements(void *packed, const Value *source) {
  if (device_transfer(source, packed, 0)) session->has_failed = 1;
}

/* The tensor, or a copy of it, aligned for our own kernels, which load whole vectors. */
SUPPORT const Value *aligned_form(const Value *value, Value *spare) {
  return (uintptr_t)data_of(value) % VECTOR_BYTES == 0 ? value : device_copy_tensor(spare, value) ? 0 : spare;
}

SUPPORT void device_write_back(const Value *value, const Value *packed) {
  if (device_transfer(value, data_of(packed), 1)) session->has_failed = 1;
}

SUPPORT int device_retain(Value *out, const Value *value) {
  if (value->type_index != kTVMFFIDLTensorPtr || is_on_host(value)) return retain(out, value);
  return device_copy_tensor(out, value) ? retire(out), -1 : 0;
}

SUPPORT void retire_all(Value *values, int count) {
  for (int i = 0; i < count; i++) retire(values + i);
}

SUPPORT int device_check_tensor(const Value *value, const DLDataType *dtype, const char *wanted, int ndim, const char *what) {
  if (!is_tensor(value)) return refuse_value(value, what, "be a tensor");
  DLTensor tensor = *tensor_of(value);
  int index = session->resident->device;
  if (tensor.device.device_type != kDLCUDA || tensor.device.device_id != index) {
    const char *found = is_on_host(value) ? "cpu" : tensor.device.device_type == kDLCUDA ? "cuda" : "device";
    return raise_error("ValueError", "%s must be on cuda:%d, not on %s:%d; copy it with tvmscript.runtime.tensor(x, tvmscript.cuda(%d))",
                       what, index, found, tensor.device.device_id, index);
  }
  tensor.device.device_type = kDLCPU; /* The other checks are the same. */
  return check_tensor(&(Value){.type_index = kTVMFFIDLTensorPtr, .v_ptr = &tensor}, dtype, wanted, ndim, what);
}

SUPPORT int device_truth_of(const Value *value, int *truth) {
  if (!is_tensor(value)) return truth_of(value, truth);
  if (device_check_tensor(value, 0, "", -1, "a condition")) return -1;
  uint64_t element = 0;
  DLTensor copy = *tensor_of(value);
  copy.data = &element, copy.byte_offset = 0, copy.device.device_type = kDLCPU;
  if (bytes_in(value) <= (int64_t)sizeof element && exchange(data_of(value), &element, bytes_in(value), 0)) return -1;
  return truth_of(&(Value){.type_index = kTVMFFIDLTensorPtr, .v_ptr = &copy}, truth);
}

SUPPORT int device_check_pointer(const Value *value, const char *what) {
  return is_tensor(value) ? device_check_tensor(value, 0, "", -1, what) : check_pointer(value, what);
}

/* For `make_tuple` or `make_closure`, which would copy a bare DLTensor on the host. */
SUPPORT int device_gather(int (*make)(Value *, const Value *, int), Value *out, const Value *fields, int count) {
  Value owned[count + 1];
  int kept = 0;
  for (owned[0] = (Value){0}; kept < count && !device_retain(owned + kept, fields + kept);) owned[++kept] = (Value){0};
  int status = kept < count || make(out, owned, count);
  retire_all(owned, kept);
  return status;
}

/* If the call moves to another thread, it cannot go on with this one's session. */
SUPPORT int device_recursive_call(TVMFFISafeCallType body, void *self, const Value *args, int32_t count, Value *result) {
  return session && stack_is_used_up() && finish() ? -1 : recursive_call(body, self, args, count, result);
}

/* Replace the host's tensors in `value` with copies on the device. */
static int move_to_device(Value *value) {
  Value moved = {0}, spare = {0};
  int status = 0;
  if (is_tensor(value) && is_on_host(value)) {
    const DLTensor *tensor = tensor_of(value);
    const Value *packed = is_packed(value) ? value : copy_tensor(&spare, value) ? 0 : &spare;
    status = !packed || device_make_tensor(&moved, tensor->dtype, tensor->ndim, tensor->shape, 0, 0) ||
             exchange(data_of(&moved), data_of(packed), bytes_in(value), 1);
    release(&spare);
  } else if (value->type_index == kTVMFFIArray) {
    int count = (int)length_of(value), done = 0;
    Value *fields = allocate((count + 1) * sizeof(Value));
    for (status = !fields; !status && done < count; done++) {
      fields[done] = (Value){0};
      status = retain(fields + done, field_of(value, done)) || move_to_device(fields + done);
    }
    status = status || call_global(&moved, "ffi.Array", fields, count);
    release_all(fields, done);
    free(fields);
  } else {
    return 0;
  }
  release(value);
  *value = moved;
  return status;
}

/* Other code may queue work of its own on the tensors, on any stream. */
SUPPORT int device_call_value(Value *out, const Value *function, const Value *args, int count) {
  return finish() || call_value(out, function, args, count) ||
         ON_DEVICE(session->resident->device, CUDA(cuCtxSynchronize)) || move_to_device(out);
}

/* A PrimFunc that calls by name runs on the host, so its bare tensors are there. Another PrimFunc
   of the module expects them on the device. */
SUPPORT int device_call_global(Value *out, const char *name, const Value *args, int count) {
  for (int i = 0; i < count; i++) {
    if (args[i].type_index == kTVMFFIDLTensorPtr) tensor_of(args + i)->device.device_type = kDLCPU;
  }
  if (!find_own(name)) return call_global(out, name, args, count);
  Value moved[count + 1];
  int status = 0, done = 0;
  for (; !status && done < count; done++) moved[done] = args[done], status = move_to_device(moved + done);
  status = status || call_global(out, name, moved, count);
  for (int i = 0; !status && i < count; i++) {
    if (!is_tensor(args + i)) continue;
    Value packed = {0};
    status = copy_tensor(&packed, args + i) || exchange(data_of(moved + i), data_of(&packed), bytes_in(&packed), 0);
    if (!status) write_back(args + i, &packed);
    release(&packed);
  }
  release_all(moved, done);
  return status;
}

SUPPORT int device_report(const char *handler, const char *kind, const char *text, const Value *args, int count) {
  return finish() || report(handler, kind, text, args, count);
}

/* For a PrimFunc that runs on the host: a copy of `bytes` of the device's memory. */
SUPPORT int download(void **copy, void *data, int64_t bytes) {
  return !(*copy = allocate(bytes ? bytes : 1)) || exchange(data, *copy, bytes, 0);
}

INLINE void free_copy(void **copy) { free(*copy); }

/* Free a PrimFunc's own buffer at the end of its scope, once the queued kernels have run. */
SUPPORT void finish_with(Block **block) {
  if (*block) finish(), return_block(block);
}

#undef DEVICE_TYPE
#define DEVICE_TYPE kDLCUDA
#define Arena Block
#define arena_take device_arena_take
#define arena_return return_block
#define make_tensor device_make_tensor
#define copy_tensor device_copy_tensor
#define clear device_clear
#define read_bytes(host, data, bytes) exchange(data, host, bytes, 0)
#define write_back device_write_back
#define retain device_retain
#define release retire
#define release_all retire_all
#define check_tensor device_check_tensor
#define truth_of device_truth_of
#define call_value device_call_value
#define call_global device_call_global
#define report device_report
#define copy_elements device_copy_elements
#define check_pointer device_check_pointer
#define make_tuple(...) device_gather(make_tuple, __VA_ARGS__)
#define make_closure(...) device_gather(make_closure, __VA_ARGS__)
#define recursive_call device_recursive_call
