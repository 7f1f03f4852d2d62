/* Copy-in, copy-out. Kernels take packed tensors, so a function works on a packed copy of any other.
   Before a call that may write, the bytes of the copies that it can reach are saved. After it, those
   that have changed are written back to their originals. */

typedef struct PackedCopy {
  struct PackedCopy *next;
  Value original, packed;
  char *before; /* The copy's bytes, from before the call that is running. */
} PackedCopy;

static int has_same_elements(const Value *first, const Value *second) {
  const DLTensor *a = tensor_of(first), *b = tensor_of(second);
  int is_same = data_of(first) == data_of(second) && a->ndim == b->ndim && !memcmp(&a->dtype, &b->dtype, sizeof a->dtype);
  for (int axis = 0; is_same && axis < a->ndim; axis++) is_same = a->shape[axis] == b->shape[axis] && stride_of(a, axis) == stride_of(b, axis);
  return is_same;
}

/* `value`, or if that is a tensor that kernels cannot read, a copy in `spare`. */
SUPPORT const Value *copy_in(PackedCopy **copies, const Value *value, Value *spare) {
  if (!is_tensor(value) || tensor_of(value)->device.device_type != DEVICE_TYPE || is_packed(value)) return value;
  PackedCopy *copy = *copies;
  while (copy && !has_same_elements(&copy->original, value)) copy = copy->next;
  if (copy) {
    copy_elements(data_of(&copy->packed), value); /* Other code may have changed it since. */
  } else {
    if (!(copy = allocate(sizeof *copy))) return 0;
    *copy = (PackedCopy){*copies, *value};
    if (copy_tensor(&copy->packed, value)) return free(copy), (const Value *)0;
    if (value->type_index == kTVMFFITensor) TVMFFIObjectIncRef(value->v_obj);
    *copies = copy;
  }
  TVMFFIObjectIncRef(copy->packed.v_obj);
  return *spare = copy->packed, spare;
}

/* In a function that has the list `copies`. */
#define packed_form(value, spare) copy_in(&copies, value, spare)

/* The lowest address of a tensor, or the one after its highest. */
static uintptr_t edge_of(const Value *value, int is_upper) {
  const DLTensor *tensor = tensor_of(value);
  int64_t elements = is_upper;
  for (int axis = 0; axis < tensor->ndim; axis++) {
    int64_t reach = (tensor->shape[axis] - 1) * stride_of(tensor, axis);
    if ((reach > 0) == is_upper) elements += reach;
  }
  return (uintptr_t)data_of(value) + (uintptr_t)(elements * itemsize_of(tensor->dtype));
}

/* Whether code that is given `values` may get at the memory of `tensor`. A closure may hold any. */
static int may_reach(const Value *values, int64_t count, const Value *tensor) {
  for (const Value *value = values; value < values + count; value++) {
    if (value->type_index == kTVMFFIFunction) return 1;
    if (value->type_index == kTVMFFIArray && may_reach(field_of(value, 0), length_of(value), tensor)) return 1;
    if (is_tensor(value) && edge_of(value, 0) < edge_of(tensor, 1) && edge_of(tensor, 0) < edge_of(value, 1)) return 1;
  }
  return 0;
}

static int read_copy(char **bytes, const PackedCopy *copy) {
  int64_t size = bytes_in(&copy->packed);
  return !(*bytes = allocate(size)) || read_bytes(*bytes, data_of(&copy->packed), size);
}

/* Before a call that may write to `args`. */
SUPPORT int snapshot_copies(PackedCopy *copies, const Value *args, int count) {
  for (PackedCopy *copy = copies; copy; copy = copy->next) {
    if (may_reach(args, count, &copy->packed) && read_copy(&copy->before, copy)) return -1;
  }
  return 0;
}

/* Copy in again each original that may share memory with the values `changed`. */
static void refresh_copies(PackedCopy *copies, const Value *changed, int count) {
  for (PackedCopy *copy = copies; copy; copy = copy->next) {
    int is_stale = &copy->original != changed && !copy->before && may_reach(changed, count, &copy->original);
    if (is_stale) copy_elements(data_of(&copy->packed), &copy->original);
  }
}

/* After that call. An unchanged copy is not written back, since its original may have changed. */
SUPPORT int copy_out(PackedCopy *copies, const Value *args, int count) {
  for (PackedCopy *copy = copies; copy; copy = copy->next) {
    if (!copy->before) continue;
    char *now = 0;
    int status = read_copy(&now, copy), has_changed = !status && memcmp(now, copy->before, (size_t)bytes_in(&copy->packed));
    free(now), free(copy->before), copy->before = 0;
    if (status) return -1;
    if (!has_changed) continue;
    const DLTensor *original = tensor_of(&copy->original);
    for (int axis = 0; axis < original->ndim; axis++) {
      if (original->shape[axis] < 2 || stride_of(original, axis)) continue;
      TVMFFIErrorSetRaisedFromCStr("ValueError", "a tensor is written to, but its elements share their memory");
      return -1;
    }
    write_back(&copy->original, &copy->packed);
    refresh_copies(copies, &copy->original, 1);
  }
  return refresh_copies(copies, args, count), 0;
}

SUPPORT void release_copies(PackedCopy *copies) {
  for (PackedCopy *copy; (copy = copies); free(copy)) {
    copies = copy->next;
    release(&copy->original), release(&copy->packed), free(copy->before);
  }
}
