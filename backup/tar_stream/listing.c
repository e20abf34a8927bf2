/*
 * Reads WAL-G's list of a backup's files.
 *
 * The list can have millions of entries, and a jansson tree of it would take gigabytes. So this file steps
 * through the objects' members itself, and hands only single keys and values to jansson.
 */
#include "backup/tar_stream/listing.h"

#include <strings.h>

#include "backup/format/layout.h"
#include "backup/format/tar_reader.h"
#include "base/path.h"
#include "base/wire.h"

#define LIST_LIMIT (2 * GIB - 1)

typedef err *(*member_reader)(wire *in, const char *key, void *context);

static void take_space(wire *in)
{
    while (in->left > 0 && *in->at && strchr(" \t\r\n", *in->at))
        wire_take(in, 1);
}

static bool take_mark(wire *in, char mark)
{
    take_space(in);
    return in->left > 0 && *in->at == (uint8_t)mark && wire_take(in, 1);
}

static json_extent measure_next(wire *in)
{
    take_space(in);
    return in->left > 0 ? json_measure((const char *)in->at) : (json_extent){0};
}

static err *malformed(void)
{
    return err_new(ERR_CORRUPT, "it is not the JSON that WAL-G writes");
}

/* Numbers are read as reals, since LSNs need not fit the library's integers. */
static err *take_value(wire *in, json_t **value)
{
    json_error_t end;
    TRY(json_check_extent(measure_next(in)));
    *value = json_loadb((const char *)in->at, in->left,
                        JSON_DECODE_ANY | JSON_DISABLE_EOF_CHECK | JSON_DECODE_INT_AS_REAL, &end);
    return *value && wire_take(in, (size_t)end.position) ? NULL : malformed();
}

static err *skip_value(wire *in)
{
    AUTO_JSON json_t *plain = NULL;
    size_t length = measure_next(in).length;
    return length == 0 ? take_value(in, &plain) : wire_take(in, length) ? NULL : malformed();
}

/* Null counts as an empty object. */
static err *take_members(wire *in, member_reader read, void *context)
{
    if (!take_mark(in, '{')) {
        AUTO_JSON json_t *other = NULL;
        TRY(take_value(in, &other));
        return json_is_null(other) ? NULL : malformed();
    }
    if (take_mark(in, '}'))
        return NULL;
    do {
        AUTO_JSON json_t *key = NULL;
        TRY(take_value(in, &key));
        if (!json_is_string(key) || !take_mark(in, ':'))
            return malformed();
        TRY(read(in, json_string_value(key), context));
    } while (take_mark(in, ','));
    return take_mark(in, '}') ? NULL : malformed();
}

/* Among the other members may be the number of every block that WAL-G found damaged. */
static err *read_file_member(wire *in, const char *key, void *context)
{
    described_file *file = context;
    bool *flag = text_equal(key, "IsIncremented") ? &file->is_incremented
                 : text_equal(key, "IsSkipped")   ? &file->is_skipped
                                                  : NULL;
    if (!flag)
        return skip_value(in);
    AUTO_JSON json_t *value = NULL;
    TRY(take_value(in, &value));
    *flag = json_is_true(value);
    return NULL;
}

static err *read_file(wire *in, const char *name, void *context)
{
    backup_contents *out = context;
    char *path = NULL;
    TRY(tar_normalise_name(name, &path));
    VEC_PUSH(&out->files, (described_file){path});
    TRY(take_members(in, read_file_member, VEC_LAST(&out->files)));
    out->has_leading_slashes |= *name == '/' && name[1];
    return NULL;
}

/* Whether a list of paths has pg_class, pg_namespace, pg_inherits, pg_database or a map of their files. */
static bool lists_catalogs(wire paths)
{
    static const char *const endings[] = {"/1259\"", "/2615\"", "/2611\"", "/1262\"", "/pg_filenode.map\""};
    size_t length = measure_next(&paths).length;
    for (size_t i = 0; i < COUNT_OF(endings); i++)
        if (memmem(paths.at, MIN(length, paths.left), endings[i], strlen(endings[i])))
            return true;
    return false;
}

static err *read_part(wire *in, const char *name, void *context)
{
    backup_contents *out = context;
    wire entries = *in;
    if (take_mark(&entries, '[') && !take_mark(&entries, ']'))
        strings_add(&out->parts, str_copy(name));
    if (lists_catalogs(*in))
        strings_add(&out->parts_with_catalogs, str_copy(name));
    return skip_value(in);
}

