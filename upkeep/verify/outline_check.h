/* Proves that a backup's outline says what its parts and their indexes say. */
#pragma once

#include "backup/chain/chain.h"

/*
 * ERR_CORRUPT if a restore would take the outline for sound and so write something else than the parts hold.
 * An object of the outline that cannot be read causes only a warning, since a restore does without it.
 */
MUST_USE err *outline_check(const catalog *backups, const chain_member *member);
/* How many of these checks fit into the memory at once. */
unsigned outline_checks_at_once(const engine *e);
