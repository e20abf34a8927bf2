#include "postgres/commit_search.h"

#include "postgres/wal_record.h"

#define LONGEST_SEARCH (64 * MIB)
#define PATIENCE_SECONDS 30

typedef struct {
    lsn position;
    instant found;
} search;

static err *note_commit(void *context, const wal_record *record)
{
    search *s = context;
    transaction_end ended;
    if (!s->found && record->start + WAL_RECORD_HEADER_SIZE + record->body_length > s->position &&
        wal_record_transaction_end(record, &ended) && ended.committed)
        s->found = ended.time;
    return NULL;
}

static err *read_until_found(replication *walsender, lsn from, lsn until, search *s, wal_reader *reader,
                             double *seconds)
{
    for (double deadline = clock_elapsed() + PATIENCE_SECONDS; from < until;) {
        stream_event event;
        TRY(replication_receive(walsender, 1, &event));
        if (event.kind == STREAM_TIMELINE_END || from > s->position + LONGEST_SEARCH ||
            clock_elapsed() > deadline)
            return err_new(ERR_TRANSIENT, "no commit lies near %s", format_lsn(s->position).text);
        if (event.kind != STREAM_WAL)
            continue;
        TRY(sink_write(wal_reader_sink(reader), event.data, MIN(event.length, until - from)));
        from += event.length;
        /* The reader takes only whole pages, and the newest commits lie in one that is not. */
        if (from >= until)
            TRY(sink_write_zeros(wal_reader_sink(reader), LARGEST_WAL_PAGE_SIZE));
        if (s->found) {
            *seconds = (double)MAX(event.sent - s->found, 0) / MICROS_PER_SECOND;
            break;
        }
    }
    return NULL;
}

err *commit_age_beyond(replication *walsender, const server_identity *server, const history *h, lsn position,
                       double *seconds)
{
    search s = {position};
    lsn from = segment_start(position, server->segment_size);
    *seconds = 0;
    if (position >= server->flushed)
        return NULL;
    TRY(replication_start(walsender, NULL, history_segment_owner(h, from, server->segment_size), from));
    AUTO_WAL_READER wal_reader *reader = wal_reader_new(&(wal_visitor){note_commit, &s, MIB});
    return read_until_found(walsender, from, server->flushed, &s, reader, seconds);
}
