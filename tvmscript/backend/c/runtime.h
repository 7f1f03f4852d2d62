/* What compiled Relax functions need at run time, on the C interface of tvm-ffi alone.
   Functions that can fail return nonzero, having raised an error or recorded a fault. */
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <tvm/ffi/c_api.h>
#ifdef __GLIBC__
#include <malloc.h>
#endif

#define SUPPORT static __attribute__((noinline, unused))

/* For a long function that only checks and calls. Optimising it would gain nothing, and take time
   that grows with the square of its length. */
#ifdef __clang__
#define UNOPTIMISED __attribute__((noinline, optnone))
#else
#define UNOPTIMISED __attribute__((optimize("O0")))
#endif

typedef TVMFFIAny Value;

/* For the target "ext_dev": the processor runs the kernels, on an extension's memory. */
#ifndef ON_EXT_DEV
#define ON_EXT_DEV 0
#endif
#define DEVICE_TYPE (ON_EXT_DEV ? kDLExtDev : kDLCPU)

SUPPORT void raise_fault(const Fault *fault) {
  char text[1024];
  size_t length = 0;
  int used = 0;
  for (const char *at = fault->message; *at && length < sizeof text - 24; at++) {
    if (at[0] == '{' && at[1] == '}' && used < FAULT_VALUES) {
      length += (size_t)sprintf(text + length, "%lld", (long long)fault->values[used++]);
      at++;
    } else {
      text[length++] = *at;
    }
  }
  /* A message that is cut short must not end inside a character. */
  for (int is_cut = length >= sizeof text - 24; is_cut && length && text[length - 1] & 0x80;) length--;
  text[length] = 0;
  TVMFFIErrorSetRaisedFromCStr(fault->kind, text);
}

SUPPORT int refuse(const char *kind, const char *what, const char *wanted, const char *found) {
  const char *parts[] = {what, " must ", wanted, ", not ", found};
  TVMFFIErrorSetRaisedFromCStrParts(kind, parts, 5);
  return -1;
}

INLINE void *payload(const Value *value) { return (char *)value->v_obj + sizeof(TVMFFIObject); }
INLINE Value object(int32_t type, void *handle) { return (Value){.type_index = type, .v_ptr = handle}; }

INLINE int is_tensor(const Value *value) {
  return value->type_index == kTVMFFITensor || value->type_index == kTVMFFIDLTensorPtr;
}

SUPPORT void release(Value *value) {
  if (value->type_index >= kTVMFFIStaticObjectBegin) TVMFFIObjectDecRef(value->v_obj);
  *value = (Value){0};
}

SUPPORT void release_all(Value *values, int count) {
  for (int i = 0; i < count; i++) release(&values[i]);
}

SUPPORT int refuse_value(const Value *value, const char *what, const char *wanted) {
  int32_t type = value->type_index;
  const char *found = is_tensor(value) ? "a tensor"
                      : type == kTVMFFIArray ? "a tuple"
                      : type == kTVMFFIOpaquePyObject ? "another Python object"
                                                      : TVMFFIGetTypeInfo(type)->type_key.data;
  return refuse("TypeError", what, wanted, found);
}

/* Memory */

SUPPORT void *allocate(int64_t bytes) {
  const int64_t huge_page = 2 << 20;
  void *memory = 0;
  if (bytes < 0 || posix_memalign(&memory, 64, (size_t)bytes)) {
    TVMFFIErrorSetRaisedFromCStr("MemoryError", "a tensor is too large to allocate");
    return 0;
  }
#ifdef MADV_HUGEPAGE
  if (bytes >= 2 * huge_page) {
    uintptr_t start = ((uintptr_t)memory + 4095) & ~(uintptr_t)4095;
    madvise((void *)start, (size_t)bytes - 4096, MADV_HUGEPAGE);
  }
#endif
  return memory;
}

INLINE void clear(void *data, int64_t bytes) { memset(data, 0, (size_t)bytes); }

/* An arena holds a call's intermediate tensors, or one large tensor. As many as a call needs are
   cached for reuse, because fresh pages cost more than most kernels. A call takes one out of the
   cache, so calls on several threads never share one. */
