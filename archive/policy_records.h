/* The numbered records under wal-c/policy/, of which the newest is the archive's policy. */
#pragma once

#include "archive/archive.h"

#define POLICY_FOLDER OWN_FOLDER "policy/"

/* 0 for NULL. */
uint64_t policy_version(const json_t *record);
/* 0 if the record does not say. */
instant policy_changed(const json_t *record);
/* ERR_CORRUPT unless it has the shape of a record. */
MUST_USE err *policy_check_record(const json_t *record);

/* `*out` is NULL if the archive has no policy. */
MUST_USE err *policy_read_newest(store *main, json_t **out);
/*
 * Sets the entries that `changes` names, and removes those whose value there is null. Everything else in the
 * record is kept, and so is what another process changes at the same time. `published` is the marker's copy,
 * or NULL. If its own record has gone, the change starts from it.
 */
MUST_USE err *policy_store_changes(archive *a, const json_t *published, const json_t *changes, json_t **out);
