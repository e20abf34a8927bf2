/* Where a tar header keeps what. */
#pragma once

#include "backup/format/tar.h"

enum {
    TAR_NAME = 0,
    TAR_MODE = 100,
    TAR_OWNER = 108,
    TAR_GROUP = 116,
    TAR_SIZE = 124,
    TAR_TIME = 136,
    TAR_SUM = 148,
    TAR_TYPE = 156,
    TAR_TARGET = 157,
    TAR_MAGIC = 257,
    TAR_PREFIX = 345,
};
#define TAR_NAME_ROOM 100
#define TAR_PREFIX_ROOM 155

/* A header's checksum, in which the checksum field itself counts as spaces. */
static inline unsigned tar_header_sum(const char *block)
{
    unsigned sum = 0;
    for (size_t i = 0; i < TAR_BLOCK; i++)
        sum += (unsigned char)block[i];
    for (size_t i = TAR_SUM; i < TAR_TYPE; i++)
        sum = sum - (unsigned char)block[i] + ' ';
    return sum;
}
