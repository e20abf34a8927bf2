/* Copying what describes a branch. */
#pragma once

#include "upkeep/copy/objects.h"

/* Of two records of the same branch. */
bool branch_record_has_changed(const branch_record *copied, const branch_record *original);
/* `pair` holds the two branches. */
MUST_USE err *branch_copy_recipe(const copy_pair *pair, const content_rules *rules);
