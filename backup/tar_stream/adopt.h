/*
 * Adopts a full backup of WAL-G's: reads it once and adds an index, so that incrementals can build on it. Its
 * own objects stay as they are.
 */
#pragma once

#include "backup/tar_stream/tar_chain.h"

/* `members` has that one backup. Updates `result`, a copy of its description. */
MUST_USE err *backup_adopt(chain *members, tar_chain *opened, backup_info *result);
