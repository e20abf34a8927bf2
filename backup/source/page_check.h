/*
 * Verifies the checksums of pages that a live server may be writing. Any thread may check.
 *
 * A read can see a page half written, so a bad checksum is not yet damage. The page is read again a few
 * times. It is damaged only if it stays bad and stops changing, and its LSN does not lie within the backup,
 * since replay rewrites the pages that changed during it.
 */
#pragma once

#include "backup/source/source.h"
#include "postgres/control.h"

typedef struct page_checker page_checker;

/* NULL if the cluster has no checksums that we can verify; the other functions accept that. */
page_checker *page_checker_new(const control *cluster, lsn backup_start);
/* Checks bytes just read from `file`. A half-written page is replaced by a sound copy, if one comes. */
MUST_USE err *page_checker_check(page_checker *c, const source_file *file, uint64_t offset, uint8_t *bytes,
                                 size_t length);
/* Whether all these pages are sound as they are. It reads nothing again and reports nothing. */
bool page_checker_passes(const page_checker *c, const source_file *file, uint64_t offset,
                         const uint8_t *bytes, size_t length);
/* Logs the damaged pages and counts them. It takes the backup's end to tell which ones WAL will rewrite. */
uint64_t page_checker_report(page_checker *c, lsn backup_finish);
void page_checker_free(page_checker *c);