typedef struct {
  int64_t capacity;
  /* Against 4K aliasing: a load waits for a recent store at the same offset in another page, which
     can halve a kernel's speed. Large blocks from malloc all start near a page's beginning, so our
     data starts half a page further on. */
  char gap[2048];
  char data[] __attribute__((aligned(64)));
} Arena;

enum { SPARE_ARENAS = ARENAS_OF_A_CALL + 2, LARGE_TENSOR = 1 << 17 };
static Arena *spare_arenas[SPARE_ARENAS];

/* How many handles to this library Python has made and dropped. When none is left, the cached arenas
   are freed. Other hosts make no handles, and keep them. */
static int64_t handles_made, handles_dropped;

INLINE int is_abandoned(void) {
  int64_t dropped = __atomic_load_n(&handles_dropped, __ATOMIC_SEQ_CST);
  return dropped && dropped == __atomic_load_n(&handles_made, __ATOMIC_SEQ_CST);
}

SUPPORT void free_spare_arenas(void) {
  int had_any = 0;
  for (int i = 0; i < SPARE_ARENAS; i++) {
    Arena *arena = __atomic_exchange_n(&spare_arenas[i], 0, __ATOMIC_ACQUIRE);
    had_any |= arena && arena->capacity >= LARGE_TENSOR;
    free(arena);
  }
#ifdef __GLIBC__ /* It would keep the pages of blocks under 32 MiB. */
  if (had_any) malloc_trim(0);
#endif
}

/* Put an arena first in the cache. If that is full, the oldest is freed. */
SUPPORT void arena_return(Arena **taken) {
  for (int i = 0; i < SPARE_ARENAS && *taken; i++) *taken = __atomic_exchange_n(&spare_arenas[i], *taken, __ATOMIC_ACQ_REL);
  free(*taken);
  *taken = 0;
  if (is_abandoned()) free_spare_arenas(); /* A result has outlived its module. */
}

/* The first cached arena whose capacity is from `least` to `most`. */
SUPPORT Arena *spare_arena(int64_t least, int64_t most) {
  for (int i = 0; i < SPARE_ARENAS; i++) {
    if (!__atomic_load_n(&spare_arenas[i], __ATOMIC_RELAXED)) continue;
    Arena *arena = __atomic_exchange_n(&spare_arenas[i], 0, __ATOMIC_ACQUIRE);
    if (arena && arena->capacity >= least && arena->capacity <= most) return arena;
    free(__atomic_exchange_n(&spare_arenas[i], arena, __ATOMIC_ACQ_REL));
  }
  return 0;
}

SUPPORT Arena *arena_take(int64_t bytes) {
  Arena *arena = spare_arena(bytes, 4 * bytes + 3);
  if (arena) return arena;
  free(spare_arena(bytes / 2, bytes)); /* That one is likely to have been outgrown. */
  /* A little more than is asked for, since a length that grows will ask for more next time. */
  int64_t capacity = bytes < 0 ? -1 : bytes + bytes / 8;
  if ((arena = allocate(capacity < 0 ? -1 : capacity + (int64_t)sizeof(Arena)))) arena->capacity = capacity;
  return arena;
}

/* The offset after a part of an arena; -1 stays -1. */
INLINE int64_t after(int64_t offset, int64_t bytes) {
  return offset < 0 || bytes < 0 || offset >> 56 ? -1 : offset + (bytes + 63) / 64 * 64;
}

/* Tensors */

INLINE DLTensor *tensor_of(const Value *value) {
  return value->type_index == kTVMFFITensor ? payload(value) : value->v_ptr;
}
INLINE void *data_of(const Value *value) { return (char *)tensor_of(value)->data + tensor_of(value)->byte_offset; }
INLINE int64_t itemsize_of(DLDataType dtype) { return (dtype.bits + 7) / 8 * dtype.lanes; }
INLINE int64_t bytes_in(const Value *value) {
  return bytes_of(itemsize_of(tensor_of(value)->dtype), tensor_of(value)->ndim, tensor_of(value)->shape);
}

/* The address that a parameter of type handle gets, and the bytes that it may use from there. */
INLINE void *address_in(const Value *value) { return is_tensor(value) ? data_of(value) : value->v_ptr; }
INLINE int64_t capacity_in(const Value *value) { return is_tensor(value) ? bytes_in(value) : value->v_ptr ? INT64_MAX : 0; }

