/* Reading a server's files over SQL. Paths are the server's; relative ones start at its data directory. */
#pragma once

#include "postgres/conf.h"
#include "postgres/control.h"
#include "postgres/session.h"

/* The GRANT statements that the role lacks to take a backup this way, for the caller to free; else NULL. */
MUST_USE err *server_files_missing_grants(session *s, char **statements);

typedef struct {
    char *name;
    uint64_t size;
    int64_t modified;
    bool is_directory;
    bool is_missing; /* it has just been removed, or is a link to nothing */
} listed_file;
typedef VEC(listed_file) file_listing;

/* Sorted by name, with links followed. A missing directory is empty. */
MUST_USE err *server_files_list(session *s, const char *directory, file_listing *out);
void file_listing_free(file_listing *listing);

/*
 * Gives the size and, unless that exceeds `limit`, appends the content, all of one incarnation of the file.
 * A missing file is ERR_NOT_FOUND.
 */
MUST_USE err *server_files_read_small(session *s, const char *path, size_t limit, uint64_t *size,
                                      buf *content);
/* The same for a file that must be small. */
MUST_USE err *server_files_read_all(session *s, const char *path, buf *content);
/* Like `control_read`. */
MUST_USE err *server_files_read_control(session *s, control *out, buf *bytes);
/* What the role may not read counts as missing. */
conf_reader server_files_conf_reader(session *s);

/* Larger pieces fall out of the processor's cache on their way through the server. */
#define RANGE_SIZE (256 * KIB)
#define COMPARED_PAGE (8 * KIB)

typedef struct {
    const char *path;
    uint64_t offset;
    size_t length; /* at most RANGE_SIZE */
    buf digests;   /* of what the caller has there already; may be empty */
} file_range;

/* Fills in the range's digests from its first `length` bytes. */
void file_range_digest(file_range *range, const uint8_t *bytes, size_t length);

typedef struct {
    size_t length; /* what the file has of the range; 0 if it is gone */
    uint8_t *data; /* those bytes or, if the range had digests, the pages that differ; the receiver may change
                      it */
    size_t data_length;
} range_reply;

/* Takes the next differing page off a reply to digests. False after the last. */
bool range_reply_next_page(range_reply *reply, size_t *offset, const uint8_t **page, size_t *length);

typedef err *(*range_receiver)(void *context, size_t index, range_reply *reply);

/* Once for each session that will read ranges. */
MUST_USE err *server_files_prepare(session *s);
/*
 * Reads the ranges with one query, and hands each on as it arrives. ERR_TRANSIENT if another session may
 * succeed with the rest; after any failure this one is of no more use.
 */
MUST_USE err *server_files_read(session *s, const file_range *ranges, size_t count, range_receiver receive,
                                void *context);