/* No restore needs the names, so what has another shape than expected is passed over. */
static err *take_names(wire *in, member_reader read, void *context)
{
    wire next = *in;
    return take_mark(&next, '{') ? take_members(in, read, context) : skip_value(in);
}

static err *take_oid(wire *in, uint32_t *oid)
{
    AUTO_JSON json_t *number = NULL;
    TRY(take_value(in, &number));
    *oid = (uint32_t)CLAMP(json_number_value(number), 0, UINT32_MAX);
    return NULL;
}

/* WAL-G does not say which are tables. */
static void add_table(const char *name, uint32_t node, backup_contents *out)
{
    if (node && !text_starts_with(name, "pg_toast."))
        VEC_PUSH(&out->names, (relation_name){0, node, 'r', str_copy(name)});
}

typedef struct {
    backup_contents *out;
    uint32_t node;
    bool is_partition;
} table_reading;

static err *read_table(wire *in, const char *name, void *context);

static err *read_table_member(wire *in, const char *key, void *context)
{
    table_reading *table = context;
    if (text_equal(key, "relfilenode"))
        return take_oid(in, &table->node);
    if (text_equal(key, "subtables") && !table->is_partition)
        return take_names(in, read_table, &(table_reading){table->out, .is_partition = true});
    return skip_value(in);
}

static err *read_table(wire *in, const char *name, void *context)
{
    table_reading table = *(const table_reading *)context;
    TRY(take_names(in, read_table_member, &table));
    add_table(name, table.node, table.out);
    return NULL;
}

static err *read_database_member(wire *in, const char *key, void *context)
{
    backup_contents *out = context;
    if (text_equal(key, "oid"))
        return take_oid(in, &VEC_LAST(&out->databases)->oid);
    return text_equal(key, "tables_new") ? take_names(in, read_table, &(table_reading){out}) : skip_value(in);
}

static err *read_database(wire *in, const char *name, void *context)
{
    backup_contents *out = context;
    size_t first = out->names.count;
    VEC_PUSH(&out->databases, (index_item){0, str_copy(name)});
    VEC_PUSH(&out->names, (relation_name){0, 0, 'd', str_copy(name)});
    TRY(take_names(in, read_database_member, out));
    for (size_t i = first; i < out->names.count; i++)
        out->names.items[i].database = VEC_LAST(&out->databases)->oid;
    return NULL;
}

static err *read_tablespaces(const json_t *spec, backup_contents *out)
{
    size_t i = 0;
    json_t *listed = NULL;
    /* WAL-E ends its paths with a slash. */
    const char *prefix = json_member_text(spec, "base_prefix");
    AUTO_FREE char *root = prefix && *prefix == '/' ? path_absolute(prefix) : NULL;
    json_array_foreach (json_object_get(spec, "tablespaces"), i, listed) {
        const char *oid = json_is_string(listed) ? json_string_value(listed) : "";
        const char *location = json_member_text(json_object_get(spec, oid), "loc");
        uint64_t number = 0;
        err_free(parse_number(oid, &number));
        if (number == 0 || number > UINT32_MAX || !location || *location != '/')
            return err_new(ERR_CORRUPT, "it has no valid location for tablespace \"%s\"", oid);
        VEC_PUSH(&out->tablespaces, (index_item){(uint32_t)number, path_absolute(location)});
        location = VEC_LAST(&out->tablespaces)->text;
        if (root && text_starts_with(location, root) && location[strlen(root)] == '/')
            VEC_PUSH(&out->inner_tablespaces,
                     (index_item){(uint32_t)number, str_copy(location + strlen(root) + 1)});
    }
    return NULL;
}

static err *read_section(wire *in, const char *key, void *out)
{
    if (strcasecmp(key, "Files") == 0)
        return take_members(in, read_file, out);
    if (strcasecmp(key, "TarFileSets") == 0)
        return take_members(in, read_part, out);
    if (strcasecmp(key, "DatabasesByNames") == 0)
        return take_members(in, read_database, out);
    if (strcasecmp(key, "Spec") != 0)
        return skip_value(in);
    AUTO_JSON json_t *spec = NULL;
    TRY(take_value(in, &spec));
    return read_tablespaces(spec, out);
}

static int compare_paths(const void *a, const void *b)
{
    return strcmp(((const described_file *)a)->path, ((const described_file *)b)->path);
}