/* In elements. */
INLINE int64_t stride_of(const DLTensor *tensor, int axis) {
  int64_t stride = 1;
  if (tensor->strides) return tensor->strides[axis];
  for (int later = axis + 1; later < tensor->ndim; later++) stride *= tensor->shape[later];
  return stride;
}

static void delete_tensor(DLManagedTensor *managed) {
  if (managed->manager_ctx) TVMFFIObjectDecRef(managed->manager_ctx);
  Arena *arena = (Arena *)managed - 1;
  if (arena->capacity) arena_return(&arena);
  free(arena);
}

SUPPORT int make_ext_dev_tensor(Value *out, DLDataType dtype, int ndim, const int64_t *shape);

/* A tensor of new memory, or with `data` a view of memory that `owner` keeps alive. */
SUPPORT int make_tensor(Value *out, DLDataType dtype, int ndim, const int64_t *shape, void *data, void *owner) {
  for (int axis = 0; axis < ndim; axis++) {
    if (shape[axis] < 0) return refuse("ValueError", "a dimension", "be at least 0", "negative");
  }
  if (ON_EXT_DEV && !data) return make_ext_dev_tensor(out, dtype, ndim, shape);
  int64_t header = after(0, (int64_t)sizeof(DLManagedTensor) + 16 * ndim);
  int64_t bytes = after(header, data ? 0 : bytes_of(itemsize_of(dtype), ndim, shape));
  Arena *arena = bytes >= LARGE_TENSOR ? arena_take(bytes) : allocate(after(bytes, sizeof(Arena)));
  if (!arena) return -1;
  if (bytes < LARGE_TENSOR) arena->capacity = 0;
  DLManagedTensor *managed = (DLManagedTensor *)arena->data;
  int64_t *dims = (int64_t *)(managed + 1), *strides = dims + ndim;
  for (int64_t axis = ndim - 1, stride = 1; axis >= 0; stride *= shape[axis--]) {
    dims[axis] = shape[axis], strides[axis] = stride;
  }
  if (owner) TVMFFIObjectIncRef(owner);
  DLTensor tensor = {data ? data : (char *)managed + header, {DEVICE_TYPE, 0}, ndim, dtype, dims, strides, 0};
  *managed = (DLManagedTensor){tensor, owner, delete_tensor};
  out->type_index = kTVMFFITensor;
  return TVMFFITensorFromDLPack(managed, 0, 0, &out->v_ptr);
}

/* Copy between a tensor with any strides and packed memory. Returns the end of the latter. */
SUPPORT char *transfer(const DLTensor *tensor, int axis, char *strided, char *packed, int outwards) {
  size_t size = (size_t)itemsize_of(tensor->dtype);
  if (axis == tensor->ndim) {
    memcpy(outwards ? strided : packed, outwards ? packed : strided, size);
    return packed + size;
  }
  int64_t step = stride_of(tensor, axis) * (int64_t)size;
  for (int64_t i = 0; i < tensor->shape[axis]; i++) packed = transfer(tensor, axis + 1, strided + i * step, packed, outwards);
  return packed;
}

INLINE int is_aligned(const Value *value) {
  return (uintptr_t)data_of(value) % (uintptr_t)((tensor_of(value)->dtype.bits + 7) / 8) == 0;
}

SUPPORT int is_packed(const Value *value) {
  const DLTensor *tensor = tensor_of(value);
  int64_t stride = 1;
  for (int axis = tensor->ndim - 1; tensor->strides && axis >= 0; stride *= tensor->shape[axis--]) {
    if (tensor->shape[axis] > 1 && tensor->strides[axis] != stride) return bytes_in(value) == 0;
  }
  return is_aligned(value) || bytes_in(value) == 0;
}

SUPPORT void copy_elements(void *packed, const Value *source) {
  if (!is_packed(source)) {
    transfer(tensor_of(source), 0, data_of(source), packed, 0);
  } else if (bytes_in(source)) {
    memmove(packed, data_of(source), (size_t)bytes_in(source));
  }
}

SUPPORT int copy_tensor(Value *out, const Value *source) {
  const DLTensor *tensor = tensor_of(source);
  if (make_tensor(out, tensor->dtype, tensor->ndim, tensor->shape, 0, 0)) return -1;
  return copy_elements(data_of(out), source), 0;
}

