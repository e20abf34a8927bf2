/* Taking a backup into an archive and its mirrors. */
#pragma once

#include "backup/push/push.h"

/*
 * `backup_push` into the first of them that is in service, with the others following
 * (backup/push/followers.h). Those that cannot follow are caught up before it returns, if they answer. It
 * succeeds if one has the backup, which is then `out->backup.home`.
 */
MUST_USE err *mirrors_take_backup(archive *first, const backup_request *request, backup_result *out);
/* After a command has added to the first archive alone. A failure is a warning, and is left to the keeper. */
void mirrors_pass_on(archive *first);
