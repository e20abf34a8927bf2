/* Copying backups: parents first, and of each the sentinel last. */
#pragma once

#include "upkeep/copy/wal.h"

/* List the source's before copying the WAL, so that each backup's WAL is in the destination before it is. */
MUST_USE err *backups_list_sentinels(archive *a, store_listing *out);
/* `whole` also mends the backups that the copy has, and passes on their permanent marks. */
MUST_USE err *backups_copy(wal_copier *wal, const store_listing *sentinels, bool whole);
