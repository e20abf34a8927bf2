/* Data pages and their checksums. */
#pragma once

#include "postgres/lsn.h"

#define PG_PAGE_SIZE 8192

lsn page_lsn(const uint8_t *page);
/* `block` counts from the start of the relation's fork, not of the file. */
uint16_t page_checksum(const uint8_t *page, uint32_t block);
/* The same with the vectors that every such processor has: SSE2, or NEON. */
uint16_t page_checksum_portable(const uint8_t *page, uint32_t block);
/* Whether it carries the right checksum, or is all zeros like a page that was never used. */
bool page_is_sound(const uint8_t *page, uint32_t block);
