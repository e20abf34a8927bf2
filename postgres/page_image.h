/* The whole pages that WAL records hold. */
#pragma once

#include "postgres/page.h"
#include "postgres/wal_record.h"

/* Writes PG_PAGE_SIZE bytes. False if the block has no image, or one that makes no page. */
bool page_image_restore(const block_contents *block, uint8_t *page);
/* Whether the record holds nothing but pages, as those do with which a table or a database is copied. */
bool wal_record_copies_pages(const wal_record *record);
