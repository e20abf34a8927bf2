/*
 * What readers have found out about the archive's content: that something is damaged, or that it read back
 * sound.
 *
 * Each finding is an object of its own, so readers on any number of hosts never undo each other's. Its key
 * says all that a decision needs, so one listing loads them; the content only explains damage to people.
 * A finding may outlive what it is about, and then matches nothing.
 */
#pragma once

#include "archive/archive.h"
#include "postgres/wal_ranges.h"

#define FINDINGS_FOLDER OWN_FOLDER "findings/"

typedef enum {
    FOUND_DAMAGED_BACKUP,
    FOUND_DAMAGED_SEGMENT,
    FOUND_DAMAGED_TAILS,      /* ignored once the whole segment is archived */
    FOUND_SOUND_BACKUP,       /* its own objects, not those of its chain */
    FOUND_SOUND_WAL_OF_BACKUP /* the WAL that makes it consistent */
} finding_kind;

typedef struct {
    finding_kind kind;
    uint64_t backup;  /* its fingerprint, since a name can be used again; 0 for damaged WAL */
    wal_range wal;    /* the segment; zeros for a backup */
    instant recorded; /* by the store's clock */
    /* Of damage; never NULL once loaded. The object is a backup's name or the key of a WAL object. */
    char *object, *problem;
} stored_finding;
typedef VEC(stored_finding) finding_list;

/* Of the archive itself, not of a branch's parent. Free `out` after a failure too. */
MUST_USE err *findings_load(archive *a, finding_list *out);
/* The one with the kind and subject of `like`, or NULL. */
const stored_finding *findings_find(const finding_list *all, const stored_finding *like);
/* Adds a copy. */
void findings_add(finding_list *all, const stored_finding *f);
void findings_free(finding_list *all);
#define AUTO_FINDINGS __attribute__((cleanup(findings_free)))

/* In a `finding_list`, damage sorts before the other kinds. */
static inline bool finding_is_damage(const stored_finding *f)
{
    return f->kind < FOUND_SOUND_BACKUP;
}

static inline bool finding_is_of_wal(const stored_finding *f)
{
    return f->kind == FOUND_DAMAGED_SEGMENT || f->kind == FOUND_DAMAGED_TAILS;
}

/*
 * Replaces one with the same kind and subject. A finding is about one archive's copy, so these two do nothing
 * to an archive that is united with its mirrors. Its readers record damage in the member that has it.
 */
MUST_USE err *finding_put(archive *a, const stored_finding *f);
MUST_USE err *finding_remove(archive *a, const stored_finding *f);
/* The caller frees it. */
char *finding_key(const stored_finding *f);
/* Sets the kind and subject. False for a key that this version does not know. */
bool finding_parse_key(const char *key, stored_finding *out);
