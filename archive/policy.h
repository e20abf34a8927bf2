/*
 * The settings that must outlive a node, and so are stored in the archive: retention, Object Lock, storage
 * class, compression. A branch follows the policy of its main archive.
 */
#pragma once

#include "archive/policy_records.h"

/* The member of the marker that holds a copy of the newest record. */
#define MARKER_POLICY "policy"

/* What a writer obeys. Makes no request if the marker has been read in the last minutes. */
MUST_USE err *archive_policy(archive *a, policy_in_force *out);
/* The same from the records themselves, for whoever deletes or reports. ERR_CORRUPT if one has gone. */
MUST_USE err *archive_policy_afresh(archive *a, policy_in_force *out);
/* What the policy asks of the store for new WAL and backups. */
MUST_USE err *archive_object_rules(archive *a, object_rules *out);
/* How to compress new WAL or a new backup, as of the last claim. It may differ from one call to the next. */
envelope archive_form_now(archive *a);

/* Changes entries as `policy_store_changes` does, and publishes the result. */
MUST_USE err *archive_change_policy(archive *a, const json_t *changes);
/* Finishes a change that was interrupted before the writers could learn of it. */
MUST_USE err *archive_mend_policy(archive *a, bool *was_behind);

/*
 * False for the server-side encryption entries on a host that has a customer key (SSE-C). The key is a secret
 * and is never stored, so those entries must stay in the host's settings with it.
 */
bool policy_can_hold(const archive_config *config, policy_entry entry);
/*
 * The entries of one archive's record that suit another, overruled by `to`'s settings. The caller frees the
 * result.
 */
json_t *policy_to_pass_on(const json_t *record, const archive_config *from, const archive_config *to);

/* Makes `a` keep its new objects as the policy of `other`, which must outlive it, asks. */
void archive_follow_policy_of(archive *a, archive *other);
/* For `archive_open`: makes the store obey the policy. */
void policy_attach(archive *main);
/* For the reader of the marker, who hands over its MARKER_POLICY, or NULL if it has none. */
void policy_note_copy(archive *main, json_t *copy);
/* For its writer: the MARKER_POLICY to write, or NULL. Call `policy_after_new_marker` once that is done. */
MUST_USE err *policy_for_new_marker(archive *main, json_t **out);
MUST_USE err *policy_after_new_marker(archive *main);
