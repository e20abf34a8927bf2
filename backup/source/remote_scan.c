/* Lists a server's data directory over SQL, which shows neither modes, links nor special files. */
#include "backup/source/remote.h"
#include "backup/source/rules.h"
#include "base/clock.h"
#include "base/file.h"
#include "base/log.h"
#include "base/text.h"
#include "postgres/ownership.h"
#include "postgres/server_files.h"
#include "postgres/tablespace_fence.h"

/* Below the kernel's own limit on links in a path, whose error would not say what to do. */
#define DEEPEST 30
#define TABLESPACE_LOOKS 100

typedef struct {
    source *source;
    const char *tablespace_folder;
    uint32_t directory_mode;
    strings tablespace_roots; /* as the server's absolute paths */
} scan;

typedef struct {
    const char *path;
    file_listing files;
} listing_call;

static err *call_list(session *connection, void *context)
{
    listing_call *call = context;
    return server_files_list(connection, call->path, &call->files);
}

typedef struct {
    const char *sql, *parameter;
    char **value;
} value_call;

static err *call_value(session *connection, void *context)
{
    const value_call *call = context;
    return session_value(connection, call->sql, call->parameter, call->value);
}

static err *ask(const scan *s, const char *sql, const char *parameter, char **value)
{
    return connection_pool_run(s->source->context, call_value, &(value_call){sql, parameter, value});
}

static err *scan_directory(scan *s, const char *path, unsigned depth);

static err *scan_found(scan *s, const char *path, const listed_file *file, unsigned depth)
{
    AUTO_FREE char *full = path_join(s->source->root, path);
    /* A tablespace located inside the data directory has been taken already. */
    if (file->is_missing || (file->is_directory && strings_contain(&s->tablespace_roots, full)))
        return NULL;
    if (depth > DEEPEST)
        return err_hint(err_new(ERR_INVALID, "\"%s\" on the server lies too deep", full),
                        "a link on that path leads to a directory that contains it; remove the link");
    source_entry entry = {.path = (char *)path,
                          .size = file->size,
                          .modified = MAX(file->modified, 1),
                          .mode = s->directory_mode & (file->is_directory ? 0777 : 0666),
                          .is_directory = file->is_directory};
    return source_add_found(s->source, entry) ? scan_directory(s, path, depth + 1) : NULL;
}

static listed_file some_directory(void)
{
    return (listed_file){.modified = clock_now() / MICROS_PER_SECOND, .is_directory = true};
}

/* As `fence_kept_dropped_link`, for a folder that is missing. `*kept` stays NULL unless so. */
static err *ask_if_fence_kept(const scan *s, const char *folder, const char *location, char **kept)
{
    AUTO_FREE char *owner_file = str_format("%s" OWNER_FILE_SUFFIX, folder);
    AUTO_FREE char *inside = str_format("%s/", s->source->root);
    bool is_inside = location && (*location != '/' || text_starts_with(location, inside));
    return ask(s,
               "SELECT 1 WHERE (pg_stat_file('" FENCE_FILE "', true)).size > 0 AND "
               "(pg_stat_file($1, true)).size > 0",
               is_inside ? FENCE_FILE : owner_file, kept);
}

/* `*location` is NULL if the link is gone. DROP TABLESPACE removes the folder just before the link. */
static err *locate_tablespace(const scan *s, const char *oid, const char *folder, char **location)
{
    for (int look = 1;; look++) {
        AUTO_FREE char *has_folder = NULL;
        AUTO_FREE char *has_link = NULL;
        err *e = ask(s, "SELECT pg_tablespace_location($1::oid)", oid, location);
        if (!e)
            e = ask(s, "SELECT 1 FROM pg_stat_file($1, true) WHERE isdir", folder, &has_folder);
        if (has_folder)
            return NULL;
        err_free(e);
        TRY(ask(s, "SELECT 1 FROM pg_ls_dir('pg_tblspc', true, false) name WHERE name = $1", oid, &has_link));
        AUTO_FREE char *was_kept = NULL;
        if (has_link)
            err_free(ask_if_fence_kept(s, folder, *location, &was_kept));
        if (!has_link || was_kept) {
            str_replace(location, NULL);
            return NULL;
        }
        if (look == TABLESPACE_LOOKS)
            return err_hint(
                err_new(ERR_SYSTEM, "the server cannot read its tablespace folder \"%s\"", folder),
                "is its volume mounted there?");
        TRY(cancel_sleep(0.02));
    }
}

