/*
 * A row in a table of options. Each command has such a table, and the settings have one. They drive the
 * parser, the help and the saved settings.
 */
#pragma once

#include "base/buf.h"
#include "base/mem.h"

/* The comment is the type of the field that receives the value. */
typedef enum {
    OPTION_SWITCH,   /* bool */
    OPTION_TEXT,     /* const char * */
    OPTION_PATH,     /* const char *, made absolute */
    OPTION_LOCATION, /* const char *, a store's URL or absolute path */
    OPTION_MIRRORS,  /* const char *, a list of those or of settings files */
    OPTION_CHOICE,   /* const char *, one of the words in `value`, in lower case */
    OPTION_NUMBER,   /* unsigned */
    OPTION_SIZE,     /* uint64_t */
    OPTION_DURATION, /* double */
    OPTION_LIST,     /* strings; may be repeated, and as a positional takes all that are left */
} option_type;

typedef struct {
    const char *name; /* NULL ends a table */
    char letter;
    option_type type;
    size_t offset;
    const char *value; /* what help calls the value, such as "DIR" or "on|off" */
    const char *help;  /* NULL hides it */
    const char *fallback;
    uint64_t min, max; /* of a number or size; a `max` of 0 is no limit */

    /* Of a command's table. */
    bool positional, required;
    char wal_g_letter;   /* a letter that it has only when the program is called as wal-g */
    const char *implied; /* the value of the bare flag; another must then follow "=" */

    /* Of the settings' table. */
    bool secret;   /* has no flag, since arguments are public, and is never shown */
    bool verbatim; /* white space around a variable's value is part of it */
    unsigned groups;
    const char *aliases; /* variables of WAL-G and AWS, separated by spaces */
} option;

/* Parses `text` into the option's field of `fields`. Text that the field points to is kept in `owner`. */
MUST_USE err *option_store(const option *o, const char *text, void *fields, strings *owner);
/* NULL if the table has none of this name. */
const option *option_named(const option *table, const char *name);
/* Frees the lists among the fields. */
void options_free(const option *table, void *fields);
/* Updates `*closest` if `candidate` is more like `typed`, and like it enough to be a typing error. */
void suggest(const char *typed, const char *candidate, char **closest);
