/* What a check of a configuration against this host has found. */
#pragma once

#include "base/err.h"
#include "base/json.h"
#include "base/mem.h"

typedef enum {
    HOST_REPAIRED,
    HOST_KEPT,    /* the user's correction of an earlier attempt */
    HOST_WARNING, /* left as it is */
    HOST_REFUSED,
} host_outcome;

typedef struct {
    host_outcome outcome;
    char *setting; /* or the file or database that is concerned */
    char *problem;
    char *new_value; /* NULL unless it is repaired */
    char *remedy;    /* what the user can do; may be NULL */
} host_finding;
typedef VEC(host_finding) host_findings;

/* One line without its outcome or a full stop. The caller frees it. */
char *host_finding_describe(const host_finding *finding);
/* Logs all but the refusals. */
void host_findings_log(const host_findings *findings);
/* One error that lists every refusal; NULL if there is none. */
MUST_USE err *host_findings_refusal(const host_findings *findings);
/* The same before the download. A check can be wrong, so this names the way past all of them. */
MUST_USE err *host_findings_refuse_plan(const host_findings *findings, bool may_omit_start);
json_t *json_host_findings(const host_findings *findings);
/* Replaces `to`, and leaves `from` empty. */
void host_findings_move(host_findings *from, host_findings *to);
void host_findings_free(host_findings *findings);
