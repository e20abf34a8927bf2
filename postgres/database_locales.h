/* The locales that a cluster's databases were created with, read from the file of pg_database. */
#pragma once

#include "postgres/conf.h"

typedef struct {
    uint32_t oid;
    char *name, *collation, *character_type;
    char *library_version; /* of the C library that sorted its indexes; NULL if unknown, or if none did */
} database_locale;
typedef VEC(database_locale) database_locales;

/* Adds the databases that take connections. A row that makes no sense is left out. */
void database_locales_parse(const buf *pages, int major_version, database_locales *out);
MUST_USE err *database_locales_read(const conf_reader *from, const char *data_directory, int major_version,
                                    database_locales *out);
void database_locales_free(database_locales *locales);
