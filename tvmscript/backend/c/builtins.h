/* Explicit memory and key/value caches, on boxed values. runtime/builtins.py describes a cache. */

/* `shape` is one that `check_shape` has passed, or a tensor whose shape is meant. */
SUPPORT int make_shaped(Value *out, DLDataType dtype, const Value *shape, const Value *owner, int64_t offset) {
  int64_t rank = is_tensor(shape) ? tensor_of(shape)->ndim : rank_of(shape);
  if (rank > 1024) return refuse("ValueError", "a shape", "have at most 1024 dimensions", "more");
  int64_t dims[rank + 1];
  for (int axis = 0; axis < rank; axis++) dims[axis] = is_tensor(shape) ? tensor_of(shape)->shape[axis] : dimension_of(shape, axis);
  int64_t bytes = bytes_of(itemsize_of(dtype), (int)rank, dims);
  if (!owner) return make_tensor(out, dtype, (int)rank, dims, 0, 0) || (clear(data_of(out), bytes), 0);
  if (offset < 0 || bytes < 0 || bytes > bytes_in(owner) - offset) {
    return refuse("ValueError", "a view", "lie inside its memory", "reach beyond it");
  }
  return make_tensor(out, dtype, (int)rank, dims, (char *)data_of(owner) + offset, owner->v_obj);
}

SUPPORT int check_dtype(const Value *value) {
  return value->type_index == kTVMFFIDataType ? 0 : refuse_value(value, "the dtype", "be a dtype");
}

SUPPORT int make_zeros(Value *out, const Value *shape, const Value *dtype) {
  return check_shape(shape, -1, "the shape") || check_dtype(dtype) || make_shaped(out, dtype->v_dtype, shape, 0, 0);
}

/* The bytes of `source`, which is packed, from `offset` on. Without a shape or a dtype, they keep their own. */
SUPPORT int make_view(Value *out, const Value *source, const Value *shape, const Value *dtype, int64_t offset) {
  if (check_tensor(source, 0, "", -1, "the storage")) return -1;
  if ((shape->type_index && check_shape(shape, -1, "the shape")) || (dtype->type_index && check_dtype(dtype))) return -1;
  Value owner __attribute__((cleanup(release))) = {0};
  if (retain(&owner, source)) return -1;
  return make_shaped(out, dtype->type_index ? dtype->v_dtype : tensor_of(source)->dtype, shape->type_index ? shape : source, &owner, offset);
}

/* Elements in the axes after `axis`. */
INLINE int64_t elements_after(const DLTensor *tensor, int64_t axis) {
  return bytes_of(1, (int)(tensor->ndim - axis - 1), tensor->shape + axis + 1);
}

/* Growing a cache frees its old buffer, which no other thread may be reading then. */
static pthread_mutex_t cache_lock = PTHREAD_MUTEX_INITIALIZER;
INLINE void unlock_caches(int *unused) { pthread_mutex_unlock(&cache_lock); }
#define LOCK_CACHES int locked __attribute__((cleanup(unlock_caches))) = pthread_mutex_lock(&cache_lock)

INLINE Value *buffer_of(const Value *cache) { return (Value *)field_of(cache, 0); }
INLINE Value *filled_of(const Value *cache) { return (Value *)field_of(cache, 1); }

SUPPORT int check_cache(const Value *cache) {
  if (cache->type_index == kTVMFFIList && length_of(cache) == 2 && buffer_of(cache)->type_index == kTVMFFITensor) {
    const DLTensor *buffer = tensor_of(buffer_of(cache));
    int is_sound = buffer->ndim && buffer->device.device_type == DEVICE_TYPE && is_packed(buffer_of(cache));
    if (is_sound && filled_of(cache)->type_index == kTVMFFIInt && (uint64_t)filled_of(cache)->v_int64 <= (uint64_t)buffer->shape[0]) return 0;
  }
  return refuse_value(cache, "the cache", "be one that vm.builtin.attention_kv_cache_create made");
}

/* A tensor of `count` of the cache's rows: of new memory, or with an `owner` a view of that. */
SUPPORT int make_rows(Value *out, const Value *cache, int64_t count, const Value *owner) {
  const DLTensor *buffer = tensor_of(buffer_of(cache));
  int64_t dims[buffer->ndim];
  memcpy(dims, buffer->shape, sizeof dims);
  dims[0] = count;
  return make_tensor(out, buffer->dtype, buffer->ndim, dims, owner ? data_of(owner) : 0, owner ? owner->v_obj : 0);
}

SUPPORT int cache_append(Value *out, const Value *cache, const Value *value) {
  LOCK_CACHES;
  if (check_cache(cache)) return -1;
  const DLTensor *buffer = tensor_of(buffer_of(cache));
  if (check_tensor(value, &buffer->dtype, "have the cache's dtype", buffer->ndim, "the rows")) return -1;
  const DLTensor *rows = tensor_of(value);
  if (memcmp(rows->shape + 1, buffer->shape + 1, sizeof(int64_t) * (size_t)(buffer->ndim - 1))) {
    return refuse("ValueError", "the rows", "have the cache's shape but for the first axis", "another");
  }
  int64_t filled = filled_of(cache)->v_int64, end = filled + rows->shape[0];
  int64_t row = elements_after(buffer, 0) * itemsize_of(buffer->dtype);
  Value old __attribute__((cleanup(release))) = {0}; /* The rows may be a view of it. */
  Value written __attribute__((cleanup(release))) = {0}; /* On a GPU, the copy is only queued. */
  if (end < 0 || end > buffer->shape[0]) {
    Value grown = {0};
    if (make_rows(&grown, cache, larger(end, 2 * buffer->shape[0]), 0)) return -1;
    copy_elements(data_of(&grown), buffer_of(cache));
    old = *buffer_of(cache), *buffer_of(cache) = grown;
  }
  if (retain(&written, buffer_of(cache))) return -1;
  copy_elements((char *)data_of(&written) + filled * row, value);
  filled_of(cache)->v_int64 = end;
  return retain(out, cache);
}

SUPPORT int cache_create(Value *out, const Value *rows, const Value *reserved, const Value *count) {
  if (check_tensor(rows, 0, "", -1, "the rows") || check_shape(reserved, tensor_of(rows)->ndim, "the reserved shape")) return -1;
  if (!tensor_of(rows)->ndim) return refuse("ValueError", "the rows", "have an axis", "none");
  if (check_integer(count, INT64_MIN, tensor_of(rows)->shape[0], "be at most that of the rows", "the count")) return -1;
  Value parts[3] = {{0}, {.type_index = kTVMFFIInt}, {0}};
  int status = make_shaped(parts, tensor_of(rows)->dtype, reserved, 0, 0) || call_global(parts + 2, "ffi.List", parts, 2) ||
               cache_append(out, parts + 2, rows);
  if (!status && count->v_int64 >= 0) filled_of(out)->v_int64 = count->v_int64;
  release_all(parts, 3);
  return status;
}

SUPPORT int cache_view(Value *out, const Value *cache) {
  LOCK_CACHES;
  return check_cache(cache) || make_rows(out, cache, filled_of(cache)->v_int64, buffer_of(cache));
}

SUPPORT int cache_view_as(Value *out, const Value *cache, const Value *shape) {
  if (cache_view(out, cache) || check_shape(shape, tensor_of(out)->ndim, "the shape")) return -1;
  for (int axis = 0; axis < tensor_of(out)->ndim; axis++) {
    if (dimension_of(shape, axis) != tensor_of(out)->shape[axis]) return refuse("ValueError", "the shape", "be that of the filled rows", "another");
  }
  return 0;
}