/* Take a reference. A bare DLTensor belongs to the caller's frame, so that is copied. */
SUPPORT int retain(Value *out, const Value *value) {
  if (value->type_index == kTVMFFIDLTensorPtr) return copy_tensor(out, value);
  return TVMFFIAnyViewToOwnedAny(value, out);
}

/* Bring the elements of a packed copy back. */
SUPPORT void write_back(const Value *value, const Value *packed) {
  transfer(tensor_of(value), 0, data_of(value), data_of(packed), 1);
}

INLINE int read_bytes(void *host, const void *data, int64_t bytes) { return memcpy(host, data, (size_t)bytes), 0; }

/* Checks of values against types. `what` names the value, and a rank of -1 is any. */

SUPPORT int check_rank(int64_t found, int wanted, const char *what) {
  if (wanted < 0 || found == wanted) return 0;
  char expected[40], actual[24];
  sprintf(expected, "have %d dimensions", wanted);
  sprintf(actual, "%lld", (long long)found);
  return refuse("ValueError", what, expected, actual);
}

SUPPORT int check_tensor(const Value *value, const DLDataType *dtype, const char *wanted, int ndim, const char *what) {
  if (!is_tensor(value)) return refuse_value(value, what, "be a tensor");
  const DLTensor *tensor = tensor_of(value);
  if (tensor->device.device_type != DEVICE_TYPE) return refuse("ValueError", what, ON_EXT_DEV ? "be on ext_dev" : "be on the CPU", "on another device");
  if (dtype && memcmp(dtype, &tensor->dtype, sizeof *dtype)) {
    Value name = {0};
    if (TVMFFIDataTypeToString(&tensor->dtype, &name)) return refuse("TypeError", what, wanted, "another");
    refuse("TypeError", what, wanted, name.type_index == kTVMFFISmallStr ? name.v_bytes : ((TVMFFIByteArray *)payload(&name))->data);
    release(&name);
    return -1;
  }
  return check_rank(tensor->ndim, ndim, what);
}

INLINE int64_t length_of(const Value *tuple) { return ((TVMFFISeqCell *)payload(tuple))->size; }
INLINE const Value *field_of(const Value *tuple, int64_t index) {
  return (const Value *)((TVMFFISeqCell *)payload(tuple))->data + index;
}

SUPPORT int check_tuple(const Value *value, int length, const char *what) {
  if (value->type_index == kTVMFFINone && length == 0) return 0;
  if (value->type_index != kTVMFFIArray) return refuse_value(value, what, "be a tuple");
  if (length_of(value) == length) return 0;
  char expected[40], actual[24];
  sprintf(expected, "have %d fields", length);
  sprintf(actual, "%lld", (long long)length_of(value));
  return refuse("ValueError", what, expected, actual);
}

/* A shape may also come as a tuple of integers. */
INLINE int64_t rank_of(const Value *shape) {
  return shape->type_index == kTVMFFIShape ? (int64_t)((TVMFFIShapeCell *)payload(shape))->size : length_of(shape);
}
INLINE int64_t dimension_of(const Value *shape, int64_t axis) {
  return shape->type_index == kTVMFFIShape ? ((TVMFFIShapeCell *)payload(shape))->data[axis] : field_of(shape, axis)->v_int64;
}

SUPPORT int check_shape(const Value *value, int ndim, const char *what) {
  int is_shape = value->type_index == kTVMFFIShape || value->type_index == kTVMFFIArray;
  for (int64_t i = 0; value->type_index == kTVMFFIArray && i < length_of(value); i++) {
    is_shape &= field_of(value, i)->type_index == kTVMFFIInt;
  }
  if (!is_shape) return refuse_value(value, what, "be a shape");
  for (int64_t i = 0; i < rank_of(value); i++) {
    if (dimension_of(value, i) < 0) return refuse("ValueError", what, "have dimensions of at least 0", "negative ones");
  }
  return check_rank(rank_of(value), ndim, what);
}

