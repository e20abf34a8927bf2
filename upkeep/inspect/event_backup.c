#include "upkeep/inspect/event_backup.h"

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

static bool read_file(void *context, const char *path, size_t largest, buf *out)
{
    event_backup *b = context;
    if (!b->lookup || b->failure) {
        const buf *content = gathered_files_find(&b->gathered, path);
        if (content)
            buf_append(out, content->data, content->length);
        return content != NULL;
    }
    err *e = chain_lookup_read(b->lookup, path, largest, out);
    if (!e)
        return true;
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
    const backup_index *cluster = &b->members.items[0].index;
    VEC_EACH (tablespace, &cluster->tablespaces) {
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

static err *open_files(const catalog *backups, event_backup *b)
{
    err *e = chain_open(backups, b->backup, &b->members);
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

err *event_backup_open(const catalog *backups, const backup_info *backup, bool is_followed, event_backup *out)
{
    *out = (event_backup){{read_in_database, read_file, noted_name, out, UINT64_MAX, UINT64_MAX},
                          .backup = backup};
    if (!backup)
        return NULL;
    if (is_followed) {
        out->source.start = backup->start;
        out->source.finish = backup->finish;
    }
    TRY(warn_of_damage(out, contents_load_names(backup, &out->names)));
    return warn_of_damage(out, open_files(backups, out));
}

void event_backup_free(event_backup *b)
{
    catalog_source_free(&b->source);
    err_free(b->failure);
    chain_lookup_free(b->lookup);
    chain_outline_free(&b->outline);
    gathered_files_free(&b->gathered);
    chain_free(&b->members);
    relation_names_free(&b->names);
}
