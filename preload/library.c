/*
 * The library with which an unmodified PostgreSQL runs on an unfinished directory. The postmaster loads it
 * through shared_preload_libraries, and its children inherit it. In a whole directory it does nothing.
 */
#include <errno.h>
#include <fcntl.h>
#include <string.h>

#include "preload/imports.h"
#include "preload/server.h"
#include "preload/waiting.h"

#define EXPORTED __attribute__((visibility("default")))

EXPORTED const void *Pg_magic_func(void);
EXPORTED void _PG_init(void);

const void *Pg_magic_func(void)
{
    return server_magic();
}

static void force_setting(const char *name, const char *value, const char *reason)
{
    server_log("using %s = '%s' until the next restart after the fill, because %s", name, value, reason);
    server_force_setting(name, value);
}

static void keep_reads_in_sight(void)
{
    const char *method = server_setting("io_method"), *direct = server_setting("debug_io_direct");
    if (method && strcmp(method, "sync") != 0 && strcmp(method, "worker") != 0)
        force_setting("io_method", "worker", "other methods read past the library");
    if (direct && strcasestr(direct, "data"))
        force_setting("debug_io_direct", "", "the filler writes through the page cache");
}

void _PG_init(void)
{
    int error = fill_map_open(AT_FDCWD, true, &directory_map);
    /* If the map has gone too early, the guards stop the server. */
    if (error == ENOENT)
        return;
    if (server_is_upgrading())
        server_fail("pg_upgrade cannot copy an unfinished directory; run `wal-c fill` on it first");
    error = error ? error : fill_map_join(&directory_map);
    /* The filler is removing the state, and has removed the guards. */
    if (error == ENOENT && fill_map_has(&directory_map, FILL_WHOLE))
        return;
    error = error ? error : fill_map_take_role(&directory_map, FILL_ROLE_CLIENT);
    if (error)
        server_fail("cannot use \"" FILL_MAP_FILE "\": %s", fill_map_explain(error));
    if (fill_map_has(&directory_map, FILL_ABANDONED))
        server_fail("this directory is being removed or overwritten");
    keep_reads_in_sight();
    imports_redirect();
    directory_map.live->filler_started_at = 0;
    ensure_filler();
}
