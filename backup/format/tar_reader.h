/*
 * Reads a tar stream that comes in pieces of any size: ustar, PAX and GNU. It yields only names that stay
 * below the directory it is unpacked in, and refuses whatever is damaged or could be read in two ways.
 */
#pragma once

#include "backup/format/tar.h"
#include "base/wire.h"

typedef enum {
    TAR_NEEDS_INPUT, /* the input is used up */
    TAR_ENTRY,       /* a file or directory; a file's content follows */
    TAR_LINK,        /* a symbolic link or a named pipe, which nothing may be written through */
    TAR_CONTENT,
} tar_event_kind;

/* Valid until the next call; a name, until the next entry or link. */
typedef struct {
    tar_event_kind kind;
    tar_entry entry; /* its name has no leading, trailing or doubled slash and no "."; the root is "" */
    const char *link_target;
    bool had_leading_slash;
    const uint8_t *data; /* points into the input */
    size_t length;
} tar_event;

/* Replaces `*name` by the clean form of `given`. ERR_CORRUPT if that has ".." or is too long. */
MUST_USE err *tar_normalise_name(const char *given, char **name);

typedef struct tar_reader tar_reader;

tar_reader *tar_reader_new(void);
/* Takes bytes off `input` up to the next event. Any fault, even a hard link or a device, is ERR_CORRUPT. */
MUST_USE err *tar_reader_next(tar_reader *r, wire *input, tar_event *event);
/*
 * Fails unless the stream ended between entries and, if `closed`, with its two blocks of zeros. The last file
 * of one that is not closed may lack its padding, as where WAL-G streamed a tablespace.
 */
MUST_USE err *tar_reader_end(const tar_reader *r, bool closed);
/* Accepts NULL. */
void tar_reader_free(tar_reader *r);
