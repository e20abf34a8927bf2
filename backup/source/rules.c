#include "backup/source/rules.h"

#include <string.h>
#include <sys/stat.h>

#include "backup/format/layout.h"
#include "backup/source/fill_traces.h"
#include "base/file.h"
#include "base/staged.h"
#include "postgres/control.h"
#include "postgres/data_files.h"
#include "postgres/ownership.h"
#include "postgres/tablespace_fence.h"
#include "wal/objects/role.h"

bool source_file_is_ours(const char *path)
{
    return text_equal(path, RESTORED_SETTINGS_FILE) || text_equal(path, SAVED_CONFIG_FOLDER) ||
           text_equal(path_base(path), RESTORING_FILE) || text_starts_with(path_base(path), STAGED_PREFIX) ||
           text_equal(path, BOOTSTRAP_SETTINGS_FILE) || text_equal(path, PRIMARY_PASSWORD_FILE) ||
           text_equal(path, ROLE_FILE) || text_equal(path, FENCE_FILE) || text_equal(path, DISPOSABLE_FILE) ||
           text_equal(path, CORRECTIONS_FILE) || path_is_fill_trace(path);
}

bool source_file_is_of_volume(const char *path)
{
    return text_ends_with(path, OWNER_FILE_SUFFIX) || text_equal(path_base(path), "lost+found") ||
           text_starts_with(path, "lost+found/") || strstr(path, "/lost+found/");
}

bool source_file_misdirects(const char *path)
{
    static const char *const of_one_run[] = {"standby.signal", "recovery.signal", "promote",
                                             "postmaster.pid", "postmaster.opts", NULL};
    static const char *const saved[] = {"postgresql.conf", "pg_hba.conf", "pg_ident.conf", "pg_hosts.conf",
                                        NULL};
    if (text_starts_with(path, SAVED_CONFIG_FOLDER "/"))
        return !text_among(path + strlen(SAVED_CONFIG_FOLDER "/"), saved);
    return text_among(path, of_one_run) ||
           (source_file_is_ours(path) && !text_equal(path, SAVED_CONFIG_FOLDER));
}

bool source_leaves_out(const char *path, const strings *siblings)
{
    bool is_socket_or_its_lock = text_starts_with(path_base(path), ".s.PGSQL.");
    return source_file_is_ours(path) || source_file_is_of_volume(path) || text_equal(path, CONTROL_PATH) ||
           is_socket_or_its_lock || data_file_is_transient(path, siblings);
}

bool source_add_found(source *s, source_entry entry)
{
    const char *path = entry.path;
    entry.path = str_copy(path);
    entry.size = entry.is_directory ? 0 : entry.size;
    /* A standby's fence is no part of its data, and WAL-G would restore it. */
    entry.mode |= text_equal(path, "pg_tblspc") ? S_IWUSR : 0;
    source_add(s, entry);
    if (text_equal(path, "pg_wal")) {
        entry.path = str_copy("pg_wal/archive_status");
        source_add(s, entry);
    }
    return entry.is_directory && !data_directory_is_transient(path);
}
