/* Parallel loops. Each thread has a range of the iterations, and one that finishes steals chunks
   from the others. So the caller never waits for a thread that has not started, and on a busy machine a
   loop slows down in proportion, where one with a barrier would lose a time slice. */

typedef int (*Pool)(Iterations iterations, const void *context, int64_t count, int team);

enum { MOST_THREADS = 256, CHUNKS_PER_THREAD = 16, SPINS_BEFORE_SLEEP = 1 << 14 };
#define OWN_CACHE_LINE __attribute__((aligned(128)))
#define LOAD(place) __atomic_load_n(&(place), __ATOMIC_SEQ_CST)
#define ADD(place, amount) __atomic_fetch_add(&(place), amount, __ATOMIC_SEQ_CST)

static struct {
  OWN_CACHE_LINE uint64_t epoch; /* Odd while a loop is open to workers. */
  Iterations iterations;
  const void *context;
  int64_t chunk;
  int team;
  OWN_CACHE_LINE int inside, failed;
  OWN_CACHE_LINE int is_taken, workers, sleepers;
  struct {
    OWN_CACHE_LINE int64_t next;
    int64_t stop;
  } runs[MOST_THREADS];
} pool;
static pthread_mutex_t pool_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t pool_opened = PTHREAD_COND_INITIALIZER;

INLINE void spin(int turn) {
  if (turn % 256 == 255) sched_yield();
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  __asm__ volatile("yield");
#endif
}

static __attribute__((noinline)) void pool_work(int thread) {
  for (int turn = 0; turn < pool.team; turn++) {
    __typeof__(pool.runs[0]) *run = &pool.runs[(thread + turn) % pool.team];
    for (int64_t first; LOAD(run->next) < run->stop && (first = ADD(run->next, pool.chunk)) < run->stop;) {
      int64_t stop = run->stop - first < pool.chunk ? run->stop : first + pool.chunk;
      if (pool.iterations(pool.context, first, stop)) ADD(pool.failed, 1);
    }
  }
}

static void *pool_worker(void *number) {
  for (uint64_t seen = 0, epoch;;) {
    for (int turn = 0; (epoch = LOAD(pool.epoch)) == seen || epoch % 2 == 0; turn++) {
      if (turn < SPINS_BEFORE_SLEEP) {
        spin(turn);
        continue;
      }
      pthread_mutex_lock(&pool_lock);
      ADD(pool.sleepers, 1);
      if (LOAD(pool.epoch) == epoch) pthread_cond_wait(&pool_opened, &pool_lock);
      ADD(pool.sleepers, -1);
      pthread_mutex_unlock(&pool_lock);
      turn = 0;
    }
    /* The loop may have closed meanwhile. If it has not, its caller will wait for us. */
    ADD(pool.inside, 1);
    if (LOAD(pool.epoch) == epoch && (intptr_t)number < pool.team) pool_work((int)(intptr_t)number);
    ADD(pool.inside, -1);
    seen = epoch;
  }
  return 0;
}

/* Threads do not survive a fork, so the child starts anew. */
static void pool_forget(void) {
  memset(&pool, 0, sizeof pool);
  pthread_mutex_init(&pool_lock, 0);
  pthread_cond_init(&pool_opened, 0);
}

static int pool_run(Iterations iterations, const void *context, int64_t count, int team) {
  /* While one call has the pool, those on other threads do their own work. */
  if (__atomic_exchange_n(&pool.is_taken, 1, __ATOMIC_ACQUIRE)) return iterations(context, 0, count);
  while (pool.workers + 1 < team) {
    pthread_t thread;
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, 8 << 20);
    if (pthread_create(&thread, &attributes, pool_worker, (void *)(intptr_t)(pool.workers + 1))) {
      team = pool.workers + 1;
    } else {
      pool.workers++;
    }
    pthread_attr_destroy(&attributes);
  }
  pool.iterations = iterations, pool.context = context, pool.team = team, pool.failed = 0;
  pool.chunk = count / (team * CHUNKS_PER_THREAD) + 1;
  for (int64_t thread = 0, next = 0; thread < team; thread++) {
    pool.runs[thread].next = next;
    pool.runs[thread].stop = next += count / team + (thread < count % team);
  }
  ADD(pool.epoch, 1);
  if (LOAD(pool.sleepers)) {
    pthread_mutex_lock(&pool_lock);
    pthread_cond_broadcast(&pool_opened);
    pthread_mutex_unlock(&pool_lock);
  }
  pool_work(0);
  ADD(pool.epoch, 1);
  for (int turn = 0; LOAD(pool.inside); turn++) spin(turn);
  int failed = pool.failed;
  __atomic_store_n(&pool.is_taken, 0, __ATOMIC_RELEASE);
  return failed;
}

static int pool_offer(void *self, const Value *args, int32_t count, Value *result) {
  *result = (Value){.type_index = kTVMFFIOpaquePtr, .v_ptr = (void *)pool_run};
  return 0;
}

/* All libraries of a process use the pool of the first that needs one, which is never unloaded.
   A change to `Pool` needs a new name. */
static Pool shared_pool(void) {
  static const char name[] = "tvmscript.thread_pool.1";
  Value offer = {0}, found = {0};
  if (find_function(&offer, name, sizeof name - 1, 1) == 0 && offer.type_index) {
    TVMFFIFunctionCall(offer.v_obj, 0, 0, &found);
  } else if (make_function(&offer, pool_offer, 0, 0) == 0) {
    TVMFFIFunctionSetGlobal(&(TVMFFIByteArray){name, sizeof name - 1}, offer.v_obj, 1);
    pthread_atfork(0, 0, pool_forget);
  }
  release(&offer);
  return found.v_ptr ? (Pool)found.v_ptr : pool_run;
}

#ifndef MOST_CORES /* The target's "num-cores". */
#define MOST_CORES MOST_THREADS
#endif

/* The threads for a parallel loop. With 0, `$OMP_NUM_THREADS` or else the cores that we may use. */
static int thread_count;

static int default_thread_count(void) {
  const char *chosen = getenv("OMP_NUM_THREADS");
  return chosen && atoi(chosen) > 0 ? atoi(chosen) : usable_cores();
}

SHARED int team_size(void) {
  int team = LOAD(thread_count);
  if (!team) __atomic_store_n(&thread_count, team = default_thread_count(), __ATOMIC_RELAXED);
  return (int)smaller(team, smaller(MOST_CORES, MOST_THREADS));
}

SHARED int in_parallel(Iterations iterations, const void *context, int64_t count, int is_worthwhile) {
  static Pool chosen;
  if (count < 2 || !is_worthwhile) return iterations(context, 0, count);
  int team = team_size();
  if (team < 2) return iterations(context, 0, count);
  if (!LOAD(chosen)) __atomic_store_n(&chosen, shared_pool(), __ATOMIC_RELEASE);
  return LOAD(chosen)(iterations, context, count, team);
}
