/*
 * Gathers a backup's outline while the backup is taken, and stores it.
 *
 * The outline is three objects that let a restore start a server without reading the parts: the list of files
 * (file_list.h), the start-up pack (pack_draft.h) and the hot list (heat.h). The list is cut from the parts'
 * own indexes, so it cannot differ from them. One thread makes all calls.
 */
#pragma once

#include "backup/format/hot_list.h"
#include "backup/push/pack_draft.h"

typedef struct outline_draft outline_draft;

typedef struct {
    archive *archive;
    task_group *group;
    backup_info *backup; /* gains the outline's seals */
    const backup_index *index;
    const chain *parent;     /* NULL for a full backup */
    uint32_t pages_per_file; /* 0 for a merge, which learns nothing new of what is hot */
} outline_job;

outline_draft *outline_draft_new(const outline_job *job);
pack_draft *outline_draft_pack(outline_draft *d);
/* Call it for each source before that is compared or packed. */
void outline_draft_expect(outline_draft *d, const source *files);
/* If these are local files, notes from now on what their reads find in the page cache. */
void outline_draft_watch_cache(outline_draft *d, source *files);

/* Bytes that go into a part, in order, of a file that has `size` there. */
void outline_draft_add_bytes(outline_draft *d, const char *path, uint64_t size, uint64_t offset,
                             const uint8_t *bytes, size_t length);
/* A complete part. It does no harm if the part does not join the backup after all. */
void outline_draft_add_part(outline_draft *d, const part_index *part, index_seal seal);

/*
 * Once the root has its seal, starts storing the objects as tasks of the group. A merge passes its chain's
 * hot ranges as `known`, and a backup NULL.
 */
MUST_USE err *outline_draft_put(outline_draft *d, const hot_ranges *known);
/* Accepts NULL. */
void outline_draft_free(outline_draft *d);
