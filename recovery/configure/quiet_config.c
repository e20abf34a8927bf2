#include "recovery/configure/quiet_config.h"

#include <string.h>
#include <strings.h>

#include "base/machine.h"
#include "base/path.h"
#include "base/text.h"
#include "postgres/conf_values.h"
#include "postgres/libraries.h"
#include "recovery/host/setting_table.h"

#define PRELOADED "shared_preload_libraries"
#define LEAST_BUFFERS (128 * MIB)
#define MOST_BUFFERS (4 * GIB)

/* Tables cannot be read without these libraries, so their own settings hold their jobs back. */
static const struct {
    const char *library, *setting, *value;
} job_switches[] = {
    {"timescaledb", "timescaledb.max_background_workers", "0"},
    {"citus", "citus.recover_2pc_interval", "-1"},
    {"citus", "citus.defer_shard_delete_interval", "-1"},
    {"citus", "citus.background_task_queue_interval", "-1"},
    {"citus", "citus.distributed_deadlock_detection_factor", "-1"},
};

static bool switch_jobs_off(server_config *config, const char *library)
{
    AUTO_FREE char *name = str_copy_n(path_base(library), strcspn(path_base(library), "."));
    bool has_switch = false;
    for (size_t i = 0; i < COUNT_OF(job_switches); i++) {
        if (!text_equal(name, job_switches[i].library))
            continue;
        server_config_adjust(config, job_switches[i].setting, job_switches[i].value);
        has_switch = true;
    }
    return has_switch;
}

static void note_list(server_config *config, const char *format, const strings *names)
{
    AUTO_FREE char *list = strings_join(names, ", ");
    if (names->count > 0)
        strings_add(config->notes, str_format(format, list));
}

/*
 * max_worker_processes = 0 stops every worker and leaves every library loaded, so we prefer it. A server that
 * must keep its worker slots does without the libraries that have workers instead.
 */
static void stop_workers(server_config *config, host_fit *fit, bool keeps_slots)
{
    AUTO_FREE char *preloaded = server_config_current(config, PRELOADED);
    AUTO_FREE char *search_path = server_config_current(config, "dynamic_library_path");
    AUTO_STRINGS strings libraries = {0};
    AUTO_STRINGS strings kept = {0};
    AUTO_STRINGS strings stopped = {0};
    AUTO_STRINGS strings running = {0};
    conf_split_list(preloaded, &libraries);
    host_fit_find_programs(fit);
    VEC_EACH (library, &libraries) {
        AUTO_FREE char *file = fit->libraries ? library_find(fit->libraries, search_path, *library) : NULL;
        /* One that is missing where the server starts is for the check of the host to report. */
        bool has_workers = file ? library_uses(file, "RegisterBackgroundWorker") ||
                                      library_uses(file, "RegisterDynamicBackgroundWorker")
                                : !fit->request.starts_here;
        bool stays = !has_workers || !keeps_slots || switch_jobs_off(config, *library);
        bool replays_wal = !stays && file && library_uses(file, "RegisterCustomRmgr");
        if (stays || replays_wal)
            strings_add(&kept, str_copy(*library));
        if (has_workers)
            strings_add(replays_wal ? &running : &stopped, str_copy(*library));
    }
    if (!keeps_slots && stopped.count > 0)
        server_config_adjust(config, "max_worker_processes", "0");
    AUTO_FREE char *rest = conf_join_list(&kept);
    if (kept.count < libraries.count)
        server_config_adjust(config, PRELOADED, rest);
    note_list(config,
              keeps_slots ? "the background workers of %s, which would repeat production's jobs; "
                            "--set shared_preload_libraries keeps their libraries"
                          : "the background workers of %s, which would repeat production's jobs; raising "
                            "max_worker_processes lets them run",
              &stopped);
    note_list(config,
              "quiet: replay needs %s, whose background workers run until you restart the server with "
              "max_worker_processes = 0",
              &running);
}

static void keep_log_inside(server_config *config)
{
    AUTO_FREE char *directory = server_config_current(config, "log_directory");
    AUTO_FREE char *file = server_config_current(config, "log_filename");
    AUTO_FREE char *destinations = server_config_current(config, "log_destination");
    if (*directory == '/' || strstr(directory, ".."))
        server_config_adjust(config, "log_directory", "log");
    if (strstr(file, ".."))
        server_config_adjust(config, "log_filename", path_base(file));
    if (strcasestr(destinations, "syslog"))
        server_config_adjust(config, "log_destination", "stderr");
}

static void cap(server_config *config, const char *name, uint64_t most, strings *lowered)
{
    AUTO_FREE char *value = server_config_current(config, name);
    if (conf_memory(value, host_setting_find(name)->unit) <= most)
        return;
    server_config_adjust(config, name, conf_format_memory(most).text);
    strings_add(lowered, str_format("%s is %s, not %s", name, conf_format_memory(most).text, value));
}

/* A sixteenth leaves room for several copies beside a production server that has the usual quarter. */
static void share_memory(server_config *config)
{
    uint64_t buffers = CLAMP(machine_memory() / 16, LEAST_BUFFERS, MOST_BUFFERS);
    AUTO_STRINGS strings lowered = {0};
    cap(config, "shared_buffers", buffers, &lowered);
    cap(config, "maintenance_work_mem", buffers / 2, &lowered);
    cap(config, "autovacuum_work_mem", buffers / 2, &lowered);
    cap(config, "work_mem", buffers / 4, &lowered);
    cap(config, "wal_buffers", buffers / 8, &lowered);
    cap(config, "min_dynamic_shared_memory", buffers / 8, &lowered);
    /* The host's free huge pages may be those that production needs for its next start. */
    server_config_adjust(config, "huge_pages", "off");
    note_list(config, "production's memory: %s", &lowered);
}

void quiet_config_apply(server_config *config, host_fit *fit, bool keeps_worker_slots)
{
    stop_workers(config, fit, keeps_worker_slots);
    keep_log_inside(config);
    share_memory(config);
}
