/* Bytes that are too many for memory, kept in a nameless file until they are read back. */
#pragma once

#include "base/staged.h"

typedef struct {
    buf pending; /* append to this, and call `spill_if_large` now and then */
    staged_file file;
    uint64_t written;
} spill_file;
#define SPILL_NONE ((spill_file){.file = STAGED_NONE})

MUST_USE err *spill_open(const char *directory, spill_file *out);
/* Moves what is pending to the file, if it is much. */
MUST_USE err *spill_if_large(spill_file *s);
sink spill_sink(spill_file *s);
/* Streams all that it holds. Once it is complete, several threads may do so at once. */
MUST_USE err *spill_read(const spill_file *s, sink out);
void spill_close(spill_file *s);
