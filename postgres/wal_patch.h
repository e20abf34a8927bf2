/* Changing one byte of a record inside a segment file. */
#pragma once

#include "postgres/wal_reader.h"

/* The record must lie wholly in this file, and its whole body must have been kept. Its CRC is redone. */
MUST_USE err *wal_patch_byte(int fd, const char *path, const segment_header *segment,
                             const wal_record *record, size_t body_offset, uint8_t value);