/* A tablespace may be shared with other versions, so only our folder in it belongs to the cluster. */
static err *scan_tablespace(scan *s, const char *path, const listed_file *file)
{
    uint64_t oid = 0;
    AUTO_FREE char *location = NULL;
    AUTO_FREE char *folder = path_join(path, s->tablespace_folder);
    TRY(err_wrap(parse_number(file->name, &oid), "\"%s\"", path));
    TRY(locate_tablespace(s, file->name, folder, &location));
    if (!location)
        return NULL;
    bool in_place = text_equal(location, path);
    if (in_place)
        return scan_found(s, path, file, 1);
    if (*location != '/')
        str_replace(&location, str_format("%s/pg_tblspc/%s", s->source->root, location));
    listed_file found = some_directory();
    VEC_PUSH(&s->source->tablespaces, (index_item){(uint32_t)oid, str_copy(location)});
    TRY(scan_found(s, folder, &found, 1));
    strings_add(&s->tablespace_roots, path_join(location, s->tablespace_folder));
    return NULL;
}

/* PostgreSQL names its own files in ASCII. A query cannot name another unless that is valid text. */
static err *check_name(const scan *s, const char *path, bool *usable)
{
    const char *at = path;
    while (*at && (unsigned char)*at < 0x80)
        at++;
    AUTO_FREE char *echo = NULL;
    err *e = *at ? ask(s, "SELECT $1::text", path, &echo) : NULL;
    *usable = !e;
    if (!err_is(e, ERR_SYSTEM))
        return e;
    log_and_free(LOG_WARNING, err_wrap(e, "leaving out \"%s\", whose name SQL cannot carry", path));
    return NULL;
}

static err *scan_listing(scan *s, const char *path, const file_listing *files, unsigned depth)
{
    strings names = {0};
    VEC_EACH (file, files)
        VEC_PUSH(&names, file->name);
    err *e = NULL;
    for (const listed_file *file = files->items; !e && file && file < files->items + files->count; file++) {
        AUTO_FREE char *child = path_join(path, file->name);
        bool is_tablespace = text_equal(path, "pg_tblspc") && (file->is_directory || file->is_missing);
        bool usable = false;
        if (!source_leaves_out(child, &names) && !(e = check_name(s, child, &usable)) && usable)
            e = is_tablespace ? scan_tablespace(s, child, file) : scan_found(s, child, file, depth);
    }
    VEC_FREE(&names);
    return e;
}

static err *scan_directory(scan *s, const char *path, unsigned depth)
{
    listing_call call = {.path = path};
    err *e = connection_pool_run(s->source->context, call_list, &call);
    if (!e)
        e = scan_listing(s, path, &call.files, depth);
    file_listing_free(&call.files);
    return e;
}

static err *scan_all(scan *s)
{
    AUTO_FREE char *mode = NULL;
    listed_file directory = some_directory();
    TRY(ask(s, "SHOW data_directory_mode", NULL, &mode));
    s->directory_mode = (uint32_t)strtoul(mode ? mode : "700", NULL, 8);
    /* Tablespaces go first. The walk from the root then passes over their directory as one already taken. */
    TRY(scan_found(s, "pg_tblspc", &directory, 0));
    strings_add(&s->tablespace_roots, path_join(s->source->root, "pg_tblspc"));
    return scan_found(s, "", &directory, 0);
}

err *remote_scan(source *s, const char *tablespace_folder)
{
    scan state = {.source = s, .tablespace_folder = tablespace_folder};
    err *e = scan_all(&state);
    strings_free(&state.tablespace_roots);
    source_sort(s);
    return err_wrap(e, "list the server's files");
}
