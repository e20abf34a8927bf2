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

/* Every setting that keeps a server quiet. The first two come with its role, from recovery_config.c. */
static const struct {
    const char *name;
    const char *value;   /* NULL where it depends on the host or on production's value */
    const char *library; /* whose jobs it holds back, since tables cannot be read without that library */
    unsigned divisor;    /* for an amount of memory, which is capped at this fraction of the shared buffers */
} quiet_settings[] = {
    {"synchronous_standby_names", ""},
    {"max_logical_replication_workers", "0"},
    {"max_worker_processes", "0"},
    {PRELOADED},
    {"timescaledb.max_background_workers", "0", "timescaledb"},
    {"citus.recover_2pc_interval", "-1", "citus"},
    {"citus.defer_shard_delete_interval", "-1", "citus"},
    {"citus.background_task_queue_interval", "-1", "citus"},
    {"citus.distributed_deadlock_detection_factor", "-1", "citus"},
    {"log_directory", "log"},
    {"log_filename"},
    {"log_destination", "stderr"},
    {"shared_buffers", .divisor = 1},
    {"maintenance_work_mem", .divisor = 2},
    {"autovacuum_work_mem", .divisor = 2},
    {"work_mem", .divisor = 4},
    {"wal_buffers", .divisor = 8},
    {"min_dynamic_shared_memory", .divisor = 8},
    {"huge_pages", "off"},
};

bool quiet_config_may_have_written(const char *name, const char *value, bool has_worker_slots)
{
    /* Workers are stopped in one of two ways, so with no slots the list of libraries is production's. */
    if (text_equal(name, PRELOADED))
        return has_worker_slots;
    for (size_t i = 0; i < COUNT_OF(quiet_settings); i++)
        if (text_equal(name, quiet_settings[i].name))
            return !quiet_settings[i].value || text_equal(value, quiet_settings[i].value);
    return false;
}

static void quieten(server_config *config, const char *name)
{
    for (size_t i = 0; i < COUNT_OF(quiet_settings); i++)
        if (text_equal(name, quiet_settings[i].name))
            server_config_adjust(config, name, quiet_settings[i].value);
}

static bool switch_jobs_off(server_config *config, const char *library)
{
    AUTO_FREE char *name = str_copy_n(path_base(library), strcspn(path_base(library), "."));
    bool has_switch = false;
    for (size_t i = 0; i < COUNT_OF(quiet_settings); i++) {
        if (!text_equal(name, quiet_settings[i].library))
            continue;
        server_config_adjust(config, quiet_settings[i].name, quiet_settings[i].value);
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
        quieten(config, "max_worker_processes");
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
        quieten(config, "log_directory");
    if (strstr(file, ".."))
        server_config_adjust(config, "log_filename", path_base(file));
    if (strcasestr(destinations, "syslog"))
        quieten(config, "log_destination");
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
    for (size_t i = 0; i < COUNT_OF(quiet_settings); i++)
        if (quiet_settings[i].divisor)
            cap(config, quiet_settings[i].name, buffers / quiet_settings[i].divisor, &lowered);
    /* The host's free huge pages may be those that production needs for its next start. */
    quieten(config, "huge_pages");
    note_list(config, "production's memory: %s", &lowered);
}

void quiet_config_apply(server_config *config, host_fit *fit, bool keeps_worker_slots)
{
    stop_workers(config, fit, keeps_worker_slots);
    keep_log_inside(config);
    share_memory(config);
}
