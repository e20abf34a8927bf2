/*
 * Finds a cluster's superusers in the file of pg_authid.
 *
 * To ask a server for its roles one must know a role already, and a restored cluster's need not be named like
 * the system user or "postgres". The first columns of pg_authid have fixed widths and are never null, and are
 * the same in every version that we support, so reading them needs no catalog. The bytes may come from an
 * archive, and every offset in them is checked.
 */
#include "postgres/catalog_files.h"

#include <fcntl.h>
#include <string.h>

#include "base/file.h"

#define AUTHID_OID 1260
#define BOOTSTRAP_SUPERUSER_OID 10
#define HEAP_PAGE (8 * KIB)
#define MOST_PAGES 4096
#define MOST_NAMES 4

#define MAP_HEADER 8
#define PAGE_HEADER 24
#define PAGE_LOWER_AT 12
#define ITEM_NORMAL 1
#define TUPLE_HEADER 23
#define TUPLE_FLAGS_AT 20
#define TUPLE_DATA_OFFSET_AT 22
#define XMAX_IS_LOCK 0x0080
#define XMAX_COMMITTED 0x0400

typedef struct {
    uint32_t oid;
    char name[64];
    uint8_t is_superuser, inherits, creates_roles, creates_databases, can_log_in;
} role_row;

static uint32_t number_at(const uint8_t *bytes, size_t width)
{
    uint32_t wide = 0;
    uint16_t narrow = 0;
    memcpy(width == sizeof wide ? (void *)&wide : (void *)&narrow, bytes, width);
    return wide | narrow;
}

/* VACUUM FULL gives the catalog another file, which only the map names. */
static uint32_t authid_file_number(const char *data_directory)
{
    AUTO_FREE char *path = path_join(data_directory, "global/pg_filenode.map");
    AUTO_BUF buf map = {0};
    err_free(file_read_all(path, &map));
    for (size_t at = MAP_HEADER; at + 8 <= map.length; at += 8)
        if (number_at((uint8_t *)map.data + at, 4) == AUTHID_OID)
            return number_at((uint8_t *)map.data + at + 4, 4);
    return AUTHID_OID;
}

static bool read_row(const uint8_t *page, uint32_t item, role_row *row)
{
    size_t start = item & 0x7FFF, length = item >> 17;
    if ((item >> 15 & 3) != ITEM_NORMAL || length < TUPLE_HEADER || start + length > HEAP_PAGE)
        return false;
    const uint8_t *tuple = page + start;
    bool is_dead = (number_at(tuple + TUPLE_FLAGS_AT, 2) & (XMAX_COMMITTED | XMAX_IS_LOCK)) == XMAX_COMMITTED;
    if (is_dead || tuple[TUPLE_DATA_OFFSET_AT] + sizeof *row > length)
        return false;
    memcpy(row, tuple + tuple[TUPLE_DATA_OFFSET_AT], sizeof *row);
    row->name[sizeof row->name - 1] = '\0';
    return true;
}

static void add_from_page(const uint8_t *page, strings *bootstrap, strings *others)
{
    size_t items_end = MIN(number_at(page + PAGE_LOWER_AT, 2), HEAP_PAGE);
    for (size_t at = PAGE_HEADER; at + 4 <= items_end; at += 4) {
        role_row row;
        if (!read_row(page, number_at(page + at, 4), &row) || !row.is_superuser || !row.can_log_in)
            continue;
        strings *list = row.oid == BOOTSTRAP_SUPERUSER_OID ? bootstrap : others;
        if (list->count < MOST_NAMES && !strings_contain(list, row.name))
            strings_add(list, str_copy(row.name));
    }
}

void catalog_files_superusers(const char *data_directory, strings *names)
{
    AUTO_FREE char *path = str_format("%s/global/%u", data_directory, authid_file_number(data_directory));
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
    AUTO_STRINGS strings others = {0};
    uint8_t page[HEAP_PAGE];
    for (size_t number = 0; fd >= 0 && number < MOST_PAGES; number++) {
        size_t got = 0;
        err_free(file_read_at(fd, path, page, sizeof page, number * sizeof page, &got));
        if (got < sizeof page)
            break;
        add_from_page(page, names, &others);
    }
    VEC_EACH (name, &others)
        if (!strings_contain(names, *name))
            strings_add(names, str_copy(*name));
}
