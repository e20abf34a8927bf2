#include "upkeep/inspect/events.h"

#include <string.h>

#include "backup/catalog/windows.h"
#include "backup/format/relation_names.h"
#include "backup/tar_stream/listing.h"
#include "base/log.h"
#include "base/when.h"
#include "wal/read/search.h"
#include "wal/writer/succession.h"

#define DEFAULT_SPAN (86400 * MICROS_PER_SECOND)
/* Bounds what a session that sits idle in a transaction adds to the WAL that is read. */
#define LONGEST_LOOK_BACK GIB

typedef struct {
    const event_listing *request;
    lineage model;
    wal_path path;
    instant from, to;
    /* Of the backups just before and after the last event, since a relation may be in either. */
    const backup_info *named_by[2];
    relation_names names;
} lister;

static err *load_names(lister *l, lsn position)
{
    const backup_info *around[2] = {0};
    VEC_EACH (backup, &l->model.backups) {
        if (backup_lies_on(backup, l->path.history) && (backup->start <= position || !around[1]))
            around[backup->start > position] = backup;
    }
    if (around[0] == l->named_by[0] && around[1] == l->named_by[1])
        return NULL;
    relation_names_free(&l->names);
    for (size_t i = 0; i < COUNT_OF(around); i++) {
        l->named_by[i] = around[i];
        err *e = around[i] ? contents_load_names(around[i], &l->names) : NULL;
        if (!err_is(e, ERR_CORRUPT) && !err_is(e, ERR_KEY))
            TRY(e);
        else
            log_and_free(LOG_WARNING, e);
    }
    return NULL;
}

/* False if all that it touched are known to be indexes or sequences, which hold no rows. */
static bool add_names(const lister *l, named_event *named)
{
    bool only_indexes = named->event->relations.count > 0;
    VEC_EACH (relation, &named->event->relations) {
        const relation_name *database = relation_names_find(&l->names, relation->database, 0);
        const relation_name *known = relation_names_find(&l->names, relation->database, relation->node);
        if (database && !named->database)
            named->database = database->name;
        only_indexes &= known && (known->kind == 'i' || known->kind == 'S');
        if (known && strchr("rmt", known->kind) && !strings_contain(&named->tables, known->name))
            strings_add(&named->tables, str_copy(known->name));
    }
    return !only_indexes;
}

/* TOAST chunks look like rows in the WAL, and an UPDATE deletes them, so they must not be counted. */
static uint64_t toast_rows(const lister *l, const wal_event *event)
{
    uint64_t rows = 0;
    for (size_t i = 0; event->rows_of && i < event->relations.count; i++) {
        const relation_id *relation = &event->relations.items[i];
        const relation_name *known = relation_names_find(&l->names, relation->database, relation->node);
        rows += known && known->kind == 't' ? event->rows_of[i] : 0;
    }
    return rows;
}

static err *report(void *context, const wal_event *found)
{
    lister *l = context;
    if (found->time < l->from || found->time > l->to)
        return NULL;
    TRY(load_names(l, found->position));
    wal_event event = *found;
    event.rows -= toast_rows(l, found);
    if (event.rows_of && event.rows < l->request->min_rows)
        return NULL;
    named_event named = {.event = &event};
    VEC_EACH (span, l->path.history)
        named.timeline = span->begin <= event.position ? span->timeline : named.timeline;
    if (add_names(l, &named))
        l->request->report(l->request->context, &named);
    strings_free(&named.tables);
    return NULL;
}

static err *scan_stretch(lister *l, lsn from, lsn until)
{
    uint32_t size = l->model.tree.segment_size;
    lsn first = from, last = until;
    TRY(wal_bisect(&l->path, from, until, wal_probe_time, &l->from, &first));
    /* Commits can be slightly out of order, and what lies between two of them has no time to go by. */
    first -= first > from ? size : 0;
    if (l->request->to) {
        instant next = 0;
        TRY(wal_bisect(&l->path, first, until, wal_probe_time, &l->to, &last));
        for (last += size; last < until && next <= l->to; last += size)
            TRY(replay_first_time(&l->path, last, &next));
    }
    TRY(wal_find_open_transactions(&l->path, first - MIN(first - from, LONGEST_LOOK_BACK), first, &first));
    return events_scan(&l->path, first, MIN(last, until), &(event_search){l->request->min_rows, report, l});
}

static err *choose_span(lister *l, lsn head)
{
    l->to = l->request->to ? l->request->to : INT64_MAX;
    l->from = l->request->from;
    if (l->from > l->to)
        return err_new(ERR_INVALID, "--from is later than --to");
    if (l->from)
        return NULL;
    wal_ending ending;
    TRY(replay_ending(&l->path, head, &ending));
    l->from = MIN(ending.latest_time ? ending.latest_time : clock_now(), l->to) - DEFAULT_SPAN;
    log_info("listing events since %s; --from looks further back", format_when(l->from).text);
    return NULL;
}

static err *choose_timeline(const lister *l, timeline_id *id)
{
    AUTO_SUCCESSION succession line = {0};
    *id = l->request->timeline;
    if (*id)
        return NULL;
    TRY(succession_judge(l->model.archive, &l->model.tree, &line));
    *id = line.current;
    return succession_require_one(&line);
}

static err *list(lister *l)
{
    timeline_id id = 0;
    const timeline_tree *tree = &l->model.tree;
    if (tree->timelines.count == 0)
        return NULL;
    TRY(choose_timeline(l, &id));
    const timeline *t = timeline_tree_find(tree, id);
    if (!t)
        return err_hint(err_new(ERR_INVALID, "the archive has no timeline %u", id),
                        "`wal-c status` draws the timelines");
    l->path = lineage_path(&l->model, t);
    wal_reach reach = timeline_reach(tree, &t->history, 0);
    if (reach.head == 0)
        return NULL;
    TRY(choose_span(l, reach.head));
    for (lsn from = reach.end > 0 ? 0 : reach.resumes;; from = reach.resumes) {
        reach = timeline_reach(tree, &t->history, from);
        TRY(scan_stretch(l, from, reach.end));
        if (!reach.resumes)
            return NULL;
        log_warning("the archive lacks the WAL from %s to %s", format_lsn(reach.end).text,
                    format_lsn(reach.resumes).text);
    }
}

err *events_list(archive *a, const event_listing *request)
{
    lister l = {.request = request};
    err *e = lineage_load(a, TIMELINES_WITH_WAL, &l.model);
    if (!e)
        e = list(&l);
    relation_names_free(&l.names);
    lineage_free(&l.model);
    return e;
}