/* JSON spells every byte that is not UTF-8 as U+FFFD, so the names of two files can come out equal. */
static bool may_be_namesakes(const described_file *a, const described_file *b)
{
    return text_equal(a->path, b->path) && strstr(a->path, "\xEF\xBF\xBD") && !a->is_incremented &&
           !b->is_incremented;
}

static void join_namesakes(backup_contents *contents)
{
    size_t count = 0;
    VEC_EACH (file, &contents->files) {
        described_file *last = count > 0 ? &contents->files.items[count - 1] : NULL;
        if (last && may_be_namesakes(last, file)) {
            last->has_namesakes = true;
            last->is_skipped |= file->is_skipped;
            free(file->path);
        } else {
            contents->files.items[count++] = *file;
        }
    }
    contents->files.count = count;
}

err *contents_parse(const buf *text, backup_contents *out)
{
    wire in = {(const uint8_t *)buf_text(text), text->length};
    TRY(take_members(&in, read_section, out));
    VEC_SORT(&out->files, compare_paths);
    join_namesakes(out);
    for (size_t i = 1; i < out->files.count; i++)
        if (text_equal(out->files.items[i - 1].path, out->files.items[i].path))
            return err_new(ERR_CORRUPT, "it lists \"%s\" twice", out->files.items[i].path);
    return NULL;
}

static err *load_object(const backup_info *backup, const char *key, backup_contents *out)
{
    AUTO_BUF buf text = {0};
    TRY(store_get(archive_store(backup->home), key, LIST_LIMIT, &text));
    return store_name_object(archive_store(backup->home), key, contents_parse(&text, out));
}

enum { IN_SENTINEL, IN_FILE_LIST, SOURCE_COUNT };

static err *load_source(void *backup, size_t source, void *found)
{
    const char *name = ((const backup_info *)backup)->name;
    AUTO_FREE char *key = source == IN_SENTINEL ? sentinel_key(name) : backup_key(name, FILE_LIST_OBJECT);
    err *e = load_object(backup, key, (backup_contents *)found + source);
    return source == IN_SENTINEL ? e : err_ignore(ERR_NOT_FOUND, e);
}

/* Up to v1.1 the list is in the sentinel. */
err *contents_load(const backup_info *backup, backup_contents *out)
{
    backup_contents found[SOURCE_COUNT] = {0}, *sentinel = &found[IN_SENTINEL];
    err *e = run_for_each(SOURCE_COUNT, found, SOURCE_COUNT, load_source, (void *)backup);
    bool is_inline = sentinel->files.count > 0;
    *out = found[is_inline ? IN_SENTINEL : IN_FILE_LIST];
    if (!is_inline) {
        index_items_free(&out->tablespaces);
        out->tablespaces = sentinel->tablespaces;
        index_items_free(&out->inner_tablespaces);
        out->inner_tablespaces = sentinel->inner_tablespaces;
        sentinel->tablespaces = sentinel->inner_tablespaces = (index_items){0};
    }
    contents_free(&found[is_inline ? IN_FILE_LIST : IN_SENTINEL]);
    if (e || out->files.count > 0 || !backup->parent)
        return e;
    return err_new(ERR_CORRUPT, "backup %s is a delta, and its " FILE_LIST_OBJECT " is missing or empty",
                   backup->name);
}

described_file *contents_find(const backup_contents *contents, const char *path)
{
    AUTO_FREE char *spelled = text_as_utf8(path);
    return contents->files.count == 0 ? NULL
                                      : bsearch(&(described_file){spelled}, contents->files.items,
                                                contents->files.count, sizeof(described_file), compare_paths);
}

void contents_free(backup_contents *contents)
{
    VEC_EACH (file, &contents->files) {
        free(file->path);
        free(file->copies);
    }
    VEC_FREE(&contents->files);
    strings_free(&contents->parts);
    strings_free(&contents->parts_with_catalogs);
    index_items_free(&contents->tablespaces);
    index_items_free(&contents->inner_tablespaces);
    index_items_free(&contents->databases);
    relation_names_free(&contents->names);
}

err *contents_load_names(const backup_info *backup, relation_names *names)
{
    if (!backup->is_foreign)
        return relation_names_load(backup->home, backup->name, names);
    backup_contents contents;
    err *e = contents_load(backup, &contents);
    VEC_EACH (name, &contents.names)
        VEC_PUSH(names, *name);
    contents.names.count = 0;
    relation_names_sort(names);
    contents_free(&contents);
    return err_ignore(ERR_NOT_FOUND, e);
}
