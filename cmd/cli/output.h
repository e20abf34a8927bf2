/* Results on stdout. */
#pragma once

#include <stdio.h>

#include "archive/branch.h"
#include "backup/catalog/catalog.h"
#include "base/json.h"
#include "base/mem.h"

/* INT_MAX unless it is a terminal that knows its width. */
int output_columns(FILE *out);

/* A line of text, with control characters escaped. */
void say(const char *format, ...) PRINTF_LIKE(1, 2);
/* Takes over `document`. */
void say_json(json_t *document, unsigned indent);
json_t *json_lsn(lsn position);
/* null for 0. */
json_t *json_time(instant when);
json_t *json_branch(const branch_record *branch);
/* With WAL-G's fields. */
json_t *json_listed_backup(const listed_backup *backup);
json_t *json_strings(const strings *list);

/* Cells by row, the first row being the heading. */
typedef struct {
    size_t columns;
    strings cells;
    unsigned to_the_right; /* in a box, a bit for each further column that is right-aligned */
} table;

void table_add(table *t, const char *format, ...) PRINTF_LIKE(2, 3);
/* Prints the columns padded with spaces, and frees the cells. */
void table_say(table *t);
/* The same in an ASCII box, with the first column aligned to the right. */
void table_say_boxed(table *t);
