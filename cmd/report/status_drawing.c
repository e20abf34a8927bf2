#include "cmd/report/status_drawing.h"

#include <ctype.h>
#include <inttypes.h>
#include <string.h>
#include <unistd.h>

#include "base/text.h"
#include "base/when.h"
#include "cmd/cli/output.h"
#include "upkeep/verify/continuity.h"

/* Of a long row of backups, the oldest and this many of the newest are named. */
#define NEWEST_BACKUPS_SHOWN 5

typedef enum { PLAIN = 0, BOLD = 1, RED = 31, GREEN = 32, YELLOW = 33 } style;

/* Cuts between two fields, or else two words, but never inside a name or a time, which get copied. */
static int length_that_fits(const char *text, int room)
{
    int length = (int)strlen(text), after_word = 0, after_field = 0;
    for (int at = 1; length > room && at < length && (at <= room || !after_word); at++) {
        if (text[at] != ' ' || text[at - 1] == ' ' ||
            (isdigit((unsigned char)text[at - 1]) && isdigit((unsigned char)text[at + 1])))
            continue;
        after_word = at;
        after_field = text[at + 1] == ' ' ? at : after_field;
    }
    return after_field ? after_field : after_word ? after_word : length;
}

/* Keeps the tree's lines going down beside the rest of a row that was too long. */
static char *margin_below(const char *margin)
{
    char *below = str_format("%s  ", margin);
    for (char *at = below; *at; at++)
        *at = *at == '+' || *at == '|' ? '|' : ' ';
    return below;
}

static bool has_colour(void)
{
    const char *no_colour = getenv("NO_COLOR");
    return isatty(STDOUT_FILENO) && !(no_colour && *no_colour) && !text_equal(getenv("TERM"), "dumb");
}

PRINTF_LIKE(3, 4)
static void draw(const char *margin, style look, const char *format, ...)
{
    AUTO_FREE char *text = STR_OF_ARGUMENTS(format);
    AUTO_FREE char *safe = text_one_message(text);
    AUTO_FREE char *below = margin_below(margin);
    for (const char *rest = safe; *rest; margin = below) {
        int length = length_that_fits(rest, output_columns(stdout) - (int)strlen(margin));
        if (look != PLAIN && has_colour())
            printf("%s\033[%dm%.*s\033[0m\n", margin, (int)look, length, rest);
        else
            printf("%s%.*s\n", margin, length, rest);
        rest += length;
        rest += strspn(rest, " ");
    }
}

static label age(instant when)
{
    return when ? label_of("%s old", format_duration((double)(clock_now() - when) / 1e6).text)
                : label_of("none");
}

static const char *flaw_of(const lineage *model, const backup_info *backup)
{
    if (!backup_is_restorable(model, backup))
        return catalog_chain_is_whole(&model->backups, backup) ? "LACKS ITS WAL" : "LACKS ITS PARENT";
    if (lineage_backup_damage(model, backup))
        return "IS DAMAGED";
    return backup->damaged_pages > 0 ? "HAS DAMAGED PAGES" : NULL;
}

static void draw_backups(const archive_status *status, const timeline *t, const char *margin)
{
    size_t count = 0, seen = 0;
    VEC_EACH (backup, &status->model.backups)
        count += backup->finish_timeline == t->id;
    VEC_EACH (backup, &status->model.backups) {
        if (backup->finish_timeline != t->id)
            continue;
        const char *flaw = flaw_of(&status->model, backup);
        if (seen == 0 || seen + NEWEST_BACKUPS_SHOWN >= count || flaw)
            draw(margin, flaw ? RED : PLAIN, "backup   %s  %s  %s", backup->name,
                 format_instant_as(backup->finish_time, "%F %T+00").text,
                 flaw ? flaw : format_size(backup->size).text);
        else if (seen == 1)
            draw(margin, PLAIN, "         ... (`wal-c backup-list` has all %zu)", count);
        seen++;
    }
}

