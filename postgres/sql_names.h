/* The names of tables and other objects, as a catalog holds them, as SQL spells them and as people type them.
 */
#pragma once

#include "base/buf.h"

/* Appends a catalog's name in UTF-8, with quotes where SQL needs them. `encoding` is its database's number.
 */
void sql_name_append(buf *out, const char *name, uint32_t encoding);

/* A name of up to three parts: database, schema and table. */
typedef struct {
    struct {
        char *text;
        bool is_quoted;
    } parts[3];
    size_t count;
} dotted_name;

/* Takes any text. What is no dotted name by SQL's rules becomes one part. */
dotted_name dotted_name_parse(const char *text);
void dotted_name_free(dotted_name *name);
#define AUTO_DOTTED_NAME __attribute__((cleanup(dotted_name_free)))

/*
 * Whether somebody who typed `typed` can have meant the table that SQL spells as `spelled`. Parts that either
 * lacks match anything, and so does a NULL database. A shell strips quotes, so case counts only inside them.
 */
bool sql_name_means_table(const char *typed, const char *database, const char *spelled);
bool sql_name_means_database(const char *typed, const char *database);
