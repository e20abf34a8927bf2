/* An unfinished data directory, as far as it can be judged with neither its server nor its archive. */
#pragma once

#include "recovery/instant/state.h"
#include "upkeep/health/conditions.h"

typedef struct {
    const char *directory; /* borrowed; NULL if none is named */
    bool is_unfinished;
    bool is_known; /* its state could be read, into `status` */
    bool server_runs;
    fill_status status;
} fill_view;

/* Reads the directory, which may be NULL, and judges the condition `fill` if it is unfinished. */
void fill_view_judge(const char *data_directory, fill_view *out, conditions *all);