static void draw_wal(const archive_status *status, const timeline *t, const char *margin)
{
    uint32_t size = status->model.tree.segment_size;
    wal_gaps gaps = {0}, expired = {0};
    if (t->runs.count > 0)
        draw(margin, PLAIN, "WAL      %s to %s", segment_name(t->id, t->runs.items[0].begin, size).text,
             segment_name(t->id, VEC_LAST(&t->runs)->end - 1, size).text);
    else if (t->tails.count == 0)
        draw(margin, YELLOW, "WAL      none");
    VEC_EACH (run, &t->tails)
        draw(margin, PLAIN, "tail     %s up to LSN %s", segment_name(t->id, run->begin, size).text,
             format_lsn(run->end).text);
    lineage_gaps(&status->model, t, &gaps, &expired);
    if (expired.count > 0)
        draw(margin, PLAIN, "expired  %zu stretch%s of it, up to %s", expired.count,
             expired.count == 1 ? "" : "es", segment_name(t->id, VEC_LAST(&expired)->end - 1, size).text);
    VEC_FREE(&expired);
    VEC_EACH (gap, &gaps) {
        uint64_t count = (gap->end - gap->begin) / size;
        draw(margin, RED, "GAP      %" PRIu64 " segment%s missing from %s", count, count == 1 ? "" : "s",
             segment_name(t->id, gap->begin, size).text);
    }
    VEC_FREE(&gaps);
    VEC_EACH (record, &t->minimal)
        draw(margin, RED, "GAP      wal_level = minimal from LSN %s", format_lsn(*record).text);
    VEC_EACH (found, &status->model.found)
        if (found->wal.timeline == t->id && lineage_has_damaged_wal(&status->model, found))
            draw(margin, RED, "DAMAGED  %s", segment_name(t->id, found->wal.begin, size).text);
}

static void draw_windows(const archive_status *status, const timeline *t, const char *margin)
{
    bool any = false;
    VEC_EACH (window, &status->windows) {
        if (window->timeline != t)
            continue;
        any = true;
        if (!window_has_times(window)) {
            draw(margin, GREEN, "recovers to the end of backup %s only", window->first->name);
            continue;
        }
        draw(margin, GREEN, "recovers from %-29s  LSN %s", format_when(window->first->finish_time).text,
             format_lsn(window->first->finish).text);
        draw(margin, GREEN, "           to %-29s  LSN %s", format_when(window_end_time(window)).text,
             format_lsn(window->last_position).text);
    }
    if (!any && timeline_extent(t).end > 0)
        draw(margin, RED, "recovers nothing: no backup has unbroken WAL into it");
}

/* Something that hangs below a timeline or a branch. */
typedef struct {
    const archive_status *status;
    const timeline *timeline; /* NULL for the branch that `status` is */
} node;
typedef VEC(node) nodes;

/* The timeline below which one is drawn; 0 for the top of its archive. */
static timeline_id drawn_below(const archive_status *status, timeline_id parent)
{
    return archive_inherits(status->archive, parent) || !timeline_tree_find(&status->model.tree, parent)
               ? 0
               : parent;
}

static void find_children(node parent, nodes *children)
{
    const archive_status *status = parent.status;
    timeline_id id = parent.timeline ? parent.timeline->id : 0;
    VEC_EACH (branch, &status->branches)
        if (drawn_below(status, history_timeline(&archive_branch((*branch)->archive)->inherited)) == id)
            VEC_PUSH(children, (node){*branch, NULL});
    VEC_EACH (t, &status->model.tree.timelines) {
        timeline_id above = t->history.count > 1 ? (VEC_LAST(&t->history) - 1)->timeline : 0;
        if (!archive_inherits(status->archive, t->id) && drawn_below(status, above) == id)
            VEC_PUSH(children, (node){status, t});
    }
}

static const char *standing_of(const succession *line, timeline_id id)
{
    VEC_EACH (side, &line->sides)
        if (*side == id)
            return " (ONE SIDE OF A SPLIT)";
    return id == line->current ? " (current)" : "";
}

static void draw_heading(node n, const char *margin)
{
    const archive_status *status = n.status;
    const timeline *t = n.timeline;
    if (!t)
        draw(margin, BOLD, "branch %s, forked at LSN %s (%s stored)", archive_branch_name(status->archive),
             format_lsn(branch_fork(archive_branch(status->archive))).text,
             format_size(status->wal_bytes + status->backup_bytes).text);
    else
        draw(margin, BOLD, "timeline %u%s%s%s", t->id, t->history.count > 1 ? ", forked at LSN " : "",
             t->history.count > 1 ? format_lsn(VEC_LAST(&t->history)->begin).text : "",
             standing_of(&status->succession, t->id));
}

