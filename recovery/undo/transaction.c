/*
 * Reads one transaction out of the WAL, in one pass.
 *
 * Only its commit record says which subtransactions are its own and have survived. Their xids are all younger
 * than its own, so the steps of every younger xid are spooled, and are sifted when they are read back.
 *
 * A script that lacked the transaction's first changes would look as good as any. So we must have met a
 * record which proves that the xid had not been assigned yet.
 */
#include "recovery/undo/transaction.h"

#include "backup/catalog/windows.h"
#include "wal/read/search.h"
#include "wal/writer/succession.h"

#define FIRST_EXTENSION_MANAGER 128

typedef enum { FATE_UNKNOWN, FATE_COMMITTED, FATE_ABORTED, FATE_SILENT } fate;

typedef struct {
    transaction *t;
    uint32_t sought;
    fate fate;
    bool saw_beginning;
    bool is_guess;                               /* that it began after the place where the scan does */
    id_map database_droppers, extension_writers; /* sets of xids */
} scan;

static int compare_xids(const void *a, const void *b)
{
    return COMPARE(*(const uint32_t *)a, *(const uint32_t *)b);
}

static bool is_own(const transaction *t, uint32_t xid)
{
    return bsearch(&xid, t->xids.items, t->xids.count, sizeof xid, compare_xids);
}

static err *note_end(scan *s, const wal_record *record, transaction_end *ended)
{
    transaction *t = s->t;
    t->xids.count = 0;
    VEC_PUSH(&t->xids, ended->xid);
    while (ended->subtransactions.left > 0)
        VEC_PUSH(&t->xids, (uint32_t)wire_get(&ended->subtransactions, 4));
    VEC_SORT(&t->xids, compare_xids);
    if (!is_own(t, s->sought))
        return NULL;
    if (record->body_kept < record->body_length)
        return err_new(ERR_INVALID, "its commit record is too large to read");
    s->fate = ended->committed ? FATE_COMMITTED : FATE_ABORTED;
    t->xid = ended->xid;
    t->commit = record->start;
    t->time = ended->time;
    t->drops_files = ended->dropped.left > 0;
    return replay_enough();
}

static err *note_steps(scan *s, const wal_record *record)
{
    record_contents contents;
    heap_change change;
    if (!wal_record_contents(record, &contents))
        return err_new(ERR_CORRUPT, "the WAL record at %s cannot be read", format_lsn(record->start).text);
    if (!heap_change_parse(record, &contents, &change))
        return NULL;
    for (size_t i = 0; i < MAX(change.new_count, 1); i++) {
        row_step step = {record->xid, change.action, change.relation, change.old};
        if (change.new_count > 0)
            step.new = heap_change_next_row(&change).at;
        buf_append(&s->t->steps.pending, &step, sizeof step);
    }
    return spill_if_large(&s->t->steps);
}

/* The lists of running transactions can lie many segments apart, but any younger xid is a verdict too. */
static probe_verdict probe_assignment(const void *xid, const wal_record *record)
{
    bool is_later = record->xid != 0 && !xid_precedes(record->xid, *(const uint32_t *)xid);
    return is_later ? PROBE_AFTER : wal_probe_xid(xid, record);
}

static err *note_record(void *context, const wal_record *record)
{
    scan *s = context;
    transaction_end ended;
    uint32_t next = 0, oldest = 0, database = 0;
    if (s->is_guess && !s->saw_beginning && probe_assignment(&s->sought, record) == PROBE_AFTER)
        return replay_enough();
    if (wal_record_transaction_end(record, &ended))
        return note_end(s, record, &ended);
    if (wal_record_running_transactions(record, &next, &oldest)) {
        s->saw_beginning |= !xid_precedes(s->sought, next);
        s->fate = xid_precedes(s->sought, oldest) ? FATE_SILENT : FATE_UNKNOWN;
        return s->fate == FATE_SILENT ? replay_enough() : NULL;
    }
    if (record->xid == 0 || xid_precedes(record->xid, s->sought))
        return NULL;
    if (wal_record_drops_database(record, &database))
        ID_MAP_ENSURE(&s->database_droppers, record->xid, bool);
    if (record->resource_manager >= FIRST_EXTENSION_MANAGER)
        ID_MAP_ENSURE(&s->extension_writers, record->xid, bool);
    return wal_record_may_touch_heap(record) ? note_steps(s, record) : NULL;
}

static err *scan_stretch(const wal_path *path, wal_run stretch, const char *directory, scan *s)
{
    lsn start = 0;
    spill_close(&s->t->steps);
    TRY(spill_open(directory, &s->t->steps));
    s->fate = FATE_UNKNOWN;
    s->saw_beginning = false;
    s->t->commit = 0;
    TRY(wal_bisect(path, stretch.begin, stretch.end, probe_assignment, &s->sought, &start));
    TRY(replay_records(path, start, stretch.end, &(wal_visitor){note_record, s, WAL_RECORD_KEEP}));
    if (s->fate != FATE_COMMITTED)
        return NULL;
    lsn last = segment_start(s->t->commit, path->tree->segment_size);
    segment_source source = timeline_segment_source(path->tree, path->history, last);
    if (!source.tails && !source.partial)
        s->t->segment = segment_name(source.timeline, last, path->tree->segment_size);
    if (s->t->xid == s->sought)
        return NULL;
    s->sought = s->t->xid;
    return scan_stretch(path, stretch, directory, s);
}

