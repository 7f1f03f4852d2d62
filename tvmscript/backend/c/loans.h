/* Kernels take packed tensors, so a function works on a packed copy of any other. Around each call
   that may write, the copies that it can reach are watched, and are then brought into step with
   their originals. */

typedef struct Loan {
  struct Loan *next;
  Value original, copy;
  char *before; /* The copy's bytes, while it is watched. */
} Loan;

static int has_same_elements(const Value *first, const Value *second) {
  const DLTensor *a = tensor_of(first), *b = tensor_of(second);
  int is_same = data_of(first) == data_of(second) && a->ndim == b->ndim && !memcmp(&a->dtype, &b->dtype, sizeof a->dtype);
  for (int axis = 0; is_same && axis < a->ndim; axis++) is_same = a->shape[axis] == b->shape[axis] && stride_of(a, axis) == stride_of(b, axis);
  return is_same;
}

/* `value`, or if that is a tensor that kernels cannot read, a copy in `spare`. */
SUPPORT const Value *lend(Loan **loans, const Value *value, Value *spare) {
  if (!is_tensor(value) || tensor_of(value)->device.device_type != HOME || is_packed(value)) return value;
  Loan *loan = *loans;
  while (loan && !has_same_elements(&loan->original, value)) loan = loan->next;
  if (loan) {
    copy_elements(data_of(&loan->copy), value); /* Other code may have changed it since. */
  } else {
    if (!(loan = allocate(sizeof *loan))) return 0;
    *loan = (Loan){*loans, *value};
    if (copy_tensor(&loan->copy, value)) return free(loan), (const Value *)0;
    if (value->type_index == kTVMFFITensor) TVMFFIObjectIncRef(value->v_obj);
    *loans = loan;
  }
  TVMFFIObjectIncRef(loan->copy.v_obj);
  return *spare = loan->copy, spare;
}

/* In a function that has the list `loans`. */
#define packed_form(value, spare) lend(&loans, value, spare)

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

static int read_copy(char **bytes, const Loan *loan) {
  int64_t size = bytes_in(&loan->copy);
  return !(*bytes = allocate(size)) || read_bytes(*bytes, data_of(&loan->copy), size);
}

/* Before a call that may write to `args`. */
SUPPORT int watch_loans(Loan *loans, const Value *args, int count) {
  for (Loan *loan = loans; loan; loan = loan->next) {
    if (may_reach(args, count, &loan->copy) && read_copy(&loan->before, loan)) return -1;
  }
  return 0;
}

static void refresh_loans(Loan *loans, const Value *changed, int count) {
  for (Loan *loan = loans; loan; loan = loan->next) {
    int is_stale = &loan->original != changed && !loan->before && may_reach(changed, count, &loan->original);
    if (is_stale) copy_elements(data_of(&loan->copy), &loan->original);
  }
}

/* After it. A copy that has not changed is not written back: its original may have. */
SUPPORT int settle_loans(Loan *loans, const Value *args, int count) {
  for (Loan *loan = loans; loan; loan = loan->next) {
    if (!loan->before) continue;
    char *now = 0;
    int status = read_copy(&now, loan), has_changed = !status && memcmp(now, loan->before, (size_t)bytes_in(&loan->copy));
    free(now), free(loan->before), loan->before = 0;
    if (status) return -1;
    if (!has_changed) continue;
    const DLTensor *original = tensor_of(&loan->original);
    for (int axis = 0; axis < original->ndim; axis++) {
      if (original->shape[axis] < 2 || stride_of(original, axis)) continue;
      TVMFFIErrorSetRaisedFromCStr("ValueError", "a tensor is written to, but its elements share their memory");
      return -1;
    }
    write_back(&loan->original, &loan->copy);
    refresh_loans(loans, &loan->original, 1);
  }
  return refresh_loans(loans, args, count), 0;
}

SUPPORT void end_loans(Loan *loans) {
  for (Loan *loan; (loan = loans); free(loan)) {
    loans = loan->next;
    release(&loan->original), release(&loan->copy), free(loan->before);
  }
}
