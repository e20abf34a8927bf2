/* Copying a live server straight into a directory, as a standby of it or as an independent copy. */
#pragma once

#include "recovery/host/findings.h"
#include "recovery/plan/new_server.h"

typedef struct {
    /* A standby, or a copy that promotes. The source decides a standby's role, and is its primary. */
    const new_server *server;
    connection_config source;
    archive *archive;     /* NULL if none is configured */
    unsigned connections; /* 0 adds them while that helps */
    uint64_t max_rate;    /* bytes a second, WAL aside; 0 is no limit */
    engine_config engine; /* for its memory */
    bool spread_checkpoint;
} clone_request;

typedef struct {
    uint64_t files, size;
    uint64_t transferred; /* of the files' bytes */
    unsigned connections; /* the most that copied at once */
} clone_totals;

typedef struct {
    char *directory;
    lsn start, finish; /* of the backup */
    timeline_id timeline;
    clone_totals totals;
    bool one_stream;
    uint64_t damaged_pages;
    bool reads_archive, will_archive;
    strings missing;        /* what the clone lacks of its source */
    host_findings findings; /* of its configuration on this host */
    label port;             /* "" if it is Patroni's to choose */
} clone_result;

/*
 * Damaged pages are copied as they are and counted. A failure leaves no new slot. One before the files are
 * complete leaves a directory that cannot start, which the next run resumes. Free `out` after a failure too.
 */
MUST_USE err *clone_server(const clone_request *request, clone_result *out);
void clone_result_free(clone_result *result);
