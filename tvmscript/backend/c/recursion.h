/* Deep recursion goes on, and endless recursion ends in an exception. */

/* What a function returns in place of calling itself last. Its result is then the arguments. */
enum { AGAIN = 1 };
enum { MOST_NESTED_CALLS = 100000 }; /* As in the interpreter. */

/* Some of the stack is kept for the kernels and for Python. */
SUPPORT int stack_is_low(void) {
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
  while (status == AGAIN) {
    release(&given);
    given = *call->result, *call->result = (Value){0};
    status = nested_calls++ < MOST_NESTED_CALLS ? call->body(call->self, field_of(&given, 0), call->count, call->result) : refuse_depth();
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

/* Run a function that calls others. When the stack runs low, a new thread lends it a large one. */
SUPPORT int nest(TVMFFISafeCallType body, void *self, const Value *args, int32_t count, Value *result) {
  Call call = {body, self, args, count, result, nested_calls};
  if (call.depth >= MOST_NESTED_CALLS) return refuse_depth();
  if (!stack_is_low()) return run_call(&call);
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
