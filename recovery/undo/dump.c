/*
 * Reads the table of contents of pg_dump's custom format. Its plain text cannot be cut into objects safely,
 * since a function's body can hold anything, and pg_restore lists neither definitions nor whole names.
 */
#include "recovery/undo/dump.h"

#include <ctype.h>

#include "base/text.h"

#define MAGIC "PGDMP"
/* The minor versions of the format: that of PostgreSQL 13, and those that changed something since. */
enum { OLDEST_FORMAT = 14, FORMAT_WITH_ALGORITHM = 15, FORMAT_WITH_RELKIND = 16, NEWEST_FORMAT = 16 };
#define DATE_FIELDS 7
#define HEADER_TEXTS 3

/* A byte for the sign, and four for the size. */
static int64_t get_number(wire *in)
{
    bool is_negative = wire_get(in, 1);
    int64_t size = (int64_t)wire_get(in, 4);
    return is_negative ? -size : size;
}

static char *get_text(wire *in)
{
    int64_t length = get_number(in);
    const uint8_t *text = length > 0 ? wire_take(in, (uint64_t)length) : NULL;
    return text ? str_copy_n((const char *)text, (size_t)length) : str_copy("");
}

static uint32_t get_oid(wire *in)
{
    AUTO_FREE char *text = get_text(in);
    return (uint32_t)strtoul(text, NULL, 10);
}

static dump_entry get_entry(wire *in, uint64_t format, uint64_t offset_size)
{
    dump_entry entry = {0};
    get_number(in); /* its number */
    get_number(in); /* whether it has data */
    entry.catalog = get_oid(in);
    entry.oid = get_oid(in);
    entry.name = get_text(in);
    entry.kind = get_text(in);
    entry.section = (dump_section)get_number(in);
    entry.create = get_text(in);
    entry.drop = get_text(in);
    free(get_text(in)); /* its COPY statement */
    entry.schema = get_text(in);
    entry.tablespace = get_text(in);
    entry.method = get_text(in);
    if (format >= FORMAT_WITH_RELKIND)
        get_number(in);
    entry.owner = get_text(in);
    free(get_text(in)); /* whether it has OIDs */
    while (get_oid(in)) /* the entries that it depends on */
        continue;
    wire_take(in, 1 + offset_size);
    return entry;
}

static void free_entry(dump_entry *entry)
{
    char *texts[] = {entry->kind, entry->schema,     entry->name,   entry->create,
                     entry->drop, entry->tablespace, entry->method, entry->owner};
    for (size_t i = 0; i < COUNT_OF(texts); i++)
        free(texts[i]);
}

/* The statement that drops an object names it in full, with its table or its arguments. */
static int compare_names(const void *left, const void *right)
{
    const dump_entry *a = *(const dump_entry *const *)left, *b = *(const dump_entry *const *)right;
    const char *const fields[][2] = {
        {a->name, b->name}, {a->kind, b->kind}, {a->schema, b->schema}, {a->drop, b->drop}};
    int order = 0;
    for (size_t i = 0; i < COUNT_OF(fields) && order == 0; i++)
        order = strcmp(fields[i][0], fields[i][1]);
    return order;
}

static int compare_definitions(const void *a, const void *b)
{
    int order = compare_names(a, b);
    return order ? order
                 : strcmp((*(const dump_entry *const *)a)->create, (*(const dump_entry *const *)b)->create);
}

static err *parse(const buf *bytes, schema_dump *out)
{
    static const char *const not_objects[] = {"ENCODING", "STDSTRINGS",          "SEARCHPATH",
                                              "DATABASE", "DATABASE PROPERTIES", NULL};
    wire in = {(const uint8_t *)bytes->data, bytes->length};
    const uint8_t *magic = wire_take(&in, strlen(MAGIC));
    uint64_t major = wire_get(&in, 1), format = wire_get(&in, 1);
    wire_take(&in, 1);
    uint64_t number_size = wire_get(&in, 1), offset_size = wire_get(&in, 1);
    if (!magic || memcmp(magic, MAGIC, strlen(MAGIC)) != 0 || major != 1 || format < OLDEST_FORMAT ||
        format > NEWEST_FORMAT || number_size != 4)
        return err_new(ERR_INVALID, "pg_dump wrote a format that this wal-c does not know");
    wire_take(&in, format >= FORMAT_WITH_ALGORITHM ? 2 : 6);
    for (int i = 0; i < DATE_FIELDS; i++)
        get_number(&in);
    for (int i = 0; i < HEADER_TEXTS; i++)
        free(get_text(&in));
    for (int64_t left = get_number(&in); left > 0 && !in.failed; left--) {
        dump_entry entry = get_entry(&in, format, offset_size);
        if (text_among(entry.kind, not_objects))
            free_entry(&entry);
        else
            VEC_PUSH(&out->entries, entry);
    }
    VEC_EACH (entry, &out->entries)
        VEC_PUSH(&out->by_name, entry);
    VEC_SORT(&out->by_name, compare_definitions);
    return in.failed ? err_new(ERR_CORRUPT, "what pg_dump wrote ends too early") : NULL;
}

err *dump_take(const copy *c, schema_dump *out)
{
    AUTO_BUF buf bytes = {0};
    AUTO_FREE char *encoding = NULL;
    TRY(session_value(c->session, "SELECT '--encoding=' || current_setting('server_encoding')", NULL,
                      &encoding));
    const char *const arguments[] = {"--format=custom", "--schema-only", "--no-subscriptions",
                                     "--no-sync",       encoding,        NULL};
    TRY(scratch_dump(c->server, c->database, arguments, collector_sink(&(collector){&bytes, SIZE_MAX / 2})));
    return parse(&bytes, out);
}

void dump_free(schema_dump *dump)
{
    VEC_EACH (entry, &dump->entries)
        free_entry(entry);
    VEC_FREE(&dump->entries);
    VEC_FREE(&dump->by_name);
}

const dump_entry *dump_find(const schema_dump *dump, const dump_entry *like)
{
    size_t count = dump->by_name.count, size = sizeof(const dump_entry *);
    if (count == 0)
        return NULL;
    const dump_entry **found = bsearch(&like, dump->by_name.items, count, size, compare_definitions);
    if (!found)
        found = bsearch(&like, dump->by_name.items, count, size, compare_names);
    return found ? *found : NULL;
}

bool dump_entries_equal(const dump_entry *a, const dump_entry *b)
{
    return text_equal(a->create, b->create) && text_equal(a->owner, b->owner) &&
           text_equal(a->tablespace, b->tablespace) && text_equal(a->method, b->method);
}

char *dump_entry_describe(const dump_entry *entry)
{
    AUTO_FREE char *kind = str_copy(entry->kind);
    for (char *letter = kind; *letter; letter++)
        *letter = (char)tolower((unsigned char)*letter);
    if (text_equal(kind, "table attach"))
        return str_format("attachment of partition %s.%s", entry->schema, entry->name);
    if (text_equal(kind, "acl") || text_equal(kind, "comment"))
        return str_format("%s on %s%s%s", *kind == 'a' ? "grants" : kind, entry->name,
                          *entry->schema ? " in schema " : "", entry->schema);
    return str_format("%s %s%s%s", text_equal(kind, "fk constraint") ? "foreign key" : kind, entry->schema,
                      *entry->schema ? "." : "", entry->name);
}
