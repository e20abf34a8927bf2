/*
 * The record by which an archive knows that it is another's mirror.
 *
 * It is written only after the first archive's policy names the mirror, and nothing is written to a mirror
 * that lacks it. So whatever a mirror acknowledges lies where a restore will look, and neither a mistyped
 * address nor an unmounted disk becomes an archive.
 */
#pragma once

#include "archive/archive.h"

/* Holds that record, and in every archive those of how far its peers have caught up. */
#define MIRRORS_FOLDER OWN_FOLDER "mirrors/"

/* The address of the archive whose mirror this is, for messages; NULL if it is none's. The caller frees it.
 */
MUST_USE err *archive_mirror_of(archive *a, char **first);

/* These take an archive from `mirror_open`. */

/* ERR_INVALID if it lacks the record. A success is trusted for OWNER_FRESH_SECONDS. */
MUST_USE err *mirror_require_record(archive *a);
/* The same, trusting no earlier success. */
MUST_USE err *mirror_require_record_afresh(archive *a);
/* When it became a mirror; 0 if unknown. */
instant mirror_since(const archive *a);
MUST_USE err *mirror_record_put(archive *a);

/* Makes any archive nobody's mirror. */
MUST_USE err *mirror_record_remove(archive *a);
