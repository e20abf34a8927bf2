#include "postgres/summaries.h"

#include "base/task.h"
#include "base/text.h"

/* A checkpoint wakes the summarizer, so one that stands still this long is not coming. */
#define STALL_SECONDS 5.0

typedef struct {
    timeline_id timeline;
    lsn start, end;
} summary;
typedef VEC(summary) summary_list;

static uint64_t number(const PGresult *rows, int row, int column)
{
    return strtoull(PQgetvalue(rows, row, column), NULL, 10);
}

static err *await_summarizer(session *server, lsn until)
{
    double progressed_at = clock_elapsed(), pause = 0.002;
    for (lsn seen = 0;;) {
        AUTO_ROWS PGresult *state = NULL;
        TRY(session_query(
            server, "SELECT summarized_lsn - '0/0', pending_lsn - '0/0' FROM pg_get_wal_summarizer_state()",
            NULL, &state));
        if (number(state, 0, 0) >= until)
            return NULL;
        if (number(state, 0, 1) > seen) {
            seen = number(state, 0, 1);
            progressed_at = clock_elapsed();
        }
        if (clock_elapsed() - progressed_at > STALL_SECONDS)
            return err_new(ERR_INVALID, "the summarizer is stuck at %s", format_lsn(seen).text);
        TRY(cancel_sleep(pause));
        pause = MIN(2 * pause, 0.2);
    }
}

/* The server ends a summary at each redo point, so one starting at `from` shows that it passed there. */
static err *choose(session *server, const history *h, lsn from, lsn until, summary_list *chosen)
{
    AUTO_ROWS PGresult *rows = NULL;
    TRY(session_query(server,
                      "SELECT tli, start_lsn - '0/0', end_lsn - '0/0' FROM pg_available_wal_summaries() "
                      "WHERE start_lsn >= $1::pg_lsn ORDER BY start_lsn, end_lsn",
                      format_lsn(from).text, &rows));
    lsn covered = from;
    for (int i = 0; i < PQntuples(rows) && covered < until; i++) {
        summary next = {(timeline_id)number(rows, i, 0), number(rows, i, 1), number(rows, i, 2)};
        const history_span *span = history_find(h, next.timeline);
        if (!span || next.start > covered || next.start < span->begin || next.start >= span->end)
            continue;
        VEC_PUSH(chosen, next);
        covered = MAX(covered, MIN(next.end, span->end));
    }
    return covered >= until ? NULL
                            : err_new(ERR_INVALID, "no summary starts at %s", format_lsn(covered).text);
}

/* A row for 64 blocks keeps the result small. */
static err *add_contents(session *server, const summary *s, page_map *map)
{
    AUTO_ROWS PGresult *rows = NULL;
    AUTO_FREE char *sql =
        str_format("SELECT reldatabase, relfilenode, relblocknumber / 64, "
                   "bit_or(1::bigint << (relblocknumber %% 64)::int) FILTER (WHERE NOT is_limit_block), "
                   "min(relblocknumber) FILTER (WHERE is_limit_block) "
                   "FROM pg_wal_summary_contents(%u, '%s', '%s') WHERE relforknumber = 0 GROUP BY 1, 2, 3",
                   s->timeline, format_lsn(s->start).text, format_lsn(s->end).text);
    TRY(session_query(server, sql, NULL, &rows));
    for (int i = 0; i < PQntuples(rows); i++) {
        relation_id relation = {.database = (uint32_t)number(rows, i, 0),
                                .node = (uint32_t)number(rows, i, 1)};
        if (!PQgetisnull(rows, i, 3))
            page_map_add_bits(map, relation, (uint32_t)number(rows, i, 2),
                              (uint64_t)strtoll(PQgetvalue(rows, i, 3), NULL, 10));
        if (!PQgetisnull(rows, i, 4))
            page_map_cut(map, relation, (uint32_t)number(rows, i, 4));
    }
    return NULL;
}

err *summaries_read(session *server, const history *h, lsn from, lsn until, page_map *map)
{
    AUTO_FREE char *enabled = NULL;
    TRY(session_setting(server, "summarize_wal", &enabled));
    if (!text_equal(enabled, "on"))
        return err_new(ERR_NOT_FOUND, "summarize_wal is off");
    TRY(await_summarizer(server, until));
    summary_list chosen = {0};
    err *e = choose(server, h, from, until, &chosen);
    for (size_t i = 0; i < chosen.count && !e; i++)
        e = add_contents(server, &chosen.items[i], map);
    VEC_FREE(&chosen);
    return e;
}
