/*
 * A branch that is reset, or deleted and created again, writes other WAL under the same names. Putting its
 * old objects back among the new ones would spoil both.
 */
#pragma once

#include "upkeep/versions/histories.h"

/* Appends the names of the branches that have had more than one life since that time. */
MUST_USE err *branches_find_remade(archive *a, const archive_history *all, instant when, strings *names);
/* Whether the key is the record of one of these branches, or lies in it. */
bool key_is_of_branches(const char *key, const strings *names);
