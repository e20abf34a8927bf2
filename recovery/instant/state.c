#include "recovery/instant/state.h"

#include <errno.h>
#include <stdio.h>
#include <unistd.h>

#include "archive/fill_hold.h"
#include "base/file.h"
#include "base/log.h"
#include "base/process.h"
#include "postgres/control.h"
#include "recovery/configure/fill_config.h"
#include "recovery/instant/directory.h"
#include "recovery/instant/source.h"

#define STOP_SECONDS 60
#define LET_GO_SECONDS 20

bool directory_is_unfinished(const char *data_directory)
{
    return dir_has(data_directory, FILL_FOLDER);
}

static void read_live_state(const fill_map *map, fill_status *out)
{
    fill_live live;
    fill_map_peek(map, &live);
    out->has_filler = fill_map_role_is_taken(map, FILL_ROLE_FILLER);
    out->downloaded = live.downloaded;
    out->waits = live.waits;
    out->waited_seconds = (double)live.waited_micros / MICROS_PER_SECOND;
    out->idle_seconds = live.supplied_at ? (double)MAX(time(NULL) - live.supplied_at, 0) : 0;
    out->problem_is_permanent = live.problem_is_permanent || fill_map_is_copy(map);
    snprintf(out->problem, sizeof out->problem, "%s",
             fill_map_is_copy(map) ? fill_map_explain(ESTALE) : live.problem);
}

err *fill_status_read(const char *data_directory, fill_status *out)
{
    AUTO_FILL_DIRECTORY fill_directory d = {0};
    AUTO_FILL_SOURCE fill_source source = {0};
    *out = (fill_status){0};
    TRY(fill_directory_open(data_directory, false, &d));
    TRY(fill_source_load(data_directory, &source));
    snprintf(out->backup.text, sizeof out->backup.text, "%s", source.members.items[0]);
    out->is_copy = fill_map_is_copy(&d.map);
    out->hold_id = source.hold_id;
    out->is_thin = fill_map_has(&d.map, FILL_THIN);
    out->lacks_library = !fill_map_has(&d.map, FILL_WHOLE) && !fill_config_loads_library(data_directory);
    for (size_t file = 0; file < d.map.header->file_count; file++)
        out->bytes += d.map.entries[file].size;
    out->missing_bytes = fill_directory_missing_bytes(&d);
    read_live_state(&d.map, out);
    return NULL;
}

/* A map that cannot be opened has no filler. */
static err *end_filler(const char *data_directory, fill_directory *d)
{
    if (!err_succeeded(fill_directory_open(data_directory, true, d)))
        return NULL;
    d->map.header->flags |= FILL_ABANDONED;
    return fill_directory_displace_filler(d, STOP_SECONDS);
}

/* Only the directory's own settings are sure to reach its archive, and only the command line can read them.
 */
static void give_up_hold(const char *data_directory, const fill_directory *d)
{
    AUTO_FILL_SOURCE fill_source source = {0};
    /* The hold of a copy is the original's. */
    if (!err_succeeded(fill_source_load(data_directory, &source)) ||
        (d->map.header && fill_map_is_copy(&d->map)))
        return;
    AUTO_FREE char *program = process_own_path();
    AUTO_BUF buf output = {0};
    const char *words[] = {program, "fill", "--give-up", data_directory, NULL};
    if (!err_succeeded(
            process_run(&(process_spec){words, .merge_stderr = true, .timeout = LET_GO_SECONDS}, &output)))
        log_warning("the archive still keeps backup %s for this directory; `wal-c delete hold %s` ends that",
                    source.members.items[0], fill_hold_name(source.hold_id).text);
}

static err *abandon(void *directory)
{
    const char *data_directory = directory;
    AUTO_FREE char *control_path = path_join(data_directory, CONTROL_PATH),
                   *folder = path_parent(control_path);
    AUTO_FILL_DIRECTORY fill_directory d = {0};
    TRY(end_filler(data_directory, &d));
    TRY(path_remove_all(control_path));
    TRY(err_ignore(ERR_NOT_FOUND, dir_sync(folder)));
    give_up_hold(data_directory, &d);
    TRY(fill_guards_remove(data_directory));
    return fill_state_remove(data_directory);
}

err *fill_abandon(const char *data_directory)
{
    return directory_is_unfinished(data_directory)
               ? run_shielded(STOP_SECONDS + LET_GO_SECONDS, abandon, (void *)data_directory)
               : NULL;
}
