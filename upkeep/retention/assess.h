/* Which of an inventory's backups is the older, and which can be restored. Makes no request. */
#pragma once

#include "upkeep/retention/inventory.h"

/* Fills `backups` from the model and the folders, in the model's order. */
void assess_enlist(inventory *stock);
/* Once their times are known: orders them by age, members them to their parents and finds their flaws. */
void assess_backups(inventory *stock);
/* Finds their flaws again, after a reading has told of more. */
void assess_flaws(inventory *stock);
