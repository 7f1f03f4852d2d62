// Runs a kernel's blocks one after another, each thread on a stack of its own.
//
// A thread runs until it must wait, and a warp until all its threads wait for the block, so that
// whatever lacks a barrier reads stale data every time. Every other block goes backwards.
#include <setjmp.h>
#include <signal.h>
#include <ucontext.h>

Index threadIdx, blockIdx, blockDim, gridDim;

namespace {

enum State { READY, IN_WARP, IN_BLOCK, DONE };

struct Thread {
  jmp_buf place;
  bool is_started;
  State state;
  unsigned mask;
  int line, source;
  uint64_t given, received;
} threads[1024], *running;

jmp_buf scheduler;
sigjmp_buf abandon;
const EmulatedKernel *kernel_at_hand;
void **arguments_at_hand;
const char *failure;

void wait_as(State state) {
  running->state = state;
  if (!_setjmp(running->place)) _longjmp(scheduler, 1);
}

void serve() {
  for (;; wait_as(DONE)) kernel_at_hand->run(arguments_at_hand);
}

__attribute__((noinline)) void resume(unsigned number) {
  const size_t stack_size = 1 << 18;
  static char *stacks = (char *)mmap(0, 1024 * stack_size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  running = threads + number;
  threadIdx = {number % blockDim.x, number / blockDim.x % blockDim.y, number / blockDim.x / blockDim.y};
  if (_setjmp(scheduler)) return;
  if (std::exchange(running->is_started, true)) _longjmp(running->place, 1);
  static ucontext_t context;
  getcontext(&context);
  context.uc_stack = {stacks + number * stack_size, 0, stack_size};
  makecontext(&context, serve, 0);
  setcontext(&context);
}

// Lets go of the lanes whose masks have all arrived. As on a GPU, nobody waits for one that is done.
bool release_lanes(Thread *warp, unsigned count) {
  unsigned waiting = 0, elsewhere = 0, released = 0;
  for (unsigned lane = 0; lane < count; lane++) {
    waiting |= (warp[lane].state == IN_WARP) << lane;
    elsewhere |= (warp[lane].state == IN_BLOCK) << lane;
  }
  for (unsigned lane = 0; lane < count; lane++) {
    Thread &thread = warp[lane];
    if (!(waiting >> lane & 1) || thread.mask & elsewhere) continue;
    thread.received = (waiting & thread.mask) >> thread.source & 1 ? warp[thread.source].given : ~0ull;
    thread.state = READY;
    released++;
  }
  if (waiting && !released) emulated_failure("a warp's lanes wait in different places");
  return released;
}

void run_block(unsigned count, bool is_backwards) {
  for (unsigned i = 0; i < count; i++) threads[i].state = READY;
  for (unsigned warps = (count + 31) / 32;;) {
    for (unsigned turn = 0; turn < warps; turn++) {
      unsigned first = 32 * (is_backwards ? warps - 1 - turn : turn), lanes = std::min(32u, count - first);
      do {
        for (unsigned i = 0; i < lanes; i++) {
          unsigned number = first + (is_backwards ? lanes - 1 - i : i);
          if (threads[number].state == READY) resume(number);
        }
      } while (release_lanes(threads + first, lanes));
    }
    int line = 0;
    for (Thread *thread = threads; thread < threads + count; thread++) {
      if (thread->state == DONE) continue;
      if (line && thread->line != line) emulated_failure("a block's threads wait at different barriers");
      line = thread->line, thread->state = READY;
    }
    if (!line) return;
  }
}

// Gives the reason if the kernel fails. The compiler's checks of bounds and alignment trap.
const char *run_kernel(const EmulatedKernel *kernel, void **arguments, Index grid, Index block) {
  const int signals[] = {SIGSEGV, SIGBUS, SIGILL, SIGTRAP};
  struct sigaction handler = {}, before[4];
  handler.sa_handler = [](int) { emulated_failure("an access is out of bounds or not aligned"); };
  for (int i = 0; i < 4; i++) sigaction(signals[i], &handler, before + i);
  kernel_at_hand = kernel, arguments_at_hand = arguments, gridDim = grid, blockDim = block, failure = 0;
  std::fill(kernel->shared_start, kernel->shared_end, -1);
  if (sigsetjmp(abandon, 1)) {
    for (Thread &thread : threads) thread.is_started = false;
  } else {
    static unsigned turn;
    for (unsigned i = 0; i < grid.x * grid.y * grid.z; i++) {
      blockIdx = {i % grid.x, i / grid.x % grid.y, i / grid.x / grid.y};
      run_block(block.x * block.y * block.z, turn++ % 2);
    }
  }
  for (int i = 0; i < 4; i++) sigaction(signals[i], before + i, 0);
  return failure;
}

}  // namespace

void emulated_barrier(int line) { running->line = line, wait_as(IN_BLOCK); }

int emulated_lane() { return (running - threads) % 32; }

uint64_t emulated_exchange(unsigned mask, uint64_t value, int source) {
  if (!(mask >> emulated_lane() & 1)) emulated_failure("a lane is not in its own mask");
  running->mask = mask, running->given = value, running->source = source;
  wait_as(IN_WARP);
  return running->received;
}

void emulated_failure(const char *why) {
  failure = why;
  siglongjmp(abandon, 1);
}
