/* What kernels may call of threads.h. Kernels that are compiled apart see only the headers up to
   this one, so that the pool exists once. */

/* The linkage of these functions. A module of several translation units defines it as external. */
#ifndef SHARED
#define SHARED static __attribute__((noinline, unused))
#endif

/* Runs the iterations from `first` up to `stop`, and returns nonzero if one failed. */
typedef int (*Iterations)(const void *context, int64_t first, int64_t stop);

SHARED int team_size(void) SYMBOL("tvmscript_team_size");
SHARED int in_parallel(Iterations iterations, const void *context, int64_t count, int is_worthwhile) SYMBOL("tvmscript_in_parallel");
