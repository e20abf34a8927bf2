/* Letting a replica that holds commits back on purpose catch up for its promotion. */
#pragma once

#include "postgres/session.h"

typedef struct {
    char *value; /* of recovery_min_apply_delay, with its unit; NULL if the replica has no delay */
    bool is_in_auto_conf, is_lifted;
} apply_delay;

MUST_USE err *apply_delay_read(session *server, apply_delay *out);
/* Replay cannot be undone, so call this only when nothing else stands in the promotion's way. */
MUST_USE err *apply_delay_lift(session *server, apply_delay *delay);
/* Puts the setting back as it was, even after an interrupt, and frees `delay`. */
void apply_delay_end(session *server, apply_delay *delay);
