/* `status` for people: a tree that fits 80 columns, in plain ASCII, and in colour on a terminal. */
#pragma once

#include "backup/inspect/status.h"

void draw_status(const archive_status *status);
