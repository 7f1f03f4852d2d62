/* Recursion. Deep recursion gets more stack, and endless recursion raises RecursionError. */
#include <time.h>

/* A function returns this status for a tail call of itself, with the arguments as its result. */
enum { TAIL_CALL = 1 };
enum { MOST_NESTED_CALLS = 100000 }; /* As in the interpreter. */

/* Some of the stack is kept for the kernels and for Python. */
SUPPORT int stack_is_used_up(void) {
  static __thread char *lowest;
  if (!lowest) {
    size_t size = 0;
#ifdef __APPLE__
    size = pthread_get_stacksize_np(pthread_self());
    lowest = (char *)pthread_get_stackaddr_np(pthread_self()) - size;
#else
    pthread_attr_t attributes;
    if (pthread_getattr_np(pthread_self(), &attributes)) return 0;
    pthread_attr_getstack(&attributes, (void **)&lowest, &size);
    pthread_attr_destroy(&attributes);
#endif
    const size_t most = 64 << 20; /* A stack without a limit would take all memory. */
    lowest += size > most ? size - most : size / 4;
  }
  return (char *)__builtin_frame_address(0) <= lowest;
}

/* Detects recursion that would use up the memory: since the calls got deep, the process has grown by
   a quarter of what was free. Reading that is slow, so it is done at intervals.
   As `RecursionGuard` in runtime/resources.py. */
typedef struct {
  int64_t deepest, levels, next_check, most_bytes;
} RecursionGuard;
enum { SHALLOW = 4, NANOSECONDS_BETWEEN_CHECKS = 5000000 };

SUPPORT int is_runaway(RecursionGuard *guard, int64_t depth) {
  if (depth <= guard->deepest) return 0;
  guard->deepest = depth;
  if (++guard->levels <= SHALLOW) return 0;
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  int64_t now = (int64_t)time.tv_sec * 1000000000 + time.tv_nsec, due = guard->next_check;
  if (now < due) return 0;
  guard->next_check = now + NANOSECONDS_BETWEEN_CHECKS;
  if (!due) return 0;
  if (!guard->most_bytes) guard->most_bytes = held_bytes() + free_bytes() / 4;
  return held_bytes() > guard->most_bytes;
}

static __thread RecursionGuard kernel_recursion, function_recursion;

/* For a PrimFunc that calls another. Large buffers are on the heap, but count as its stack. */
SUPPORT int stack_is_low(void) {
  return stack_is_used_up() || is_runaway(&kernel_recursion, INT64_MAX - (intptr_t)__builtin_frame_address(0));
}

INLINE int is_too_deep(int depth) { return depth >= MOST_NESTED_CALLS || is_runaway(&function_recursion, depth); }

SUPPORT int refuse_depth(void) {
  TVMFFIErrorSetRaisedFromCStr("RecursionError", "the program recurses too deeply");
  return -1;
}

typedef struct {
  TVMFFISafeCallType body;
  void *self;
  const Value *args;
  int32_t count;
  Value *result;
  int depth, status;
  void *error;
} Call;

static __thread int nested_calls;

SUPPORT int run_call(const Call *call) {
  Value given = {0};
  nested_calls = call->depth + 1;
  int status = call->body(call->self, call->args, call->count, call->result);
  while (status == TAIL_CALL) {
    release(&given);
    given = *call->result, *call->result = (Value){0};
    status = is_too_deep(nested_calls++) ? refuse_depth() : call->body(call->self, field_of(&given, 0), call->count, call->result);
  }
  nested_calls = call->depth;
  release(&given);
  return status;
}

SUPPORT void *run_call_on_thread(void *given) {
  Call *call = given;
  if ((call->status = run_call(call))) TVMFFIErrorMoveFromRaised(&call->error);
  return 0;
}

/* Run a function that calls others. When the stack runs low, it runs on a new thread with a large one. */
SUPPORT int recursive_call(TVMFFISafeCallType body, void *self, const Value *args, int32_t count, Value *result) {
  Call call = {body, self, args, count, result, nested_calls};
  if (!call.depth) function_recursion = (RecursionGuard){0};
  if (is_too_deep(call.depth)) return refuse_depth();
  if (!stack_is_used_up()) return run_call(&call);
  pthread_t thread;
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  int failed = pthread_attr_setstacksize(&attributes, 64 << 20) || pthread_create(&thread, &attributes, run_call_on_thread, &call);
  pthread_attr_destroy(&attributes);
  if (failed) return refuse_depth();
  pthread_join(thread, 0);
  if (call.error) TVMFFIErrorSetRaised(call.error);
  drop_object(call.error);
  return call.status;
}
