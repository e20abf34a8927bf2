/* The entries of an archive's policy, and which value of each is in force on a host. */
#pragma once

#include "base/json.h"
#include "storage/store_config.h"

typedef enum {
    POLICY_KEEP_FULL,
    POLICY_KEEP_WINDOW,
    POLICY_KEEP_DAILY,
    POLICY_KEEP_WEEKLY,
    POLICY_KEEP_MONTHLY,
    POLICY_KEEP_YEARLY,
    POLICY_KEEP_WAL,
    POLICY_FREE_DELETED_AFTER,
    POLICY_LOCK_PERIOD,
    POLICY_LOCK_MODE,
    POLICY_STORAGE_CLASS,
    POLICY_SSE,
    POLICY_SSE_KMS_KEY,
    POLICY_COMPRESSION,
    POLICY_COMPRESSION_LEVEL,
    POLICY_DELTA_MAX_STEPS,
    POLICY_DELTA_ORIGIN,
    POLICY_MIRRORS,
    POLICY_MIRROR_ADDRESSES, /* of those that are named by a settings file, which a new node may lack */
    POLICY_ENTRY_COUNT,
} policy_entry;

#define EACH_POLICY_ENTRY(entry) for (policy_entry entry = 0; (entry) < POLICY_ENTRY_COUNT; (entry)++)
#define RETENTION_RULE_PREFIX "keep-"

/* An entry has the name of the setting that outranks it. */
const char *policy_entry_name(policy_entry entry);
bool policy_entry_named(const char *name, policy_entry *out);
/* These describe one archive, and are passed on to no other. */
bool policy_entry_is_about_mirrors(policy_entry entry);
/* Whether the two make sense only together, as the retention rules do. */
bool policy_entries_belong_together(policy_entry a, policy_entry b);

/* What a host's settings say. Strings are borrowed, and NULL when not set. */
typedef struct {
    const char *own[POLICY_ENTRY_COUNT];      /* outranks the archive */
    const char *fallback[POLICY_ENTRY_COUNT]; /* counts until `policy_outranks_fallback` */
} host_policy;

typedef enum { POLICY_UNSET, POLICY_FROM_FALLBACK, POLICY_FROM_ARCHIVE, POLICY_FROM_HOST } policy_source;

typedef struct {
    json_t *record; /* the archive's; NULL if it has none */
    const char *text[POLICY_ENTRY_COUNT];
    policy_source source[POLICY_ENTRY_COUNT];
} policy_in_force;

/* Takes over `record`, which may be NULL, and borrows from `host`. The values have not been checked. */
policy_in_force policy_resolve(const host_policy *host, json_t *record);
void policy_in_force_free(policy_in_force *policy);
#define AUTO_POLICY __attribute__((cleanup(policy_in_force_free)))

/* The object of names and values in a record, also those that this release does not know. May be NULL. */
json_t *policy_entries_of(const json_t *record);
/* NULL if the record, which may be NULL, lacks the entry. */
const char *policy_stored_text(const json_t *record, policy_entry entry);
/* Whether it has the entry, or one that belongs together with it. */
bool policy_has_a_say(const json_t *record, policy_entry matter);
/*
 * Whether the record overrides a host's fallback for this entry. That is as above, except that the archive's
 * rule for keeping backups does not override a fallback for a different such rule. Any record
 * overrides a fallback for the mirrors.
 */
bool policy_outranks_fallback(const json_t *record, policy_entry matter);
/* Leaves `out` alone if the entry is not set. */
MUST_USE err *policy_number(const policy_in_force *policy, policy_entry entry, unsigned *out);
/* Puts the entries that concern the store into `config`, which then borrows from `policy`. */
void policy_configure_store(const policy_in_force *policy, s3_config *config);
