#include "recovery/instant/settle.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>

#include "base/file.h"
#include "base/log.h"
#include "fillmap/placeholder.h"
#include "recovery/configure/fill_config.h"

/* File systems commit many waiting syncs together. */
#define SYNC_THREADS 16

typedef VEC(size_t) file_numbers;

static err *store_file(void *directory, size_t number, void *files)
{
    fill_directory *d = directory;
    size_t file = ((size_t *)files)[number];
    return fill_file_error(d, file, fill_file_store(&d->map, file));
}

static err *store_changed(fill_directory *d)
{
    file_numbers changed = {0};
    for (size_t file = 0; file < d->map.header->file_count; file++)
        if (fill_file_has_unstored_bits(&d->map, file))
            VEC_PUSH(&changed, file);
    err *e = run_for_each(SYNC_THREADS, changed.items, changed.count, store_file, d);
    bool has_stored = changed.count > 0;
    VEC_FREE(&changed);
    return e || !has_stored ? e : fill_map_error(d, fill_map_sync(&d->map));
}

/* The server stores bits too, so those that show a file complete are synced only after they were seen. */
static err *release_complete(fill_directory *d)
{
    file_numbers complete = {0};
    for (size_t file = 0; file < d->map.header->file_count; file++)
        if (d->map.records[file].state == FILE_OPEN && fill_file_is_complete(&d->map, file))
            VEC_PUSH(&complete, file);
    err *e = complete.count > 0 ? fill_map_error(d, fill_map_sync(&d->map)) : NULL;
    for (size_t i = 0; !e && i < complete.count; i++) {
        int error = fill_file_release(&d->map, complete.items[i]);
        e = fill_file_error(d, complete.items[i], error == EAGAIN ? 0 : error);
    }
    VEC_FREE(&complete);
    return e;
}

err *settle_files(fill_directory *d, bool *all_released)
{
    *all_released = false;
    TRY(store_changed(d));
    TRY(release_complete(d));
    for (size_t file = 0; file < d->map.header->file_count; file++)
        if (d->map.records[file].state != FILE_RELEASED)
            return NULL;
    *all_released = true;
    return NULL;
}

err *settle_declare_whole(fill_directory *d)
{
    AUTO_FREE char *synced = str_copy("");
    for (size_t file = 0; file < d->map.header->file_count; file++) {
        AUTO_FREE char *path = path_join(d->path, fill_map_name(&d->map, file));
        AUTO_FREE char *folder = path_parent(path);
        /* It was taken for dropped while it could not be seen. Without the map it would be lost. */
        if (is_placeholder(AT_FDCWD, path))
            return err_hint(err_new(ERR_CONFLICT, "\"%s\" was out of reach during the fill", path),
                            "restart the server, or run `wal-c fill` again if it is stopped");
        /* The server may have dropped the database. */
        TRY(strcmp(folder, synced) != 0 ? err_ignore(ERR_NOT_FOUND, dir_sync(folder)) : NULL);
        str_replace(&synced, str_copy(folder));
    }
    d->map.header->flags |= FILL_WHOLE;
    return fill_map_error(d, fill_map_sync(&d->map));
}

/* The guards go before the setting, which hides them. The setting goes last, since it brings a new filler. */
err *settle_clean_up(const char *data_directory, const fill_source *source, archive *main)
{
    TRY(fill_guards_remove(data_directory));
    err *e = main ? fill_source_let_go(source, main) : NULL;
    if (err_is(e, ERR_TRANSIENT) || err_is(e, ERR_CANCELLED))
        return e;
    log_and_free(LOG_WARNING, e);
    TRY(fill_config_undo(data_directory));
    return fill_state_remove(data_directory);
}
