/* `status` for people: a tree in plain ASCII. On a terminal it has colour, and keeps to the width. */
#pragma once

#include "upkeep/health/health.h"

void draw_status(const archive_status *status);
/* The verdict, and the conditions that have failed or warn. */
void draw_conditions(const conditions *all);
/* Only the failures and warnings, with no verdict. */
void draw_problems(const conditions *all);
