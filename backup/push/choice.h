/*
 * Decides what kind of backup to take, from the caller's wishes, the archive's policy and what the server
 * allows. The caller outranks the policy. Which backup then serves as the parent is decided in parent.h.
 */
#pragma once

#include "backup/push/origin.h"
#include "backup/push/parent.h"

typedef enum {
    BACKUP_BY_POLICY, /* incremental if a parent is given or the policy allows a chain, and otherwise full */
    BACKUP_FULL,
    BACKUP_AUTO, /* incremental, by whichever of the next two is cheaper */
    BACKUP_SCAN, /* incremental, by comparing every page with the parent's */
    BACKUP_WAL,  /* incremental, by the pages that the WAL names */
} backup_method;

/* "full", "auto", "scan" or "wal". */
const char *backup_method_name(backup_method method);
/* BACKUP_BY_POLICY for NULL or any other name. */
backup_method backup_method_named(const char *name);

/* All zeros leaves every decision to the policy. */
typedef struct {
    backup_method method;
    /* At most one of these selects the parent. LATEST asks for an incremental and lets wal-c choose. */
    const char *parent_name, *parent_user_data;
} backup_wishes;

typedef struct {
    backup_method method;
    parent_policy parent;
} backup_choice;

/* The first step needs no server. Free `out` after a failure too. */
MUST_USE err *choice_from_wishes(archive *a, const backup_wishes *wishes, backup_choice *out);
/* Fails if the server cannot give what was asked for. Call it before anything is written to the archive. */
MUST_USE err *choice_check_origin(const backup_choice *choice, const origin *o);
/*
 * Once the archive is claimed, settles on a method other than BACKUP_BY_POLICY. Sets `*why_full` if an
 * incremental was wanted and the server can give only a full backup.
 */
MUST_USE err *choice_apply_policy(backup_choice *choice, archive *a, const origin *o, char **why_full);
void choice_free(backup_choice *choice);
