/*
 * Finds a cluster's superusers in the file of pg_authid.
 *
 * To ask a server for its roles one must know a role already, and a restored cluster's need not be named like
 * the system user or "postgres". The first columns of pg_authid have fixed widths and are never null, and are
 * the same in every version that we support, so reading them needs no catalog.
 */
#include "postgres/catalog_files.h"

#include <fcntl.h>
#include <string.h>

#include "base/file.h"
#include "postgres/heap_rows.h"

#define AUTHID_OID 1260
#define BOOTSTRAP_SUPERUSER_OID 10
#define MOST_BYTES (32 * MIB)
#define MOST_NAMES 4

typedef struct {
    uint32_t oid;
    char name[64];
    uint8_t is_superuser, inherits, creates_roles, creates_databases, can_log_in;
} role_row;

/* What cannot be read is left out. */
static void read_authid(const char *data_directory, buf *pages)
{
    AUTO_FREE char *path = path_join(data_directory, SHARED_CATALOG_MAP);
    AUTO_BUF buf map = {0};
    err_free(file_read_all(path, &map));
    str_replace(&path,
                str_format("%s/global/%u", data_directory, shared_catalog_file_number(&map, AUTHID_OID)));
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
    collector into = {pages, SIZE_MAX};
    if (fd >= 0)
        err_free(file_stream(fd, path, 0, MOST_BYTES, collector_sink(&into)));
}

static void add_superusers(const buf *pages, bool only_bootstrap, strings *names)
{
    heap_row found;
    for (size_t cursor = 0; names->count < MOST_NAMES && heap_next_row(pages, &cursor, &found);) {
        role_row row = {0};
        memcpy(&row, found.data, MIN(found.length, sizeof row));
        row.name[sizeof row.name - 1] = '\0';
        if (row.is_superuser && row.can_log_in && (!only_bootstrap || row.oid == BOOTSTRAP_SUPERUSER_OID) &&
            !strings_contain(names, row.name))
            strings_add(names, str_copy(row.name));
    }
}

void catalog_files_parse_superusers(const buf *pages, strings *names)
{
    add_superusers(pages, true, names);
    add_superusers(pages, false, names);
}

void catalog_files_superusers(const char *data_directory, strings *names)
{
    AUTO_BUF buf pages = {0};
    read_authid(data_directory, &pages);
    catalog_files_parse_superusers(&pages, names);
}