static err *judge(const scan *s)
{
    if (s->fate == FATE_ABORTED)
        return err_new(ERR_INVALID, "it was rolled back, so there is nothing to undo");
    if (s->fate == FATE_COMMITTED && !s->saw_beginning)
        return err_hint(err_new(ERR_NOT_FOUND, "it may have begun before the archive's unbroken WAL does"),
                        "`wal-c extract --to-xid %u --before` gives the tables as they were", s->sought);
    if (s->fate == FATE_COMMITTED)
        return NULL;
    if (s->fate == FATE_SILENT)
        return err_hint(err_new(ERR_NOT_FOUND, "it never committed, or is older than the archive's WAL"),
                        "`wal-c events` lists the transactions that dropped or changed much");
    return err_hint(err_new(ERR_NOT_FOUND, "the archive has no commit of it"),
                    "if it has only just committed, `wal-c check` makes the server archive its newest WAL");
}

static err *choose_timeline(const lineage *model, timeline_id id, const timeline **out)
{
    AUTO_SUCCESSION succession line = {0};
    if (!id) {
        TRY(succession_judge(model->archive, &model->tree, &line));
        TRY(succession_require_one(&line));
        id = line.current;
    }
    *out = timeline_tree_find(&model->tree, id);
    return *out ? NULL
                : err_hint(err_new(ERR_INVALID, "the archive has no timeline %u", id),
                           "`wal-c status` draws the timelines");
}

/*
 * Most mistakes are newer than the newest backup, so we look there first. Then we go through the unbroken
 * stretches from the newest back, for as long as the xid can be older.
 */
static err *scan_timeline(const lineage *model, const timeline *on, const char *directory, scan *s)
{
    wal_path path = lineage_path(model, on);
    const backup_info *newest = lineage_newest_backup(model, &on->history, LSN_NEVER);
    lsn end = newest ? timeline_reach(&model->tree, &on->history, newest->start).end : 0;
    s->is_guess = true;
    if (newest && end > newest->start)
        TRY(scan_stretch(&path, (wal_run){newest->start, end}, directory, s));
    if (s->saw_beginning)
        return judge(s);
    s->is_guess = false;
    s->t->commit = 0;

    VEC(wal_run) stretches = {0};
    wal_reach reach = timeline_reach(&model->tree, &on->history, 0);
    if (reach.end > 0)
        VEC_PUSH(&stretches, (wal_run){0, reach.end});
    for (lsn from; (from = reach.resumes);) {
        reach = timeline_reach(&model->tree, &on->history, from);
        VEC_PUSH(&stretches, (wal_run){from, reach.end});
    }
    err *e = NULL;
    for (size_t i = stretches.count; i-- > 0 && !e && !s->saw_beginning && !s->t->commit;)
        e = scan_stretch(&path, stretches.items[i], directory, s);
    VEC_FREE(&stretches);
    return e ? e : judge(s);
}

static err *note_file(void *context, const row_step *step)
{
    transaction *t = context;
    changed_file *file =
        ID_MAP_ENSURE(&t->files, id_pair(step->file.tablespace, step->file.node), changed_file);
    file->id = step->file;
    t->ends_rows |= file->ends_rows |= step->old.place != 0;
    t->makes_rows |= file->makes_rows |= step->new.place != 0;
    t->database = MAX(t->database, step->file.database);
    return NULL;
}

err *transaction_find(archive *a, uint32_t xid, timeline_id id, const char *directory, transaction *out)
{
    AUTO_LINEAGE lineage model = {0};
    const timeline *on = NULL;
    scan s = {.t = out, .sought = xid};
    *out = TRANSACTION_NONE;
    TRY(lineage_load(a, TIMELINES_WITH_WAL, &model));
    TRY(lineage_require_backup(&model));
    TRY(choose_timeline(&model, id, &on));
    out->timeline = on->id;
    err *e = scan_timeline(&model, on, directory, &s);
    VEC_EACH (own, &out->xids) {
        out->drops_database |= id_map_find(&s.database_droppers, *own) != NULL;
        out->has_extension_records |= id_map_find(&s.extension_writers, *own) != NULL;
    }
    id_map_free(&s.database_droppers, NULL);
    id_map_free(&s.extension_writers, NULL);
    return e ? e : transaction_steps(out, note_file, out);
}

typedef struct {
    const transaction *t;
    err *(*visit)(void *context, const row_step *step);
    void *context;
    buf partial;
} step_reader;

static err *read_steps(void *context, const void *data, size_t length)
{
    step_reader *r = context;
    for (wire in = {data, length}; in.left > 0 && wire_gather(&in, &r->partial, sizeof(row_step));) {
        row_step step;
        memcpy(&step, r->partial.data, sizeof step);
        buf_truncate(&r->partial, 0);
        if (is_own(r->t, step.xid))
            TRY(r->visit(r->context, &step));
    }
    return NULL;
}

err *transaction_steps(const transaction *t, err *(*visit)(void *context, const row_step *step),
                       void *context)
{
    step_reader reader = {t, visit, context};
    err *e = spill_read(&t->steps, (sink){read_steps, &reader});
    buf_free(&reader.partial);
    return e;
}

void transaction_free(transaction *t)
{
    id_map_free(&t->files, NULL);
    VEC_FREE(&t->xids);
    spill_close(&t->steps);
}
