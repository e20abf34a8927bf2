/* The script as it grows. Its summary comes first but is known last, so its body waits in a file. */
#pragma once

#include "recovery/undo/copies.h"
#include "recovery/undo/undo.h"

typedef struct {
    spill_file body;
    undo_summary *summary;
    size_t lines_on_rows;              /* of the summary, which lists those first */
    bool changes_rows, changes_schema; /* which of its tools it needs */
} script;

/* Appends SQL to the body. */
void script_add(script *s, const char *format, ...) PRINTF_LIKE(2, 3);
/* Appends the rows of a query as the data of a COPY statement that has just been added. */
MUST_USE err *script_add_rows(script *s, const copy *from, const char *query, uint64_t *count);

/* These add a line to the summary. */
void script_moves_rows(script *s, const char *format, ...) PRINTF_LIKE(2, 3);
void script_does(script *s, const char *format, ...) PRINTF_LIKE(2, 3);
void script_cannot(script *s, const char *format, ...) PRINTF_LIKE(2, 3);
void script_notes(script *s, const char *format, ...) PRINTF_LIKE(2, 3);

/* Quoted for SQL, whatever standard_conforming_strings is. The caller frees them. */
char *sql_literal(const char *text);
char *sql_identifier(const char *text);

/* Writes the whole script. */
MUST_USE err *script_finish(const script *s, const copy *any, bool skips_conflicts, sink out);
