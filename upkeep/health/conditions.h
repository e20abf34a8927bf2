/* The named conditions that make up an archive's health. Their names are promised to scripts and alerts. */
#pragma once

#include "base/err.h"

typedef enum {
    CONDITION_BACKUPS,
    CONDITION_WAL,
    CONDITION_SPLIT,
    CONDITION_CLUSTER,
    CONDITION_DAMAGE,
    CONDITION_DRILL,
    CONDITION_SLOT,
    CONDITION_RETENTION,
    CONDITION_PROTECTION,
    CONDITION_FILL,
    CONDITION_MIRRORS,
    /* These two are judged only against a limit that the user gives. */
    CONDITION_LAG,
    CONDITION_BACKUP_AGE,
    CONDITION_COUNT,
} condition_id;

/* From better to worse. */
typedef enum {
    HEALTH_UNKNOWN, /* there was nothing to judge it by */
    HEALTH_OK,
    HEALTH_WARNING,
    HEALTH_FAILED,
} health_state;

typedef struct {
    health_state state;
    char *finding; /* NULL if the condition does not apply */
    char *advice;  /* never NULL for a warning or a failure */
} condition;

typedef struct {
    condition items[CONDITION_COUNT];
} conditions;

const char *condition_name(condition_id id);
const char *health_state_name(health_state state);

/* A condition keeps the worst state that it is given, with the first finding that had that state. */
void condition_note(conditions *all, condition_id id, health_state state, const char *format, ...)
    PRINTF_LIKE(4, 5);
#define condition_unknown(all, id, ...) condition_note(all, id, HEALTH_UNKNOWN, __VA_ARGS__)
#define condition_ok(all, id, ...) condition_note(all, id, HEALTH_OK, __VA_ARGS__)
/* These take over `problem`, whose hint is the advice, and do nothing if it is NULL. */
void condition_warn(conditions *all, condition_id id, err *problem);
void condition_fail(conditions *all, condition_id id, err *problem);

/* Whether none has failed. */
bool conditions_pass(const conditions *all);
/* The finding and advice as an error; NULL unless it has failed. */
MUST_USE err *condition_failure(const conditions *all, condition_id id);
/* Frees the texts, and leaves the states. */
void conditions_free(conditions *all);