SUPPORT int check_integer(const Value *value, int64_t least, int64_t greatest, const char *wanted, const char *what) {
  if (value->type_index == kTVMFFIBigInt) return refuse("ValueError", what, wanted, "a number beyond int64");
  if (value->type_index != kTVMFFIInt && value->type_index != kTVMFFIBool) return refuse_value(value, what, "be an integer");
  if (least <= value->v_int64 && value->v_int64 <= greatest) return 0;
  char actual[24];
  sprintf(actual, "%lld", (long long)value->v_int64);
  return refuse("ValueError", what, wanted, actual);
}

/* An integer beyond int64 is boxed as words of 64 bits, the least first. */
INLINE uint64_t word_of(const Value *value, int at) {
  if (value->type_index != kTVMFFIBigInt) return (uint64_t)value->v_int64;
  return ((const uint64_t *)TVMFFIBigIntGetContentByteArray(value).data)[at];
}

SUPPORT int check_unsigned(const Value *value, const char *what) {
  int is_big = value->type_index == kTVMFFIBigInt;
  if (is_big && TVMFFIBigIntGetContentByteArray(value).size == 16 && !word_of(value, 1)) return 0;
  return check_integer(value, 0, INT64_MAX, "fit in uint64", what);
}

SUPPORT int make_unsigned(Value *out, uint64_t number) {
  const uint64_t words[] = {number, 0};
  return TVMFFIBigIntFromByteArray(&(TVMFFIByteArray){(const char *)words, sizeof words}, out);
}

INLINE double number_of(const Value *value) {
  return value->type_index == kTVMFFIFloat ? value->v_float64 : (double)value->v_int64;
}

SUPPORT int check_number(const Value *value, const char *what) {
  int32_t type = value->type_index;
  return type == kTVMFFIFloat || type == kTVMFFIInt || type == kTVMFFIBool ? 0 : refuse_value(value, what, "be a number");
}

SUPPORT int check_string(const Value *value, const char *what) {
  int32_t type = value->type_index;
  return type == kTVMFFIStr || type == kTVMFFISmallStr || type == kTVMFFIRawStr ? 0 : refuse_value(value, what, "be a string");
}

SUPPORT int check_pointer(const Value *value, const char *what) {
  if (value->type_index == kTVMFFINone || value->type_index == kTVMFFIOpaquePtr) return 0;
  return check_tensor(value, 0, "", -1, what) || (!is_packed(value) && refuse("ValueError", what, "be packed and aligned", "strided"));
}

SUPPORT int check_function(const Value *value, const char *what) {
  return value->type_index == kTVMFFIFunction ? 0 : refuse_value(value, what, "be a function");
}

SUPPORT int truth_of(const Value *value, int *truth) {
  if (value->type_index == kTVMFFIInt || value->type_index == kTVMFFIBool) return *truth = value->v_int64 != 0, 0;
  if (check_tensor(value, 0, "", -1, "a condition")) return -1;
  DLDataType dtype = tensor_of(value)->dtype;
  if ((dtype.code != kDLBool && dtype.code > kDLUInt) || bytes_in(value) != (dtype.bits + 7) / 8) {
    return refuse("TypeError", "a condition", "be a single bool", "another tensor");
  }
  *truth = 0;
  for (int i = 0; i < bytes_in(value); i++) *truth |= ((char *)data_of(value))[i] != 0;
  return 0;
}

/* Functions */

static void drop_object(void *self) {
  if (self) TVMFFIObjectDecRef(self);
}

/* The module's own PrimFuncs come first, and then, in an exported library, what was linked in. */
static TVMFFISafeCallType find_own(const char *name);
__attribute__((visibility("hidden"))) TVMFFISafeCallType (*find_linked)(const char *name);

/* `out` stays None if the function is optional and missing. */
SUPPORT int find_function(Value *out, const char *name, size_t length, int is_optional) {
  void *found = 0;
  TVMFFISafeCallType linked = find_own(name);
  if (!linked && find_linked) linked = find_linked(name);
  /* Without a deleter, tvm-ffi would pass its own object as `self`. */
  if (linked ? TVMFFIFunctionCreate(0, linked, drop_object, &found) : TVMFFIFunctionGetGlobal(&(TVMFFIByteArray){name, length}, &found)) return -1;
  if (found) *out = object(kTVMFFIFunction, found);
  if (found || is_optional) return 0;
  const char *parts[] = {"no packed function is registered as '", name, "'"};
  TVMFFIErrorSetRaisedFromCStrParts("ValueError", parts, 3);
  return -1;
}

