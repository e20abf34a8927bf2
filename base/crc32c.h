/* CRC-32C, the checksum of PostgreSQL's WAL and of S3's uploads. */
#pragma once

#include "base/common.h"

/* Continues `crc`, which starts at 0, over more bytes. */
uint32_t crc32c(uint32_t crc, const void *data, size_t length);
/* The same result without the processor's CRC instruction. */
uint32_t crc32c_portable(uint32_t crc, const void *data, size_t length);
