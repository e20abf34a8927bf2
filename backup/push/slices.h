/*
 * Compresses one tar stream on many cores while keeping its order.
 *
 * The stream is cut into slices of about 1 MiB, held in a ring whose size bounds the memory. One thread fills
 * a slice with headers and with spans, which only name a range of a file. A worker reads the spans, checks
 * and hashes their pages, and compresses the slice into a frame. The first thread then uploads the frames in
 * order.
 */
#pragma once

#include "backup/push/packer.h"
#include "backup/push/part_upload.h"

#define SLICE_SIZE MIB

/* A part that is being written. It joins the job's index after its last slice, and must outlive the ring. */
typedef struct {
    index_part summary;
    part_index index;
    uint64_t stream_size; /* cut into slices so far */
    uint64_t size_bound;
    part_upload *upload;
} open_part;

typedef struct slice_ring slice_ring;

/* `files` is NULL for a stream, and `size` may be an estimate. */
MUST_USE err *slice_ring_new(const packer_job *job, const source *files, uint64_t size, slice_ring **out);
/* Makes sure that the slice being filled can take `length` more bytes of one file. */
MUST_USE err *slice_ring_make_room(slice_ring *r, open_part *part, size_t length);
size_t slice_ring_room(const slice_ring *r);
/* Adds bytes that are no file's, for the caller to fill in. */
uint8_t *slice_ring_extend(slice_ring *r, size_t length);
/* Takes over a file, which is closed once its last span is sent. Files come in the order of their spans. */
void slice_ring_keep_open(slice_ring *r, source_file *file);
/* Adds some of the file that the part lists last. If `file` is NULL, the caller fills it in. */
uint8_t *slice_ring_add_span(slice_ring *r, source_file *file, uint64_t offset, size_t length, bool last);
void slice_ring_end_part(slice_ring *r);
/* Sends the full slices first, unless the job has failed. */
void slice_ring_free(slice_ring *r);
