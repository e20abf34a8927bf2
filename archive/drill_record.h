/* The outcome of the last drill, as the archive keeps it. */
#pragma once

#include "archive/archive.h"
#include "base/json.h"

typedef struct {
    instant finished; /* 0 if there has been no drill */
    char *failure;    /* NULL if it passed */
    char *host, *target;
    char *backup; /* NULL if none was chosen */
    /* Negative where unknown. */
    double seconds_at_risk, download_seconds, replay_seconds, check_seconds;
    json_t *configuration; /* the findings of the configuration check on that host; NULL if none was run */
} drill_record;

json_t *drill_record_json(const drill_record *record);
/* Whether a real restore on the drill's host would have been refused for its configuration. */
bool drill_record_has_refusal(const drill_record *record);
MUST_USE err *drill_record_put(archive *a, const drill_record *record);
/* A damaged record is left out, with a warning. */
MUST_USE err *drill_record_get(archive *a, drill_record *out);
void drill_record_free(drill_record *record);
