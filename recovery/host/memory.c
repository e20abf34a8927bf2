/*
 * Amounts of memory, against the less of what the host has and what the cgroup allows.
 *
 * A server whose shared memory exceeds a cgroup's limit starts well, and is killed once its buffers fill.
 * So a repair is due before the start would fail. The sums are estimates, and err by a few percent.
 */
#include <inttypes.h>
#include <string.h>
#include <strings.h>

#include "base/file.h"
#include "base/machine.h"
#include "postgres/conf_values.h"
#include "postgres/versions.h"
#include "recovery/host/inspection.h"

#define FIXED_AREAS (8 * MIB)
#define PER_CONNECTION (20 * KIB)
#define PER_LOCK 400
#define LARGEST_USUAL_WAL_BUFFERS (16 * MIB)
#define MOST_COUNTED 1000000

static uint64_t amount(const inspection *in, const char *name)
{
    return conf_memory(inspection_value(in, name), host_setting_find(name)->unit);
}

static uint64_t count(const inspection *in, const char *name, uint64_t usual)
{
    const char *value = inspection_value(in, name);
    return *value ? MIN(strtoull(value, NULL, 0), MOST_COUNTED) : usual;
}

static uint64_t for_connections(const inspection *in)
{
    uint64_t processes = count(in, "max_connections", 100) + count(in, "max_prepared_transactions", 0) +
                         count(in, "max_worker_processes", 8) + count(in, "max_wal_senders", 10);
    uint32_t usual_locks = pg_version_of_major(in->fit->request.major_version)->usual_locks;
    return processes * (PER_CONNECTION + PER_LOCK * count(in, "max_locks_per_transaction", usual_locks));
}

static uint64_t shared_memory(const inspection *in)
{
    uint64_t buffers = amount(in, "shared_buffers");
    uint64_t total = FIXED_AREAS + buffers + buffers / 32 + for_connections(in);
    for (const host_setting *row = host_settings; row->name; row++)
        total += row->check == check_shared_area ? amount(in, row->name) : 0;
    return total + (amount(in, "wal_buffers") ? 0 : MIN(buffers / 32, LARGEST_USUAL_WAL_BUFFERS));
}

/* The number after `key` in a file of the kernel's; 0 if there is none. */
static uint64_t kernel_number(const char *path, const char *key)
{
    AUTO_BUF buf text = {0};
    err_free(file_read_all(path, &text));
    const char *found = strstr(buf_text(&text), key);
    return found ? strtoull(found + strlen(key), NULL, 10) : 0;
}

static uint64_t huge_page_count(uint64_t size, const char *name)
{
    AUTO_FREE char *path =
        str_format("/sys/kernel/mm/hugepages/hugepages-%" PRIu64 "kB/%s", size / KIB, name);
    return kernel_number(path, "");
}

static uint64_t free_huge_memory(const inspection *in)
{
    uint64_t size = amount(in, "huge_page_size");
    size = size ? size : kernel_number("/proc/meminfo", "Hugepagesize:") * KIB;
    uint64_t there =
        huge_page_count(size, "free_hugepages") + huge_page_count(size, "nr_overcommit_hugepages");
    uint64_t taken = huge_page_count(size, "resv_hugepages") + huge_page_count(size, "surplus_hugepages");
    /* The server that this one replaces will have given its pages back. */
    if (in->fit->request.replaces_neighbour)
        return size * MAX(huge_page_count(size, "nr_hugepages"), there);
    return size * (there - MIN(there, taken));
}

/* With the strict policy the kernel promises no more than this, however much is free. */
static uint64_t usable_memory(void)
{
    bool is_strict = kernel_number("/proc/sys/vm/overcommit_memory", "") == 2;
    uint64_t promised = is_strict ? kernel_number("/proc/meminfo", "CommitLimit:") * KIB : 0;
    return promised ? MIN(machine_memory(), promised) : machine_memory();
}

static void report_excess(inspection *in, host_problem problem, const char *value)
{
    inspection_report(in, problem, "%s is too much for the %s of memory that this host allows", value,
                      format_size(usable_memory()).text);
}

void check_shared_area(inspection *in, const host_setting *row, const char *value)
{
    if (amount(in, row->name) > usable_memory() / (inspection_is_users(in, row->name) ? 1 : 4))
        report_excess(in, problem_with(row), value);
}

/* Fewer would turn clients away, and a standby must have as many as its primary. */
void check_connections(inspection *in, const host_setting *row, const char *value)
{
    (void)value;
    if (for_connections(in) > usable_memory())
        inspection_report(in,
                          (host_problem){row->name, .remedy =
                                                        "lower one with --set max_connections=N or --set "
                                                        "max_locks_per_transaction=N"},
                          "the connections and their locks take %s, and this host allows %s",
                          format_size(for_connections(in)).text, format_size(usable_memory()).text);
}

/* Huge pages are set aside from the rest, and a cgroup's limit does not count them. */
void check_shared_buffers(inspection *in, const host_setting *row, const char *value)
{
    const char *huge = inspection_value(in, "huge_pages");
    bool may_be_huge = !*huge || conf_is_on(huge) || strcasecmp(huge, "try") == 0;
    uint64_t needed = shared_memory(in), memory = usable_memory();
    uint64_t room = inspection_is_users(in, row->name) ? memory : memory / 5 * 4;
    label quarter = conf_format_memory(memory / 4);
    if (needed > room && amount(in, row->name) > memory / 4 &&
        !(may_be_huge && needed <= free_huge_memory(in)))
        report_excess(in, (host_problem){row->name, quarter.text}, value);
}

void check_huge_pages(inspection *in, const host_setting *row, const char *value)
{
    if (conf_is_on(value) && shared_memory(in) > free_huge_memory(in))
        inspection_report(in, problem_with(row),
                          "the server needs about %s of them, and this host has %s free",
                          format_size(shared_memory(in)).text, format_size(free_huge_memory(in)).text);
}

void check_shared_memory_type(inspection *in, const host_setting *row, const char *value)
{
    uint64_t largest = kernel_number("/proc/sys/kernel/shmmax", "");
    if (strcasecmp(value, "sysv") == 0 && largest && shared_memory(in) > largest)
        inspection_report(in, problem_with(row), "kernel.shmmax allows only %s", format_size(largest).text);
}

void check_dynamic_memory_type(inspection *in, const host_setting *row, const char *value)
{
    const char *why = strcasecmp(value, "posix") == 0 ? why_not_writable("/dev/shm") : NULL;
    if (why)
        inspection_report(in, problem_with(row), "/dev/shm %s", why);
}

/* Several processes take this much at once, so above half, the first large sort or vacuum is fatal. */
void check_private_memory(inspection *in, const host_setting *row, const char *value)
{
    host_problem problem = problem_with(row);
    label smaller = conf_format_memory(MAX(usable_memory() / 32, MIB));
    problem.repair = smaller.text;
    if (amount(in, row->name) > usable_memory() / 2)
        report_excess(in, problem, value);
}
