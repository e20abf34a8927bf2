#include "recovery/configure/automatic_edit.h"

#include <fcntl.h>
#include <sys/file.h>

#include "base/file.h"
#include "base/staged.h"
#include "base/text.h"

#define TRIES 20

/*
 * ALTER SYSTEM may run meanwhile, under a lock that only the server can take. So the slow part, the sync,
 * comes first, and the file is replaced only if it still holds `old`. ERR_TRANSIENT otherwise.
 */
static err *replace_if_unchanged(const char *path, const buf *old, const buf *edited)
{
    AUTO_FREE char *directory = path_parent(path);
    AUTO_BUF buf now = {0};
    AUTO_STAGED staged_file file = STAGED_NONE;
    TRY(staged_open(directory, &file));
    TRY(file_write_at(file.fd, path, edited->data, edited->length, 0));
    TRY(file_sync(file.fd, path));
    TRY(file_read_all(path, &now));
    if (!text_equal(buf_text(&now), buf_text(old)))
        return err_new(ERR_TRANSIENT, "\"%s\" keeps changing", path);
    TRY(staged_commit(&file, path, STAGED_REPLACE));
    return dir_sync(directory);
}

static err *try_edit(const char *path, void (*edit)(buf *text, void *context), void *context, buf *out)
{
    AUTO_BUF buf old = {0};
    TRY(file_read_all(path, &old));
    buf_free(out);
    buf_puts(out, buf_text(&old));
    edit(out, context);
    return replace_if_unchanged(path, &old, out);
}

err *automatic_config_edit(const char *data_directory, void (*edit)(buf *text, void *context), void *context,
                           buf *out)
{
    AUTO_FREE char *path = path_join(data_directory, "postgresql.auto.conf");
    AUTO_FREE char *version = path_join(data_directory, "PG_VERSION");
    AUTO_CLOSE int turn = -1;
    /* A recovery and a fill can end together, so our own edits take turns, on a file that is never replaced.
     */
    if (err_succeeded(file_open(version, O_RDONLY, &turn)))
        flock(turn, LOCK_EX);
    err *e = try_edit(path, edit, context, out);
    for (int tries = 1; err_is(e, ERR_TRANSIENT) && tries < TRIES; tries++) {
        err_free(e);
        e = try_edit(path, edit, context, out);
    }
    return e;
}
