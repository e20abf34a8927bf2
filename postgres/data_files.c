#include "postgres/data_files.h"

#include <string.h>

#include "base/file.h"
#include "base/text.h"
#include "base/units.h"

#define DIGITS "0123456789"

/* Moves past "NUMBER/", if that comes next. */
static bool skip_numbered_folder(const char **at)
{
    size_t digits = strspn(*at, DIGITS);
    if (digits == 0 || (*at)[digits] != '/')
        return false;
    *at += digits + 1;
    return true;
}

static bool holds_relations(const char *path)
{
    const char *at = strchr(path, '/');
    if (!at)
        return false;
    at++;
    if (text_starts_with(path, "pg_tblspc/")) {
        if (!skip_numbered_folder(&at) || !text_starts_with(at, "PG_") || !(at = strchr(at, '/')))
            return false;
        at++;
    } else if (!text_starts_with(path, "base/")) {
        return text_starts_with(path, "global/") && at == path_base(path);
    }
    return skip_numbered_folder(&at) && at == path_base(path);
}

uint32_t data_file_database(const char *path)
{
    AUTO_FREE char *folder = path_parent(path);
    return holds_relations(path) ? (uint32_t)strtoul(path_base(folder), NULL, 10) : 0;
}

static bool parse_relation_name(const char *name, relation_file *out)
{
    static const char *const suffixes[] = {[FORK_FSM] = "_fsm", [FORK_VM] = "_vm", [FORK_INIT] = "_init"};
    size_t digits = strspn(name, DIGITS);
    if (digits == 0 || digits > 10 || *name == '0')
        return false;
    *out = (relation_file){.node = (uint32_t)strtoul(name, NULL, 10)};
    name += digits;
    for (relation_fork fork = FORK_FSM; fork <= FORK_INIT && out->fork == FORK_MAIN; fork++) {
        if (text_starts_with(name, suffixes[fork])) {
            out->fork = fork;
            name += strlen(suffixes[fork]);
        }
    }
    if (*name != '.')
        return !*name;
    digits = strspn(++name, DIGITS);
    out->file_number = (uint32_t)strtoul(name, NULL, 10);
    return digits > 0 && digits < 10 && !name[digits];
}

bool relation_file_parse(const char *path, relation_file *out)
{
    return holds_relations(path) && parse_relation_name(path_base(path), out);
}

bool data_path_is_essential(const char *path)
{
    static const char *const folders[] = {
        "base",        "global",      "pg_commit_ts", "pg_dynshmem",  "pg_logical", "pg_multixact",
        "pg_notify",   "pg_replslot", "pg_serial",    "pg_snapshots", "pg_stat",    "pg_stat_tmp",
        "pg_subtrans", "pg_tblspc",   "pg_twophase",  "pg_wal",       "pg_xact",    NULL};
    AUTO_FREE char *top = str_copy_n(path, strcspn(path, "/"));
    return text_among(top, folders);
}

bool data_directory_is_transient(const char *path)
{
    static const char *const emptied[] = {"pg_wal",    "pg_replslot", "pg_dynshmem", "pg_notify",
                                          "pg_serial", "pg_subtrans", "pg_stat_tmp", "pg_snapshots",
                                          "log",       "pg_log",      NULL};
    return text_among(path, emptied);
}

static bool is_temporary_relation(const char *name)
{
    size_t digits = *name == 't' ? strspn(name + 1, DIGITS) : 0;
    relation_file ignored;
    return digits > 0 && name[1 + digits] == '_' && parse_relation_name(name + 2 + digits, &ignored);
}

static int compare_with_name(const void *name, const void *item)
{
    return strcmp(name, *(char *const *)item);
}

/* Recovery resets an unlogged relation from its init fork. */
static bool is_unlogged_data(const char *name, const strings *siblings)
{
    relation_file file;
    return parse_relation_name(name, &file) && file.fork != FORK_INIT && siblings->count > 0 &&
           bsearch(label_of("%u_init", file.node).text, siblings->items, siblings->count, sizeof(char *),
                   compare_with_name);
}

bool data_file_is_transient(const char *path, const strings *siblings)
{
    static const char *const of_this_run[] = {"postmaster.pid",
                                              "postmaster.opts",
                                              "backup_label",
                                              "backup_label.old",
                                              "tablespace_map",
                                              "tablespace_map.old",
                                              "backup_manifest",
                                              "postgresql.auto.conf.tmp",
                                              "current_logfiles",
                                              "current_logfiles.tmp",
                                              "standby.signal",
                                              "recovery.signal",
                                              "promote",
                                              "lost+found",
                                              NULL};
    const char *name = path_base(path);
    if (text_among(path, of_this_run) || text_starts_with(name, "pgsql_tmp") ||
        text_starts_with(name, "pg_internal.init"))
        return true;
    return holds_relations(path) && (is_temporary_relation(name) || is_unlogged_data(name, siblings));
}
