#include "upkeep/inspect/event_backup.h"

#include "backup/catalog/copies.h"
#include "backup/catalog/readings.h"
#include "backup/tar_stream/listing.h"
#include "base/log.h"
#include "base/text.h"
#include "postgres/catalog_rows.h"

/* Trying again would not mend any other failure, and a list with numbers is better than none. */
static bool costs_only_names(const err *e)
{
    return e && !err_is(e, ERR_TRANSIENT) && !err_is(e, ERR_SYSTEM) && !err_is(e, ERR_CANCELLED);
}

static err *warn_of_damage(event_backup *b, err *e)
{
    if (!costs_only_names(e))
        return e;
    log_and_free(b->has_warned ? LOG_DEBUG : LOG_WARNING,
                 err_wrap(e, "some tables may go by numbers, since the catalogs of backup %s cannot be read",
                          b->backup->name));
    b->has_warned = true;
    return NULL;
}

static err *open_files(event_backup *b)
{
    err *e = chain_open(b->backups, b->backup, &b->members);
    if (e) {
        chain_free(&b->members);
        return e;
    }
    VEC_EACH (member, &b->members)
        if (!chain_member_has_frames(member))
            return gathered_files_load(&b->members, &b->gathered);
    TRY(chain_lookup_new(&b->members, &b->lookup));
    if (b->lookup)
        return NULL;
    /* In a large backup that came as one stream, only the outline says which part holds a file. */
    TRY(chain_outline_load(&b->members, &b->outline));
    return chain_lookup_with_outline(&b->members, &b->outline, &b->lookup);
}

static void close_files(event_backup *b)
{
    chain_lookup_free(b->lookup);
    b->lookup = NULL;
    chain_outline_free(&b->outline);
    gathered_files_free(&b->gathered);
    b->gathered = (gathered_files){0};
    chain_free(&b->members);
}

/* The catalog has a backup's copies in other archives just before it. */
static const backup_info *next_copy(const event_backup *b)
{
    for (const backup_info *other = b->backup;
         other-- > b->backups->items && other->start == b->backup->start;)
        if (text_equal(other->name, b->backup->name))
            return other;
    return NULL;
}

/* Takes a failure of reading the backup, and succeeds once a copy in another archive has been opened. */
static err *open_next_copy(event_backup *b, err *e)
{
    while (copies_failed_member(b->backups, b->backup, e) && next_copy(b)) {
        log_and_free(LOG_WARNING,
                     err_wrap(reading_blame(b->backups, b->backup, e), "going on from another archive"));
        close_files(b);
        b->backup = next_copy(b);
        e = open_files(b);
    }
    return e;
}

static bool read_file(void *context, const char *path, size_t largest, buf *out)
{
    event_backup *b = context;
    if (!b->lookup || b->failure) {
        const buf *content = gathered_files_find(&b->gathered, path);
        if (content)
            buf_append(out, content->data, content->length);
        return content != NULL;
    }
    size_t before = out->length;
    err *e = chain_lookup_read(b->lookup, path, largest, out);
    if (!e)
        return true;
    buf_truncate(out, before);
    if (!(e = open_next_copy(b, e)))
        return read_file(b, path, largest, out);
    /* The second is a file that is too large. */
    b->failure = warn_of_damage(b, err_ignore(ERR_INVALID, err_ignore(ERR_NOT_FOUND, e)));
    return false;
}

/* The map is what is asked for first. The catalogs that follow come with it, unless they have moved. */
static void expect_catalogs(event_backup *b, const char *folder)
{
    AUTO_STRINGS strings paths = {0};
    strings_add(&paths, str_format("%s/" CATALOG_MAP_NAME, folder));
    for (const uint32_t *node = (const uint32_t[]){PG_CLASS, PG_NAMESPACE, PG_INHERITS, PG_DATABASE, 0};
         *node; node++)
        strings_add(&paths, str_format("%s/%u", folder, *node));
    strings_add(&paths, NULL);
    err_free(chain_lookup_expect(b->lookup, (const char *const *)paths.items));
}

static bool read_in_folder(event_backup *b, const char *folder, const char *name, size_t largest, buf *out)
{
    AUTO_FREE char *path = str_format("%s/%s", folder, name);
    if (b->lookup && !b->failure && text_equal(name, CATALOG_MAP_NAME))
        expect_catalogs(b, folder);
    return read_file(b, path, largest, out);
}

static bool read_in_database(void *context, uint32_t database, const char *name, size_t largest, buf *out)
{
    event_backup *b = context;
    if (b->members.count == 0)
        return false;
    if (read_in_folder(b, database ? label_of("base/%u", database).text : "global", name, largest, out))
        return true;
    /* A failed read may have opened another copy. */
    for (size_t i = 0; b->members.count > 0 && i < b->members.items[0].index.tablespaces.count; i++) {
        const backup_index *cluster = &b->members.items[0].index;
        const index_item *tablespace = &cluster->tablespaces.items[i];
        AUTO_FREE char *folder =
            str_format("pg_tblspc/%u/%s/%u", tablespace->oid, cluster->tablespace_folder, database);
        if (read_in_folder(b, folder, name, largest, out))
            return true;
    }
    return false;
}

static const char *noted_name(void *context, uint32_t database, uint32_t node, char *kind)
{
    const relation_name *known = relation_names_find(&((event_backup *)context)->names, database, node);
    if (known)
        *kind = known->kind;
    return known ? known->name : NULL;
}

err *event_backup_open(const catalog *backups, const backup_info *backup, bool is_followed, event_backup *out)
{
    *out = (event_backup){{read_in_database, read_file, noted_name, out, UINT64_MAX, UINT64_MAX},
                          .backups = backups,
                          .backup = backup};
    if (!backup)
        return NULL;
    if (is_followed) {
        out->source.start = backup->start;
        out->source.finish = backup->finish;
    }
    TRY(warn_of_damage(out, contents_load_names(backup, &out->names)));
    return warn_of_damage(out, open_next_copy(out, open_files(out)));
}

void event_backup_free(event_backup *b)
{
    catalog_source_free(&b->source);
    err_free(b->failure);
    close_files(b);
    relation_names_free(&b->names);
}
