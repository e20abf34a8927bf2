/* Which of an inventory's backups is the older, and which can be restored. Makes no request. */
#pragma once

#include "upkeep/retention/inventory.h"

/* Fills `backups` from the model and the folders, in the model's order. */
void assess_list_backups(inventory *stock);
/* Once their times are known: orders them by age, connects them to their parents, and finds their flaws. */
void assess_backups(inventory *stock);
/* Finds their flaws again, after a reading has found damage. */
void assess_flaws(inventory *stock);
