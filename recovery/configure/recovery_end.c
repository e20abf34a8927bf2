#include "recovery/configure/recovery_end.h"

#include <string.h>

#include "backup/format/layout.h"
#include "base/file.h"
#include "base/process.h"
#include "base/staged.h"
#include "base/text.h"
#include "postgres/conf.h"
#include "postgres/tablespace_fence.h"
#include "recovery/host/corrections.h"
#include "wal/objects/role.h"

#define MARKER "wal_c.until_promotion"
#define EDIT_TRIES 20

void recovery_block_append(buf *automatic, const buf *settings)
{
    AUTO_FREE char *program = process_own_path();
    AUTO_FREE char *word = conf_command_word(program);
    /* The server takes a command that cannot be found for a reason to stop, halfway through its promotion. */
    AUTO_FREE char *command = str_format("%s recovery-end || true", word);
    conf_append(automatic, MARKER, "begin");
    conf_append(automatic, "recovery_end_command", command);
    buf_puts(automatic, buf_text(settings));
    conf_append(automatic, MARKER, "end");
}

void recovery_block_remove(buf *automatic)
{
    const char *text = buf_text(automatic), *closing = MARKER " = 'end'";
    const char *begin = strstr(text, MARKER " = 'begin'"), *end = begin ? strstr(begin, closing) : NULL;
    if (!end)
        return;
    end += strlen(closing);
    buf rest = {0};
    buf_printf(&rest, "%.*s%s", (int)(begin - text), text, end + strspn(end, "\r\n"));
    buf_free(automatic);
    *automatic = rest;
}

static err *remove_file(const char *data_directory, const char *name)
{
    AUTO_FREE char *path = path_join(data_directory, name);
    return path_remove_all(path);
}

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

/* A target that the operator has moved with ALTER SYSTEM stands outside the block. */
static err *forget_settings(const char *data_directory, buf *automatic)
{
    static const char *const targets[] = {"recovery_target", "recovery_target_lsn", "recovery_target_name",
                                          "recovery_target_time", "recovery_target_xid"};
    AUTO_FREE char *path = path_join(data_directory, "postgresql.auto.conf");
    AUTO_BUF buf old = {0};
    TRY(file_read_all(path, &old));
    buf_free(automatic);
    buf_puts(automatic, buf_text(&old));
    recovery_block_remove(automatic);
    for (size_t i = 0; i < COUNT_OF(targets); i++)
        conf_remove(automatic, targets[i]);
    return replace_if_unchanged(path, &old, automatic);
}

static err *forget_secrets(const char *data_directory, const buf *automatic)
{
    AUTO_ROLE server_role role = {0};
    TRY(role_read(data_directory, &role));
    TRY(remove_file(data_directory, BOOTSTRAP_SETTINGS_FILE));
    TRY(corrections_forget(data_directory));
    if (!strstr(buf_text(automatic), PRIMARY_PASSWORD_FILE))
        TRY(remove_file(data_directory, PRIMARY_PASSWORD_FILE));
    if (role.is_copy && !strstr(buf_text(automatic), RESTORED_SETTINGS_FILE))
        TRY(remove_file(data_directory, RESTORED_SETTINGS_FILE));
    return dir_sync(data_directory);
}

/* The server deletes its signal files before it runs recovery_end_command. */
static bool is_recovering(const char *data_directory)
{
    return dir_has(data_directory, "recovery.signal") || dir_has(data_directory, "standby.signal");
}

err *recovery_end(const char *data_directory)
{
    if (is_recovering(data_directory))
        return err_hint(err_new(ERR_INVALID, "the recovery of \"%s\" has not ended", data_directory),
                        "the server runs this command by itself; `wal-c promote` ends a recovery");
    AUTO_BUF buf automatic = {0};
    TRY(fence_lift(data_directory));
    err *e = forget_settings(data_directory, &automatic);
    for (int tries = 1; err_is(e, ERR_TRANSIENT) && tries < EDIT_TRIES; tries++) {
        err_free(e);
        e = forget_settings(data_directory, &automatic);
    }
    return e ? e : forget_secrets(data_directory, &automatic);
}

err *recovery_end_if_missed(const char *data_directory)
{
    AUTO_FREE char *path = path_join(data_directory, "postgresql.auto.conf");
    AUTO_BUF buf automatic = {0};
    err_free(file_read_all(path, &automatic));
    bool was_missed = strstr(buf_text(&automatic), MARKER) && !is_recovering(data_directory);
    return was_missed ? err_wrap(recovery_end(data_directory), "remove the ended recovery's settings") : NULL;
}
