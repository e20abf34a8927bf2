#include "base/machine.h"

#include <sched.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "base/file.h"
#include "base/text.h"

#define CGROUP_ROOT "/sys/fs/cgroup"

/* The file's first number, divided by its second if it has one. 0 for no file or no limit. */
static double read_limit(const char *directory, const char *name)
{
    AUTO_FREE char *path = path_join(directory, name);
    AUTO_BUF buf text = {0};
    err_free(file_read_all(path, &text));
    char *rest = NULL;
    double limit = strtod(buf_text(&text), &rest), period = strtod(rest, NULL);
    return MAX(period > 0 ? limit / period : limit, 0);
}

static double tighter(double limit, double other)
{
    return other > 0 && other < limit ? other : limit;
}

/* Applies the limits of our cgroup and of each above it. `controller` is version 1's, or "" for version 2. */
static double apply_cgroup_limits(double limit, const char *controller, const char *name)
{
    AUTO_BUF buf membership = {0};
    err_free(file_read_all("/proc/self/cgroup", &membership));
    char *cursor = membership.data, *line;
    AUTO_FREE char *field = str_format(":%s:", controller);
    while ((line = text_next_line(&cursor)) && !text_starts_with(line + strcspn(line, ":"), field))
        ;
    AUTO_FREE char *group = str_format(CGROUP_ROOT "%s%s%s", *controller ? "/" : "", controller,
                                       line ? strchr(line, ':') + strlen(field) : "");
    for (; text_starts_with(group, CGROUP_ROOT); str_replace(&group, path_parent(group)))
        limit = tighter(limit, read_limit(group, name));
    return limit;
}

unsigned machine_cores(void)
{
    cpu_set_t allowed;
    double cores = sched_getaffinity(0, sizeof allowed, &allowed) == 0
                       ? CPU_COUNT(&allowed)
                       : (double)sysconf(_SC_NPROCESSORS_ONLN);
    double period = read_limit(CGROUP_ROOT "/cpu", "cpu.cfs_period_us");
    if (period > 0)
        cores = tighter(cores, read_limit(CGROUP_ROOT "/cpu", "cpu.cfs_quota_us") / period);
    return (unsigned)MAX(apply_cgroup_limits(cores, "", "cpu.max") + 0.999, 1);
}

uint64_t machine_memory(void)
{
    double memory = (double)sysconf(_SC_PHYS_PAGES) * (double)sysconf(_SC_PAGESIZE);
    memory = apply_cgroup_limits(memory, "memory", "memory.limit_in_bytes");
    return MIN((uint64_t)apply_cgroup_limits(memory, "", "memory.max"), mem_process_limit());
}

uint64_t machine_raise_file_limit(void)
{
    struct rlimit limit = {1024, 1024};
    getrlimit(RLIMIT_NOFILE, &limit);
    struct rlimit raised = {MAX(limit.rlim_cur, MIN(limit.rlim_max, 65536)), limit.rlim_max};
    return setrlimit(RLIMIT_NOFILE, &raised) == 0 ? raised.rlim_cur : limit.rlim_cur;
}

bool machine_free_space(const char *path, uint64_t *bytes)
{
    struct statvfs status;
    if (statvfs(path, &status) != 0 || status.f_blocks == 0)
        return false;
    *bytes = (uint64_t)status.f_bavail * status.f_frsize;
    return true;
}
