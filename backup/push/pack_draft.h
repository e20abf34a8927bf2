/*
 * Gathers a backup's start-up pack while the backup is taken.
 *
 * A restore writes a packed file in place of the one in the parts, so the two must be equal, although the
 * server changes its files all the while. The draft therefore keeps two things for each chosen file: its
 * bytes, from wherever they are cheapest, and the hashes that the chain's indexes have for its pages. Only a
 * file whose every page has its hash is packed.
 *
 * The bytes are copied as the packer sends them. An incremental sends only some, and takes the others from
 * its parent's pack. What is still missing then, as after a resumed backup, is read from the source again.
 *
 * One thread makes all calls.
 */
#pragma once

#include "backup/chain/walk.h"
#include "backup/source/source.h"

typedef struct pack_draft pack_draft;

/* Starts fetching the parent's pack, as a task of `group`. `parent` is NULL for a full backup. */
pack_draft *pack_draft_new(const engine *e, const backup_index *index, const chain *parent,
                           task_group *group);
/* Each file is offered before the calls below are made about it. */
void pack_draft_offer(pack_draft *d, const char *path, uint64_t size);

/* The file as the parent's chain has it. */
void pack_draft_inherit(pack_draft *d, const chain_file *old);
/* Bytes that go into a part, of a file that has `size` there. */
void pack_draft_add_bytes(pack_draft *d, const char *path, uint64_t size, uint64_t offset,
                          const uint8_t *bytes, size_t length);
/* A part that is complete. A later part overrules it about the same file. */
void pack_draft_add_part(pack_draft *d, const part_index *part);
/* Once all data parts are complete, gets the missing bytes. `files` is NULL if they cannot be read again. */
MUST_USE err *pack_draft_complete(pack_draft *d, const source *files);

/* A file that the finished backup lists. No other is packed. */
void pack_draft_confirm(pack_draft *d, const char *path, uint64_t size);
/* Leaves `out` empty if there is nothing to pack. Returns how many members back its base is, or 0. */
unsigned pack_draft_encode(pack_draft *d, index_seal root, buf *out);
/* Waits for the task. */
void pack_draft_free(pack_draft *d);
