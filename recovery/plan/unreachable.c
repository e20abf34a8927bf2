#include "recovery/plan/unreachable.h"

#include "archive/predecessor.h"
#include "backup/catalog/windows.h"
#include "base/when.h"
#include "wal/timeline/gaps.h"

#define WINDOWS_SHOWN 4

typedef struct {
    const recovery_window *earlier; /* the one that ends closest before the target */
    const recovery_window *later;   /* the one that starts closest after it */
} neighbours;

/* A window's ends as times, or as LSNs that are halved to fit a signed number. */
static int64_t start_of(const recovery_window *w, bool by_time)
{
    return by_time ? w->first->finish_time : (int64_t)(w->first->finish / 2);
}

static int64_t end_of(const recovery_window *w, bool by_time)
{
    return by_time ? window_end_time(w) : (int64_t)(w->last_position / 2);
}

static neighbours find_neighbours(const recovery_windows *windows, bool by_time, int64_t point)
{
    neighbours near = {0};
    VEC_EACH (w, windows) {
        if (end_of(w, by_time) <= point &&
            (!near.earlier || end_of(w, by_time) >= end_of(near.earlier, by_time)))
            near.earlier = w;
        if (start_of(w, by_time) >= point &&
            (!near.later || start_of(w, by_time) < start_of(near.later, by_time)))
            near.later = w;
    }
    return near;
}

static char *reason(const lineage *model, const recovery_target *target, const neighbours *near, lsn found_at)
{
    const recovery_window *earlier = near->earlier;
    if (target->kind == TARGET_XID && !found_at)
        return str_copy("it neither commits nor aborts in the WAL that can be replayed");
    if (target->kind == TARGET_NAME && !found_at)
        return str_copy("there is none of that name in the WAL that can be replayed");
    if (earlier && earlier->reach.kind == GAP_UNREPLAYABLE) {
        err *e = gap_error(&model->tree, &earlier->timeline->history, &earlier->reach);
        char *why = str_copy(err_message(e));
        err_free(e);
        return why;
    }
    if (earlier && (earlier->reach.resumes || earlier->reach.gap))
        return str_format(
            "the archive has a gap: it lacks WAL segment %s",
            timeline_segment_name(&model->tree, &earlier->timeline->history, earlier->reach.end).text);
    if (earlier && !found_at && !near->later && earlier->timeline != VEC_LAST(&model->tree.timelines))
        return str_format("the WAL of timeline %u ends before it", earlier->timeline->id);
    if (earlier && !found_at)
        return str_copy(near->later ? "no backup has unbroken WAL up to it"
                                    : "the archive does not reach that far yet");
    return str_copy("no backup had ended by then");
}

static void add_suggestions(const neighbours *near, bool by_time, buf *advice)
{
    if (near->earlier && by_time && window_has_times(near->earlier))
        buf_printf(advice, "\n    the nearest earlier target is --to-time '%s' --timeline %u",
                   format_when(end_of(near->earlier, true)).text, near->earlier->timeline->id);
    else if (near->earlier)
        buf_printf(advice, "\n    the nearest earlier target is --to-lsn %s --timeline %u",
                   format_lsn(near->earlier->last_position).text, near->earlier->timeline->id);
    if (near->later)
        buf_printf(advice, "\n    the nearest later target is --to-consistent --backup %s (%s, LSN %s)",
                   near->later->first->name, format_when(near->later->first->finish_time).text,
                   format_lsn(near->later->first->finish).text);
}

static void add_windows(const recovery_windows *windows, buf *advice)
{
    buf_puts(advice, windows->count ? "what can be recovered:" : "no backup has the WAL that it needs");
    for (size_t i = windows->count - MIN(windows->count, WINDOWS_SHOWN); i < windows->count; i++) {
        const recovery_window *w = &windows->items[i];
        buf_printf(advice, "\n    timeline %u from %s (LSN %s) to %s (LSN %s)", w->timeline->id,
                   format_when(w->first->finish_time).text, format_lsn(w->first->finish).text,
                   format_when(end_of(w, true)).text, format_lsn(w->last_position).text);
    }
}

err *target_unreachable(const lineage *model, const timeline *on, const backup_info *from,
                        const recovery_target *target, lsn found_at)
{
    recovery_windows windows = {0};
    VEC_EACH (t, &model->tree.timelines) {
        if (t == on || (from && !on))
            lineage_windows(model, t, from, &windows);
        else if (!on)
            lineage_own_windows(model, t, &windows);
    }
    err *e = windows_find_times(model, &windows);
    if (!e) {
        bool by_time = target->kind == TARGET_TIME;
        lsn position = target->kind == TARGET_LSN ? target->position : found_at;
        neighbours near = {0};
        if (by_time || position)
            near = find_neighbours(&windows, by_time, by_time ? target->time : (int64_t)(position / 2));
        AUTO_FREE char *what = target_describe(target);
        AUTO_FREE char *why = reason(model, target, &near, found_at);
        AUTO_BUF buf advice = {0};
        add_windows(&windows, &advice);
        add_suggestions(&near, by_time, &advice);
        if (near.earlier && !near.earlier->reach.resumes && !near.earlier->reach.gap && !near.later &&
            !found_at && near.earlier->timeline == VEC_LAST(&model->tree.timelines))
            buf_puts(&advice,
                     "\n    if the primary is running, SELECT pg_switch_wal() there archives the rest");
        if (!by_time && !position)
            buf_puts(&advice, "\n    `wal-c events` lists restore points and notable transactions");
        if (!near.earlier)
            predecessor_advise(model->archive, &advice);
        e = err_hint(err_new(ERR_INVALID, "cannot recover to %s: %s", what, why), "%s", buf_text(&advice));
    }
    VEC_FREE(&windows);
    return e;
}
