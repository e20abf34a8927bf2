/* The forms of WAL-G's `delete`, as a `root_chooser` each. */
#pragma once

#include "upkeep/retention/plan.h"

typedef enum { MODIFIER_NONE, MODIFIER_FULL, MODIFIER_FIND_FULL } delete_modifier;

typedef struct {
    delete_modifier modifier;
    unsigned count;
    const char *point;  /* a backup's name or the start of one, or a time; for `retain`, NULL or --after */
    bool by_start_time; /* compare a time with a backup's start instead of its end */
} boundary_request;

MUST_USE err *delete_retain_choose(retention_plan *plan, const void *boundary);
MUST_USE err *delete_before_choose(retention_plan *plan, const void *boundary);

typedef struct {
    const char *name, *user_data; /* one of the two */
    bool whole_chain;             /* all that shares its full backup, not only its descendants */
    bool may_take_newest;         /* if it alone is named, even though no other can take its place */
} target_request;

MUST_USE err *delete_target_choose(retention_plan *plan, const void *target);

typedef struct {
    bool wal, leftovers;
    bool without_backup_check;
} garbage_request;

MUST_USE err *delete_garbage_choose(retention_plan *plan, const void *garbage);
