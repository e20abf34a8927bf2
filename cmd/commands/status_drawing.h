/* `status` for people: a tree in plain ASCII. On a terminal it has colour, and keeps to the width. */
#pragma once

#include "backup/inspect/status.h"

void draw_status(const archive_status *status);
