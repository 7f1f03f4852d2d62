/* The cores and the memory that this process may use, in a container too. runtime/resources.py
   asks the same questions. */
#include <limits.h>
#include <sched.h>
#include <unistd.h>

#ifndef SYSTEM_ROOT
#define SYSTEM_ROOT ""
#endif

INLINE int64_t smaller(int64_t a, int64_t b) { return a < b ? a : b; }

/* How many numbers, up to three, a file starts with. */
static int read_numbers(const char *folder, const char *name, long long numbers[3]) {
  char path[PATH_MAX];
  FILE *file = snprintf(path, sizeof path, SYSTEM_ROOT "%s/%s", folder, name) < PATH_MAX ? fopen(path, "re") : 0;
  int count = file ? fscanf(file, "%lld %lld %lld", numbers, numbers + 1, numbers + 2) : 0;
  if (file) fclose(file);
  return count;
}

static int is_listed(const char *word, const char *list) {
  size_t length = strlen(word);
  for (const char *at = list; (at = strstr(at, word)); at++) {
    if ((at == list || at[-1] == ',') && (!at[length] || at[length] == ',')) return 1;
  }
  return 0;
}

/* A path in mountinfo has octal codes for its spaces. */
static char *unescaped(char *path) {
  char *out = path;
  for (const char *at = path; *at; at++) {
    int is_code = *at == '\\' && strspn(at + 1, "01234567") >= 3;
    *out++ = is_code ? (char)((at[1] - '0') << 6 | (at[2] - '0') << 3 | (at[3] - '0')) : *at;
    at += 3 * is_code;
  }
  return *out = 0, path;
}

/* What the cgroup in a folder allows. */
typedef int64_t (*Limit)(const char *folder);

/* The least limit of the cgroup `own` and of those around it, if `mount` shows them. Without a
   `controller`, the cgroup is of version 2. */
static int64_t limit_under(char *mount, const char *controller, const char *own, Limit limit_in) {
  char *fields[32], folder[PATH_MAX];
  int count = 0;
  while (mount && count < 32) fields[count++] = strsep(&mount, " \n");
  if (count < 11 || strcmp(fields[count - 4], controller ? "cgroup" : "cgroup2")) return INT64_MAX;
  if (controller && !is_listed(controller, fields[count - 2])) return INT64_MAX;
  /* A container's mount shows only the part of the tree from its `top` down. */
  const char *top = unescaped(fields[3]), *place = unescaped(fields[4]);
  size_t skipped = top[1] ? strlen(top) : 0;
  if (strncmp(own, top, skipped) || (own[skipped] && own[skipped] != '/')) return INT64_MAX;
  if (snprintf(folder, sizeof folder, "%s%s/", place, own + skipped) >= PATH_MAX) return INT64_MAX;
  int64_t least = INT64_MAX;
  for (char *end; (end = strrchr(folder + strlen(place), '/'));) *end = 0, least = smaller(least, limit_in(folder));
  return least;
}

static int64_t cgroup_limit(const char *controller, Limit limit_in) {
  int64_t least = INT64_MAX;
  char *group = 0, *mount = 0;
  size_t group_size = 0, mount_size = 0;
  FILE *groups = fopen(SYSTEM_ROOT "/proc/self/cgroup", "re"), *mounts = fopen(SYSTEM_ROOT "/proc/self/mountinfo", "re");
  while (groups && mounts && getline(&group, &group_size, groups) > 0) {
    char *rest = group, *number = strsep(&rest, ":"), *controllers = strsep(&rest, ":"), *own = strsep(&rest, "\n");
    if (!own || (*controllers && !is_listed(controller, controllers))) continue;
    for (rewind(mounts); getline(&mount, &mount_size, mounts) > 0;) {
      least = smaller(least, limit_under(mount, *controllers ? controller : 0, own, limit_in));
    }
  }
  if (groups) fclose(groups);
  if (mounts) fclose(mounts);
  free(group), free(mount);
  return least;
}

/* The cores that a cgroup's quota allows. "max" and -1 mean that it has none. */
static int64_t cores_in(const char *folder) {
  long long time[4] = {0};
  if (read_numbers(folder, "cpu.max", time) < 2 && read_numbers(folder, "cpu.cfs_quota_us", time) > 0) {
    read_numbers(folder, "cpu.cfs_period_us", time + 1);
  }
  return time[0] > 0 && time[1] > 0 ? (time[0] - 1) / time[1] + 1 : INT64_MAX;
}

/* The cores that we may run on, but no more than a cgroup's quota can keep busy. */
SUPPORT int usable_cores(void) {
  int64_t cores = sysconf(_SC_NPROCESSORS_ONLN);
#ifdef CPU_COUNT
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) == 0) cores = CPU_COUNT(&allowed);
#endif
  return (int)smaller(cores, cgroup_limit("cpu", cores_in));
}

/* Our resident memory, without the pages that are mapped from files. */
SUPPORT int64_t held_bytes(void) {
  long long pages[3];
  return read_numbers("/proc/self", "statm", pages) == 3 ? (pages[1] - pages[2]) * sysconf(_SC_PAGESIZE) : 0;
}

static int64_t memory_in(const char *folder) {
  long long bytes[3];
  return read_numbers(folder, "memory.max", bytes) > 0 || read_numbers(folder, "memory.limit_in_bytes", bytes) > 0 ? *bytes : INT64_MAX;
}

SUPPORT int64_t free_bytes(void) {
  int64_t least = cgroup_limit("memory", memory_in) - held_bytes();
  FILE *file = fopen(SYSTEM_ROOT "/proc/meminfo", "re");
  long long kilobytes;
  for (char line[256]; file && fgets(line, sizeof line, file);) {
    if (sscanf(line, "MemAvailable: %lld", &kilobytes) == 1) least = smaller(least, kilobytes << 10);
  }
  if (file) fclose(file);
  return least < 0 ? 0 : least;
}
