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

/* A condition keeps the first of the worst things that are said of it. */
void condition_unknown(conditions *all, condition_id id, const char *format, ...) PRINTF_LIKE(3, 4);
void condition_ok(conditions *all, condition_id id, const char *format, ...) PRINTF_LIKE(3, 4);
/* These take over `problem`, whose hint is the advice, and do nothing if it is NULL. */
void condition_warn(conditions *all, condition_id id, err *problem);
void condition_fail(conditions *all, condition_id id, err *problem);

/* Whether none has failed. */
bool conditions_pass(const conditions *all);
/* The finding and advice as an error; NULL unless it has failed. */
MUST_USE err *condition_failure(const conditions *all, condition_id id);
/* Frees the texts, and leaves the states. */
void conditions_free(conditions *all);
