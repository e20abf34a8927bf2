#include "backup/format/relation_names.h"

#include "backup/format/layout.h"
#include "base/wire.h"

#define MAGIC "WALCRELS"
#define OBJECT_LIMIT (64 * MIB)
#define MOST_NAMES 1000000

err *relation_names_put(archive *a, const char *backup, const relation_names *names)
{
    AUTO_BUF buf bytes = {0};
    buf_puts(&bytes, MAGIC);
    VEC_EACH (relation, names) {
        if (relation - names->items == MOST_NAMES ||
            bytes.length + strlen(relation->name) > OBJECT_LIMIT - KIB)
            break;
        wire_put(&bytes, relation->database, 4);
        wire_put(&bytes, relation->node, 4);
        buf_putc(&bytes, relation->kind);
        wire_put_text(&bytes, relation->name);
    }
    AUTO_FREE char *key = index_key(backup, RELATION_NAMES_OBJECT);
    AUTO_BUF buf stored = {0};
    TRY(wrap_bytes((envelope){CODEC_ZSTD, CODEC_DEFAULT_LEVEL, archive_keys(a)}, bytes.data, bytes.length,
                   &stored));
    return store_create_bytes(archive_store(a), key, stored.data, stored.length);
}

static int compare_ids(const void *a, const void *b)
{
    const relation_name *left = a, *right = b;
    uint64_t x = (uint64_t)left->database << 32 | left->node,
             y = (uint64_t)right->database << 32 | right->node;
    return COMPARE(x, y);
}

void relation_names_sort(relation_names *names)
{
    VEC_SORT(names, compare_ids);
}

static err *decode(const buf *bytes, relation_names *names)
{
    wire in = {.at = (const uint8_t *)buf_text(bytes), .left = bytes->length};
    const uint8_t *magic = wire_take(&in, strlen(MAGIC));
    in.failed |= magic && memcmp(magic, MAGIC, strlen(MAGIC)) != 0;
    for (size_t count = 0; in.left > 0 && !in.failed; count++) {
        if (count == MOST_NAMES)
            return err_new(ERR_CORRUPT, "it holds more than %d names", MOST_NAMES);
        relation_name relation = {.database = (uint32_t)wire_get(&in, 4)};
        relation.node = (uint32_t)wire_get(&in, 4);
        relation.kind = (char)wire_get(&in, 1);
        relation.name = wire_get_text(&in);
        VEC_PUSH(names, relation);
    }
    return in.failed ? err_new(ERR_CORRUPT, "not a list of relation names") : NULL;
}

err *relation_names_load(archive *a, const char *backup, relation_names *names)
{
    AUTO_FREE char *key = index_key(backup, RELATION_NAMES_OBJECT);
    AUTO_BUF buf bytes = {0};
    AUTO_BUF buf stored = {0};
    err *e = store_get(archive_store(a), key, OBJECT_LIMIT, &stored);
    if (!e)
        e = unwrap_bytes(archive_own_form(a), &stored, collector_sink(&(collector){&bytes, OBJECT_LIMIT}));
    if (!e)
        e = decode(&bytes, names);
    relation_names_sort(names);
    return err_wrap(err_ignore(ERR_NOT_FOUND, e), "%s", key);
}

const relation_name *relation_names_find(const relation_names *names, uint32_t database, uint32_t node)
{
    if (names->count == 0)
        return NULL;
    return bsearch(&(relation_name){.database = database, .node = node}, names->items, names->count,
                   sizeof(relation_name), compare_ids);
}

void relation_names_free(relation_names *names)
{
    VEC_EACH (relation, names)
        free(relation->name);
    VEC_FREE(names);
}
