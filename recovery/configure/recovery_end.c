#include "recovery/configure/recovery_end.h"

#include <string.h>

#include "backup/format/layout.h"
#include "base/file.h"
#include "base/process.h"
#include "base/text.h"
#include "postgres/conf.h"
#include "postgres/tablespace_fence.h"
#include "recovery/configure/automatic_edit.h"
#include "recovery/host/corrections.h"
#include "wal/objects/role.h"

#define MARKER "wal_c.until_promotion"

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

/* A target that the operator has moved with ALTER SYSTEM stands outside the block. */
static void forget_settings(buf *automatic, void *unused)
{
    (void)unused;
    static const char *const targets[] = {"recovery_target", "recovery_target_lsn", "recovery_target_name",
                                          "recovery_target_time", "recovery_target_xid"};
    recovery_block_remove(automatic);
    for (size_t i = 0; i < COUNT_OF(targets); i++)
        conf_remove(automatic, targets[i]);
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
    TRY(automatic_config_edit(data_directory, forget_settings, NULL, &automatic));
    return forget_secrets(data_directory, &automatic);
}

err *recovery_end_if_missed(const char *data_directory)
{
    AUTO_FREE char *path = path_join(data_directory, "postgresql.auto.conf");
    AUTO_BUF buf automatic = {0};
    err_free(file_read_all(path, &automatic));
    bool was_missed = strstr(buf_text(&automatic), MARKER) && !is_recovering(data_directory);
    return was_missed ? err_wrap(recovery_end(data_directory), "remove the ended recovery's settings") : NULL;
}