/* An only child goes straight below its parent, so that many failovers do not drift to the right. */
static void draw_children(node parent, const char *margin, bool at_top)
{
    nodes children = {0};
    find_children(parent, &children);
    VEC_EACH (child, &children) {
        bool last = child == VEC_LAST(&children),
             in_line = last && child->timeline && (at_top || parent.timeline);
        AUTO_FREE char *lead = str_format("%s%s", margin, in_line ? "" : last ? "`- " : "+- ");
        AUTO_FREE char *below = str_format("%s%s", margin, in_line ? "" : last ? "   " : "|  ");
        nodes grandchildren = {0};
        find_children(*child, &grandchildren);
        AUTO_FREE char *details = str_format("%s%s", below, grandchildren.count ? "|  " : "   ");
        VEC_FREE(&grandchildren);
        draw_heading(*child, lead);
        if (child->timeline) {
            draw_backups(child->status, child->timeline, details);
            draw_wal(child->status, child->timeline, details);
            draw_windows(child->status, child->timeline, details);
        }
        draw_children(*child, below, false);
    }
    VEC_FREE(&children);
}

static uint64_t branch_bytes(const archive_status *status)
{
    uint64_t bytes = 0;
    VEC_EACH (branch, &status->branches)
        bytes += (*branch)->wal_bytes + (*branch)->backup_bytes + branch_bytes(*branch);
    return bytes;
}

static void draw_drill(const drill_record *drill)
{
    if (drill->failure)
        draw("", RED, "last drill:    %s, FAILED: %s", age(drill->finished).text, drill->failure);
    else if (drill->finished)
        draw("", PLAIN, "last drill:    %s, passed; recovery took %s", age(drill->finished).text,
             format_duration(drill->download_seconds + drill->replay_seconds).text);
}

void draw_status(const archive_status *status)
{
    uint64_t in_branches = branch_bytes(status);
    draw("", BOLD, "%s", archive_location(status->archive));
    draw("", status->model.backups.count ? PLAIN : RED, "newest backup: %s", age(status->newest_backup).text);
    draw("", PLAIN, "newest WAL:    %s", age(status->newest_wal).text);
    draw_drill(&status->last_drill);
    if (drill_record_has_refusal(&status->last_drill))
        draw("", RED, "               a real restore on that host would be refused for its configuration");
    AUTO_FREE char *earlier =
        status->upgraded_from.location ? predecessor_describe(&status->upgraded_from) : NULL;
    if (earlier)
        draw("", PLAIN, "upgraded from: %s, which has what came before %s", earlier,
             format_when(status->upgraded_from.recorded).text);
    draw("", PLAIN, "stored:        %s (backups %s, WAL %s%s%s)",
         format_size(status->backup_bytes + status->wal_bytes + in_branches).text,
         format_size(status->backup_bytes).text, format_size(status->wal_bytes).text,
         status->branches.count ? ", branches " : "",
         status->branches.count ? format_size(in_branches).text : "");
    putchar('\n');
    if (archive_branch_name(status->archive))
        draw_heading((node){status, NULL}, "");
    draw_children((node){status, NULL}, "", !archive_branch_name(status->archive));
}

void draw_problems(const conditions *all)
{
    for (health_state state = HEALTH_FAILED; state >= HEALTH_WARNING; state--) {
        for (condition_id id = 0; id < CONDITION_COUNT; id++) {
            const condition *c = &all->items[id];
            if (c->state != state)
                continue;
            draw("", state == HEALTH_FAILED ? RED : YELLOW, "%-8s %-10s %s", health_state_name(state),
                 condition_name(id), c->finding);
            draw("                    ", PLAIN, "%s", c->advice);
        }
    }
}

void draw_conditions(const conditions *all)
{
    draw("", conditions_pass(all) ? GREEN : RED, "health: %s", conditions_pass(all) ? "ok" : "FAILED");
    draw_problems(all);
}
