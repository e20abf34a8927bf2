/* CRC-64/NVME. Azure checks uploads with it or with MD5, which costs some twenty times as much. */
#pragma once

#include "base/common.h"

/* Continues `crc`, which starts at 0, over more bytes. */
uint64_t crc64(uint64_t crc, const void *data, size_t length);
/* The same result without the processor's carry-less multiplication. */
uint64_t crc64_portable(uint64_t crc, const void *data, size_t length);
