/* Dumping tables, schemas or a database as they were at a recovery target, from a thin scratch server. */
#pragma once

#include "recovery/scratch/scratch.h"

typedef enum { EXTRACT_SQL, EXTRACT_CSV, EXTRACT_CUSTOM } extract_format;

typedef struct {
    const restore_request *restore; /* says how far */
    const char *scratch;
    const char *database;    /* NULL takes the one that has the tables or schemas */
    strings tables, schemas; /* as SQL would name them; with neither, the whole database */
    const char *where;       /* a condition in SQL, or NULL */
    const char *new_name;    /* of the one table or schema, or NULL */
    extract_format format;
    const char *output; /* NULL for the standard output */
    bool overwrites;
} extract_request;

/* CSV holds one table, so anything more takes a directory of files. */
static inline bool extract_makes_directory(const extract_request *request)
{
    return request->format == EXTRACT_CSV && (request->tables.count != 1 || request->schemas.count > 0);
}

typedef struct {
    restore_result restored;
    char *database;
    strings tables; /* the ones that were named or copied, as SQL names them */
    char *loads_as; /* the new name, as SQL has it; NULL if there is none */
    int64_t rows;   /* -1 if they were not counted */
    uint64_t bytes; /* written */
    uint64_t downloaded;
} extract_result;

/* Takes libpq's variables out of the environment. Free `out` after a failure too. */
MUST_USE err *extract_run(archive *a, const extract_request *request, plan_announcer announce,
                          extract_result *out);
void extract_result_free(extract_result *result);
