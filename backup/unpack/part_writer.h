/* Writes the pages that a restore takes from one tar part. Frames may come in any order and on any thread. */
#pragma once

#include "backup/chain/walk.h"
#include "backup/unpack/output.h"
#include "base/progress.h"

typedef struct part_writer part_writer;

/* The part must outlive the writer. */
part_writer *part_writer_new(const chain_part *part, progress *bar);
/* Sends the pages that `file` takes from this layer to `out`, which the writer takes over. */
void part_writer_assign(part_writer *w, const chain_file *file, size_t layer, output *out);

/* Whether the frame has any assigned page. */
bool part_writer_wants(const part_writer *w, size_t frame);
/* Whether the files on disk already have all of those. */
MUST_USE err *part_writer_has(const part_writer *w, size_t frame, bool *has);

/* Announces which frames will come. Each output is released as soon as its last frame is written. */
void part_writer_expect(part_writer *w, const bool *frames);
/* Checks every assigned page of a decompressed frame against the index, then writes it. */
MUST_USE err *part_writer_write(part_writer *w, size_t frame, const uint8_t *bytes);
/* If any expected frame was not written, the group of the outputs must have failed. */
void part_writer_free(part_writer *w);
