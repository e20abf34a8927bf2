/*
 * Asking PostgreSQL's own program what it makes of a configuration. No server starts, and no file is written.
 */
#pragma once

#include "postgres/conf.h"

typedef enum { COMPLAINT_SYNTAX, COMPLAINT_NAME, COMPLAINT_VALUE } complaint_kind;

typedef struct {
    complaint_kind kind;
    char *setting; /* "" if the program does not say */
    char *message;
} conf_complaint;

typedef struct {
    VEC(conf_complaint) complaints;
    char *socket_directories; /* this build's default; NULL if unknown */
} conf_verdict;

/* `flat` has no includes left. Free `out` after a failure too. */
MUST_USE err *conf_probe(const char *programs, const buf *flat, conf_verdict *out);
void conf_verdict_free(conf_verdict *verdict);
