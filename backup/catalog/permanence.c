#include "backup/catalog/permanence.h"

#include "backup/format/layout.h"

#define MARK "is_permanent"

bool metadata_is_permanent(const json_t *metadata)
{
    return json_is_true(json_object_get(metadata, MARK));
}

err *backup_is_permanent(archive *a, const char *backup, bool *permanent)
{
    AUTO_JSON json_t *metadata = NULL;
    TRY(catalog_metadata(a, backup, &metadata));
    *permanent = metadata_is_permanent(metadata);
    return NULL;
}

static bool descends_from(const catalog *backups, const backup_info *member, const backup_info *ancestor)
{
    while (member && member != ancestor)
        member = catalog_parent(backups, member);
    return member != NULL;
}

err *backup_permanent_descendant(const catalog *backups, const backup_info *backup, const backup_info **out)
{
    *out = NULL;
    VEC_EACH (other, backups) {
        bool permanent = false;
        if (!*out && other != backup && descends_from(backups, other, backup))
            TRY(err_ignore(
                ERR_CORRUPT,
                err_ignore(ERR_NOT_FOUND, backup_is_permanent(other->home, other->name, &permanent))));
        *out = permanent ? other : *out;
    }
    return NULL;
}

static err *encode_from_sentinel(archive *a, const char *name, bool permanent, buf *out)
{
    AUTO_BACKUP_INFO backup_info backup = {0};
    TRY(catalog_get(a, name, &backup));
    backup.permanent = permanent;
    metadata_encode(&backup, out);
    return NULL;
}

/* Leaves `out` empty if the mark is as wanted. */
static err *encode_marked(archive *a, const char *backup, bool permanent, buf *out)
{
    AUTO_JSON json_t *metadata = NULL;
    err *e = catalog_metadata(a, backup, &metadata);
    if (err_is(e, ERR_NOT_FOUND) || err_is(e, ERR_CORRUPT)) {
        err_free(e);
        return encode_from_sentinel(a, backup, permanent, out);
    }
    if (!e && metadata_is_permanent(metadata) != permanent) {
        json_object_set_new(metadata, MARK, json_boolean(permanent));
        json_print(metadata, 0, out);
    }
    return e;
}

err *backup_set_permanent(archive *a, const char *backup, bool permanent)
{
    AUTO_FREE char *key = backup_key(backup, METADATA_OBJECT);
    AUTO_FREE char *sentinel = sentinel_key(backup);
    AUTO_BUF buf text = {0};
    TRY(encode_marked(a, backup, permanent, &text));
    if (text.length > 0)
        TRY(store_replace(archive_store(a), key, text.data, text.length));
    /*
     * An expiry removes the sentinel and then reads the mark. We write the mark and then look for the
     * sentinel, so if the two race, at least one notices the other.
     */
    bool listed = true;
    if (permanent)
        TRY(store_exists(archive_store(a), sentinel, &listed));
    if (listed)
        return NULL;
    return err_hint(err_new(ERR_NOT_FOUND, "backup %s is being deleted", backup),
                    "once that has ended, `wal-c backup-list` shows whether it was spared");
}
