/* Stores one tar part as its frames come, in order, and notes in its index where each can be found. */
#pragma once

#include "backup/format/index.h"
#include "backup/push/followers.h"

typedef struct part_upload part_upload;

/* Runs as `upload_new` does. `others` get the same bytes, and may be NULL. */
part_upload *part_upload_new(archive *a, followers *others, task_group *group, const char *key,
                             uint64_t size_bound, part_index *index);
/* For a part that is compressed already, in any codec, and is only to be encrypted. */
part_upload *part_upload_of_packed(archive *a, task_group *group, const char *key, uint64_t size_bound,
                                   bool has_frames, part_index *index);
/* Takes over a block from `frame_pack`, which holds `size` bytes. */
MUST_USE err *part_upload_frame(part_upload *p, void *block, size_t stored_size, size_t size);
/* For a codec that has no frames: compresses on this thread. */
MUST_USE err *part_upload_bytes(part_upload *p, const void *data, size_t length);
/* After the last frame, and before the index is encoded, which notes how the encrypted part ends. */
MUST_USE err *part_upload_seal(part_upload *p);
/* As `upload_add_receipt`. */
void part_upload_add_receipt(part_upload *p, const char *key, buf *content);
/* As `upload_end`. */
MUST_USE err *part_upload_end(part_upload *p, err *outcome, uint64_t *stored_size);
