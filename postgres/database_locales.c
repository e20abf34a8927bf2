/*
 * A row of pg_database starts with its OID, name, owner and encoding. Up to PostgreSQL 14, the two locales
 * follow as names of fixed width. Since 15 they are text, and follow the other columns of fixed width.
 */
#include "postgres/database_locales.h"

#include <string.h>

#include "base/path.h"
#include "base/wire.h"
#include "postgres/heap_rows.h"
#include "postgres/versions.h"

#define DATABASE_CATALOG_OID 1262
#define MOST_DATABASES 10000
#define NAME_SIZE 64
#define NAME_AT 4
#define AFTER_ENCODING 76
#define OLD_CONNECTABLE_AT (AFTER_ENCODING + 2 * NAME_SIZE + 1)
#define CONNECTABLE_AT (AFTER_ENCODING + 2)
#define TEXT_COLUMNS_AT 96
#define PROVIDER_LIBC 'c'

static char *name_at(const heap_row *row, size_t at)
{
    return str_copy_n((const char *)row->data + at, strnlen((const char *)row->data + at, NAME_SIZE));
}

/* Text below 127 bytes has one byte for its length. After anything else, no more of the row is read. */
static char *take_text(const heap_row *row, size_t column, size_t *at)
{
    if (heap_row_is_null(row, column) || *at >= row->length)
        return NULL;
    size_t start = *at, size = row->data[start] & 1 ? row->data[start] >> 1 : 0;
    bool is_sound = size > 0 && start + size <= row->length;
    *at = is_sound ? start + size : row->length;
    return is_sound ? str_copy_n((const char *)row->data + start + 1, size - 1) : NULL;
}

static void read_text_columns(const heap_row *row, int major_version, database_locale *database)
{
    size_t at = TEXT_COLUMNS_AT, column = major_has(major_version, PG_HAS_LOGIN_TRIGGERS) ? 12 : 11;
    database->collation = take_text(row, column++, &at);
    database->character_type = take_text(row, column++, &at);
    /* The locale of another provider, and since 16 its rules. */
    for (int skipped = major_has(major_version, PG_HAS_ICU_RULES) ? 2 : 1; skipped > 0; skipped--)
        free(take_text(row, column++, &at));
    if (row->data[AFTER_ENCODING] == PROVIDER_LIBC)
        database->library_version = take_text(row, column, &at);
}

static void database_free(database_locale *database)
{
    free(database->name);
    free(database->collation);
    free(database->character_type);
    free(database->library_version);
}

static void add_database(const heap_row *row, int major_version, database_locales *out)
{
    bool is_old = !major_has(major_version, PG_HAS_LOCALES_AS_TEXT);
    if (row->length <= (is_old ? OLD_CONNECTABLE_AT : TEXT_COLUMNS_AT) ||
        !row->data[is_old ? OLD_CONNECTABLE_AT : CONNECTABLE_AT])
        return;
    database_locale database = {load_u32(row->data), name_at(row, NAME_AT)};
    if (is_old) {
        database.collation = name_at(row, AFTER_ENCODING);
        database.character_type = name_at(row, AFTER_ENCODING + NAME_SIZE);
    } else {
        read_text_columns(row, major_version, &database);
    }
    bool is_known = false;
    VEC_EACH (other, out)
        is_known |= other->oid == database.oid;
    if (is_known || !database.collation || !database.character_type)
        database_free(&database);
    else
        VEC_PUSH(out, database);
}

void database_locales_parse(const buf *pages, int major_version, database_locales *out)
{
    heap_row row;
    for (size_t cursor = 0; out->count < MOST_DATABASES && heap_next_row(pages, &cursor, &row);)
        add_database(&row, major_version, out);
}

err *database_locales_read(const conf_reader *from, const char *data_directory, int major_version,
                           database_locales *out)
{
    AUTO_FREE char *map_path = path_join(data_directory, SHARED_CATALOG_MAP);
    AUTO_BUF buf map = {0};
    AUTO_BUF buf pages = {0};
    TRY(from->read(from->context, map_path, &map));
    AUTO_FREE char *path =
        str_format("%s/global/%u", data_directory, shared_catalog_file_number(&map, DATABASE_CATALOG_OID));
    TRY(from->read(from->context, path, &pages));
    database_locales_parse(&pages, major_version, out);
    return NULL;
}

void database_locales_free(database_locales *locales)
{
    VEC_EACH (database, locales)
        database_free(database);
    VEC_FREE(locales);
}
