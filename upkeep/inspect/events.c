#include "upkeep/inspect/events.h"

#include "backup/catalog/windows.h"
#include "base/log.h"
#include "base/when.h"
#include "upkeep/inspect/event_backup.h"
#include "upkeep/inspect/event_filter.h"
#include "wal/read/search.h"
#include "wal/writer/succession.h"

#define DEFAULT_SPAN (86400 * MICROS_PER_SECOND)
/* Bounds what a session that sits idle in a transaction adds to the WAL that is read. */
#define LONGEST_LOOK_BACK GIB
#define LONG_LEAD_IN GIB

typedef struct {
    const event_listing *request;
    lineage model;
    wal_path path;
    instant from, to;
    event_filter filter;
    event_backup *backup; /* of the stretch that is being read */
} lister;

static err *take_failure(event_backup *backup)
{
    err *e = backup->failure;
    backup->failure = NULL;
    return e;
}

static err *report(void *context, const wal_event *event)
{
    lister *l = context;
    timeline_id id = 0;
    TRY(take_failure(l->backup));
    VEC_EACH (span, l->path.history)
        id = span->begin <= event->position ? span->timeline : id;
    if (event_filter_passes(&l->filter, event))
        l->request->report(l->request->context, event, id);
    return NULL;
}

/*
 * Names are exact from the end of a backup on, for as long as the WAL is unbroken. So the best backup is the
 * last in this stretch that ended before the span, and then the first that ended later. One from outside the
 * stretch still knows most tables.
 */
static const backup_info *choose_backup(const lister *l, lsn from, lsn first, lsn until)
{
    const backup_info *chosen = NULL;
    VEC_EACH (backup, &l->model.backups) {
        bool is_before_span =
            backup->finish <= first || (backup->finish_time <= l->from && backup->start < until);
        bool is_first_inside = chosen && chosen->start < from && backup->start < until;
        if (backup_lies_on(backup, l->path.history) &&
            (!chosen || catalog_damaged_member(&l->model.backups, chosen) ||
             ((is_before_span || is_first_inside) && !catalog_damaged_member(&l->model.backups, backup))))
            chosen = backup;
    }
    return chosen;
}

/* `from` is where the unbroken WAL begins. */
static err *scan_with_names(lister *l, lsn from, lsn first, lsn until)
{
    const backup_info *chosen = choose_backup(l, from, first, until);
    if (chosen && chosen->start >= from && chosen->start < first && !l->request->is_quick) {
        if (first - chosen->start >= LONG_LEAD_IN)
            log_info(
                "reading the %s of WAL since backup %s first, for the names of tables; --quick skips that",
                format_size(first - chosen->start).text, chosen->name);
        first = segment_start(chosen->start, l->model.tree.segment_size);
    }
    AUTO_EVENT_BACKUP event_backup backup = {0};
    TRY(event_backup_open(&l->model.backups, chosen, chosen && chosen->start >= first, &backup));
    l->backup = &backup;
    err *e = events_scan(
        &l->path, first, until, &backup.source,
        &(event_search){l->from, l->to, l->request->min_rows, l->request->with_harmless, report, l});
    l->backup = NULL;
    return err_first(e, take_failure(&backup));
}

static err *scan_stretch(lister *l, lsn from, lsn until, bool is_last)
{
    uint32_t size = l->model.tree.segment_size;
    lsn first = from, last = until;
    TRY(wal_bisect(&l->path, from, until, wal_probe_time, &l->from, &first));
    /* A stretch that ends before the span is not worth reading from its backup on. */
    if (!is_last && first + size >= until) {
        wal_ending ending;
        TRY(replay_ending(&l->path, until, &ending));
        if (ending.latest_time && ending.latest_time < l->from)
            return NULL;
    }
    /* Commits can be slightly out of order, and what lies between two of them has no time to go by. */
    first -= first > from ? size : 0;
    if (l->request->to) {
        instant next = 0;
        TRY(wal_bisect(&l->path, first, until, wal_probe_time, &l->to, &last));
        for (last += size; last < until && next <= l->to; last += size)
            TRY(replay_first_time(&l->path, last, &next));
    }
    TRY(wal_find_open_transactions(&l->path, first - MIN(first - from, LONGEST_LOOK_BACK), first, &first));
    return scan_with_names(l, from, first, MIN(last, until));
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
        TRY(scan_stretch(l, from, reach.end, !reach.resumes));
        if (!reach.resumes)
            return NULL;
        log_warning("the archive lacks the WAL from %s to %s", format_lsn(reach.end).text,
                    format_lsn(reach.resumes).text);
    }
}

err *events_list(archive *a, const event_listing *request)
{
    lister l = {.request = request, .filter = {&request->tables, request->database}};
    err *e = lineage_load(a, TIMELINES_WITH_WAL, &l.model);
    if (!e)
        e = list(&l);
    event_filter_end(&l.filter);
    lineage_free(&l.model);
    return e;
}
