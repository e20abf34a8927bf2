#include "recovery/instant/directory.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/task.h"

#define ROLE_POLL_SECONDS 0.02

err *fill_map_error(const fill_directory *d, int error)
{
    return error ? err_with_system_code(err_new(error == ENOENT ? ERR_NOT_FOUND : ERR_SYSTEM,
                                                "cannot use \"%s/" FILL_MAP_FILE "\": %s", d->path,
                                                fill_map_explain(error)),
                                        error)
                 : NULL;
}

err *fill_file_error(const fill_directory *d, size_t file, int error)
{
    const char *name = fill_map_name(&d->map, file);
    if (error == FILL_FILE_GONE)
        return err_hint(
            err_with_system_code(
                err_new(ERR_CONFLICT, "\"%s\" or its side file has been removed or replaced", name), error),
            "put it back and run `wal-c fill`, or restore the directory again");
    if (error == FILL_FILE_UNMOUNTED)
        return err_hint(err_new(ERR_CONFLICT, "the tablespace of \"%s\" is absent", name),
                        "mount its volume");
    errno = error;
    /* Whatever this host's disk says, it is no verdict on the archive. */
    return error ? err_as(ERR_SYSTEM, err_errno("fill \"%s\"", name)) : NULL;
}

err *fill_directory_open(const char *path, bool writable, fill_directory *out)
{
    int root = -1;
    *out = (fill_directory){path};
    TRY(file_open(path, O_RDONLY | O_DIRECTORY, &root));
    int error = fill_map_open(root, writable, &out->map);
    if (error)
        close(root);
    return fill_map_error(out, error);
}

err *fill_directory_join(const char *path, fill_directory *out)
{
    TRY(fill_directory_open(path, true, out));
    return fill_map_error(out, fill_map_join(&out->map));
}

void fill_directory_close(fill_directory *d)
{
    if (d->map.header)
        close(d->map.root);
    fill_map_close(&d->map);
}

err *fill_guards_remove(const char *data_directory)
{
    static const char *const guards[] = {FILL_SERVER_GUARD, FILL_WALKER_GUARD};
    for (size_t i = 0; i < COUNT_OF(guards); i++) {
        AUTO_FREE char *path = path_join(data_directory, guards[i]);
        AUTO_FREE char *folder = path_parent(path);
        if (rmdir(path) != 0 && errno != ENOENT)
            return err_errno("remove \"%s\"", path);
        TRY(err_ignore(ERR_NOT_FOUND, dir_sync(folder)));
    }
    return NULL;
}

/* The map goes first, since nobody then makes another file in the folder. */
err *fill_state_remove(const char *data_directory)
{
    AUTO_FREE char *map = path_join(data_directory, FILL_MAP_FILE);
    AUTO_FREE char *folder = path_join(data_directory, FILL_FOLDER);
    TRY(path_remove_all(map));
    TRY(path_remove_all(folder));
    return dir_sync(data_directory);
}

uint64_t fill_directory_missing_bytes(const fill_directory *d)
{
    uint64_t pages = 0;
    for (size_t file = 0; file < d->map.header->file_count; file++)
        pages += fill_file_missing_pages(&d->map, file);
    return pages * FILL_PAGE;
}

err *fill_directory_displace_filler(fill_directory *d, double seconds)
{
    for (double until = clock_elapsed() + seconds; fill_map_take_role(&d->map, FILL_ROLE_FILLER) != 0;) {
        if (clock_elapsed() > until)
            return err_new(ERR_CONFLICT, "the filler of \"%s\" does not stop", d->path);
        TRY(cancel_sleep(ROLE_POLL_SECONDS));
    }
    return NULL;
}
