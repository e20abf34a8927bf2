#include "recovery/instant/complete.h"

#include <string.h>

#include "base/file.h"
#include "base/hash.h"
#include "base/log.h"
#include "base/machine.h"
#include "base/process.h"
#include "base/progress.h"
#include "base/staged.h"
#include "base/text.h"
#include "postgres/control.h"
#include "postgres/postmaster.h"
#include "recovery/configure/fill_config.h"
#include "recovery/instant/filler.h"
#include "recovery/instant/settle.h"
#include "recovery/instant/state.h"
#include "recovery/instant/supply.h"

#define POLL_SECONDS 0.05
#define COUNT_SECONDS 0.5
/* The filler of a server that has just stopped needs less. */
#define LEAVE_SECONDS 3

/* A thin copy's tablespaces are inside it, unless they were given a place, which then goes unchecked. */
static err *end_thinness(const fill_order *order, fill_directory *d, uint64_t missing)
{
    uint64_t room = 0;
    if (!fill_map_has(&d->map, FILL_THIN))
        return NULL;
    if (!order->ignore_space && machine_free_space(d->path, &room) && room < missing)
        return err_hint(
            err_new(ERR_INVALID, "the rest of the backup needs %s, and only %s are free",
                    format_size(missing).text, format_size(room).text),
            "make room; if its tablespaces have room of their own, or the file system compresses, "
            "--ignore-space goes ahead");
    d->map.header->flags &= ~FILL_THIN;
    return fill_map_error(d, fill_map_sync(&d->map));
}

static err *check_problem(const fill_directory *d, char **shown)
{
    fill_live live;
    fill_map_peek(&d->map, &live);
    if (fill_map_has(&d->map, FILL_ABANDONED))
        return err_new(ERR_CONFLICT, "the directory is being removed or overwritten");
    if (*live.problem && (live.problem_is_permanent || live.sync_failure))
        return err_new(ERR_CORRUPT, "%s", live.problem);
    if (*live.problem && !text_equal(live.problem, *shown)) {
        log_warning("waiting, because: %s", live.problem);
        str_replace(shown, str_copy(live.problem));
    }
    return NULL;
}

static err *await_end(fill_directory *d, uint64_t missing, progress *bar)
{
    AUTO_FREE char *shown = NULL, *map = path_join(d->path, FILL_MAP_FILE);
    for (double count_at = 0; file_exists(map);) {
        TRY(check_problem(d, &shown));
        if (clock_elapsed() >= count_at) {
            TRY(fill_map_role_is_taken(&d->map, FILL_ROLE_FILLER) ? NULL : filler_spawn(d->path));
            progress_set(bar, missing - fill_directory_missing_bytes(d));
            count_at = clock_elapsed() + COUNT_SECONDS;
        }
        TRY(cancel_sleep(POLL_SECONDS));
    }
    if (!fill_map_has(&d->map, FILL_WHOLE))
        return err_new(ERR_CONFLICT, "the directory has been removed or overwritten");
    while (fill_map_role_is_taken(&d->map, FILL_ROLE_FILLER))
        TRY(cancel_sleep(POLL_SECONDS));
    return fill_state_remove(d->path);
}

static err *adopt(const char *data_directory)
{
    AUTO_FILL_DIRECTORY fill_directory d = {0};
    TRY(fill_directory_open(data_directory, true, &d));
    if (!fill_map_is_copy(&d.map))
        return NULL;
    TRY(server_require_stopped(data_directory));
    /* The original may still exist, and each gives up its own hold. */
    AUTO_FILL_SOURCE fill_source source = {0};
    TRY(fill_source_load(data_directory, &source));
    source.hold_id = random64();
    TRY(fill_source_save(&source, data_directory));
    return fill_map_error(&d, fill_map_adopt(&d.map));
}

/* If the program that made the directory is gone, the server could start no filler once we have left. */
static err *note_program(const char *data_directory)
{
    AUTO_FREE char *path = path_join(data_directory, FILL_PROGRAM_FILE), *own = process_own_path();
    AUTO_BUF buf noted = {0};
    bool is_there = err_succeeded(file_read_all(path, &noted)) && file_exists(buf_text(&noted));
    return is_there ? NULL : err_ignore(ERR_NOT_FOUND, file_replace(path, own, strlen(own)));
}

/*
 * So that the server can start now, and need not wait until the directory is whole. A filler takes the
 * library out at its end, so none may run meanwhile.
 */
static err *put_library_back(const char *data_directory)
{
    AUTO_FILL_DIRECTORY fill_directory d = {0};
    if (fill_config_loads_library(data_directory) || server_is_running(data_directory) ||
        !err_succeeded(fill_directory_open(data_directory, true, &d)))
        return NULL;
    if (!err_succeeded(fill_directory_displace_filler(&d, LEAVE_SECONDS)) ||
        fill_map_has(&d.map, FILL_WHOLE) || fill_map_has(&d.map, FILL_ABANDONED))
        return NULL;
    TRY(fill_config_mend_library(data_directory));
    log_info("shared_preload_libraries has " FILL_LIBRARY " again, so the server can be started now");
    return NULL;
}

/* The map is the first of the state to go, after the guards. */
static err *check_without_map(const char *data_directory)
{
    if (dir_has(data_directory, FILL_SERVER_GUARD) || dir_has(data_directory, FILL_WALKER_GUARD))
        return err_hint(err_new(ERR_CORRUPT, "it is unfinished, and " FILL_MAP_FILE " has been removed"),
                        "nothing can tell which pages are there; save its pg_wal, and restore it again");
    return directory_is_unfinished(data_directory) ? fill_state_remove(data_directory) : NULL;
}

static err *complete(const fill_order *order, uint64_t *fetched)
{
    const char *path = order->data_directory;
    AUTO_FILL_DIRECTORY fill_directory d = {0};
    if (!dir_has(path, CONTROL_PATH))
        return err_hint(
            err_new(ERR_INVALID, "it has no " CONTROL_PATH),
            "name a data directory; a restore that was interrupted is resumed by running it again");
    err *e = order->was_moved ? adopt(path) : NULL;
    e = e ? e : fill_directory_join(path, &d);
    if (err_is(e, ERR_NOT_FOUND) && !dir_has(path, FILL_MAP_FILE))
        return err_first(err_ignore(ERR_NOT_FOUND, e), check_without_map(path));
    TRY(e);
    e = order->change_settings ? order->change_settings(order->context, path) : NULL;
    /* The fill may have ended meanwhile. */
    TRY(err_ignore_if(fill_map_has(&d.map, FILL_WHOLE), e));
    log_and_free(LOG_WARNING, err_wrap(put_library_back(path), "put " FILL_LIBRARY " back"));
    TRY(fill_map_error(&d, fill_map_take_role(&d.map, FILL_ROLE_CLIENT)));
    *fetched = fill_directory_missing_bytes(&d);
    TRY(end_thinness(order, &d, *fetched));
    TRY(note_program(path));
    if (!d.map.live->sync_failure)
        fill_show_problem(&d.map, NULL, false);
    progress *bar = progress_start("filling", *fetched);
    e = await_end(&d, *fetched, bar);
    progress_end(bar);
    if (err_is(e, ERR_CANCELLED))
        log_info("the fill goes on whenever the server runs, and the same command resumes it");
    return e;
}

err *fill_complete(const fill_order *order, uint64_t *fetched)
{
    *fetched = 0;
    return err_wrap(complete(order, fetched), "fill \"%s\"", order->data_directory);
}
