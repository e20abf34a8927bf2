/* WAL-G's user data: any JSON value, stored with a backup, by which the backup can be selected. */
#pragma once

#include "backup/catalog/catalog.h"

/* NULL and empty text give NULL. */
MUST_USE err *user_data_parse(const char *text, json_t **out);
/* Fails unless exactly one of the archive's own backups has it. The name is the caller's. */
MUST_USE err *user_data_find_name(archive *a, const char *text, char **name);