SUPPORT int call_value(Value *out, const Value *function, const Value *args, int count) {
  return check_function(function, "what is called") || TVMFFIFunctionCall(function->v_obj, (Value *)args, count, out);
}

SUPPORT int call_global(Value *out, const char *name, const Value *args, int count) {
  Value function = {0};
  int status = find_function(&function, name, strlen(name), 0) || call_value(out, &function, args, count);
  release(&function);
  return status;
}

SUPPORT int make_ext_dev_tensor(Value *out, DLDataType dtype, int ndim, const int64_t *shape) {
  Value dims[ndim + 1];
  Value args[] = {{0}, {.type_index = kTVMFFIDataType, .v_dtype = dtype}, {.type_index = kTVMFFIDevice, .v_device = {kDLExtDev, 0}}};
  for (int axis = 0; axis < ndim; axis++) dims[axis] = (Value){.type_index = kTVMFFIInt, .v_int64 = shape[axis]};
  int status = call_global(args, "ffi.Shape", dims, ndim) || call_global(out, "tvmscript.ext_dev.empty", args, 3);
  release(args);
  return status;
}

/* Text is formatted by Python where it is there; elsewhere only the template, `args[0]`, is shown. */
SUPPORT int report(const char *handler, const char *kind, const char *text, const Value *args, int count) {
  Value function = {0}, result = {0};
  int status = find_function(&function, handler, strlen(handler), 1);
  if (function.type_index) {
    status = call_value(&result, &function, args, count);
  } else if (kind) {
    TVMFFIErrorSetRaisedFromCStr(kind, text);
    status = -1;
  } else {
    puts(text);
  }
  release(&function);
  release(&result);
  return status;
}

SUPPORT int make_tuple(Value *out, const Value *fields, int count) {
  Value owned[count + 1];
  int kept = 0;
  for (owned[0] = (Value){0}; kept < count && !retain(owned + kept, fields + kept);) owned[++kept] = (Value){0};
  int status = kept < count || call_global(out, "ffi.Array", owned, count);
  release_all(owned, kept);
  return status;
}

/* A closure is a tuple of the function to call and the arguments that follow its caller's. */
static int call_closure(void *self, const Value *args, int32_t count, Value *result) {
  Value parts = object(kTVMFFIArray, self);
  int captured = (int)length_of(&parts) - 1;
  Value all[count + captured + 1];
  for (int i = 0; i < count + captured; i++) all[i] = i < count ? args[i] : *field_of(&parts, i - count + 1);
  return call_value(result, field_of(&parts, 0), all, count + captured) ? -1 : 0;
}

/* A function value whose `self` is an object, which it keeps alive. */
SUPPORT int make_function(Value *out, TVMFFISafeCallType code, void *self, void (*drop)(void *)) {
  if (self) TVMFFIObjectIncRef(self);
  out->type_index = kTVMFFIFunction;
  return TVMFFIFunctionCreate(self, code, drop, &out->v_ptr);
}

SUPPORT int make_closure(Value *out, const Value *parts, int count) {
  Value tuple = {0};
  int status = make_tuple(&tuple, parts, count) || make_function(out, call_closure, tuple.v_obj, drop_object);
  release(&tuple);
  return status;
}

/* Loading. A function's `self` is the tensor that holds the module's weights, or null in an
   exported library, which has them linked in. */

__attribute__((visibility("hidden"))) char *linked_weights;

INLINE char *weights_of(void *self) {
  return self ? data_of(&(Value){.type_index = kTVMFFITensor, .v_ptr = self}) : linked_weights;
}

static void drop_handle(void *weights) {
  drop_object(weights);
  __atomic_fetch_add(&handles_dropped, 1, __ATOMIC_SEQ_CST);
  free_spare_arenas();
}

/* A function value that counts as a handle to the library, and so keeps its cached arenas. */
SUPPORT int make_handle(Value *out, TVMFFISafeCallType code, void *weights) {
  __atomic_fetch_add(&handles_made, 1, __ATOMIC_SEQ_CST);
  return make_function(out, code, weights, drop_handle);
}
