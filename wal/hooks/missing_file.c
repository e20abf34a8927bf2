/*
 * Decides what wal-fetch answers when a file is not in the archive.
 *
 * PostgreSQL takes "absent" for the end of the WAL and promotes, so a wrong "absent" loses every later
 * commit. For a segment, the first of these rules that applies decides:
 *
 * 1. It has arrived meanwhile, or is stored in another codec: it is served.
 * 2. It is whole in the server's pg_wal: "absent", since the server looks there next.
 * 3. Its tails (wal/objects/tails.h) cover all of it: they are served.
 * 4. wal/timeline/gaps.h finds it lost or expired, or a later timeline that the server means to follow needs
 *    it: recovery stops, unless --accept-gap was given or the WAL of the permanent backup that the server
 *    was started from ends here (wal/hooks/kept_backup.h).
 * 5. Its tails hold more than pg_wal does: they are served, to a standby only if it follows tails.
 * 6. It is a timeline's first segment and pg_wal lacks it: the parent's WAL is served up to the fork.
 * 7. Otherwise it is absent.
 *
 * The server also asks for history files until one is absent, to find the newest timeline and a free number
 * for its own. So a missing history is an error if the archive has WAL of that timeline or a later one,
 * unless it can be rebuilt from a descendant's, the server will not follow it, or a takeover skipped it.
 */
#include "wal/hooks/missing_file.h"
#include "storage/versions.h"

#include <fcntl.h>
#include <string.h>

#include "base/file.h"
#include "base/log.h"
#include "base/text.h"
#include "postgres/pg_wal.h"
#include "wal/hooks/kept_backup.h"
#include "wal/objects/expired.h"
#include "wal/objects/role.h"
#include "wal/objects/tail_assembly.h"
#include "wal/read/replay.h"
#include "wal/timeline/gap_evidence.h"
#include "wal/timeline/gaps.h"
#include "wal/timeline/skipped.h"

/* Covers the upload-ahead window with room for the backup history files among its segments. */
#define OBJECTS_LOOKED_AT 64

#define ACCEPT_GAP_HINT                                                                                      \
    "put the file back if there is a copy; to end recovery here and give up all that follows, add "          \
    "--accept-gap to wal-fetch in restore_command"

typedef enum { LOCAL_NONE, LOCAL_UNFINISHED, LOCAL_WHOLE } local_state;

struct missing_file {
    archive *archive;
    const fetch_request *request;
    const control *local;
    wal_name name;
    wal_objects following; /* the next objects in the archive, from this name on */
    wal_marks marks;       /* among those */
    local_state in_pg_wal;
    lsn local_end; /* where the records of that segment in pg_wal end */
    bool is_standby;
    bool takes_tails;    /* an unfinished segment may be served */
    tail_span wanted;    /* the stretch to take from tails; zeros until they are listed */
    tail_list tails;     /* of this segment and later ones */
    history own_history; /* of its timeline, if that was read beside the listings */
    sink out;
    bool found;
};

static char *path_in_pg_wal(const missing_file *m, const char *name)
{
    AUTO_FREE char *data_directory = wal_destination_data_directory(m->request->destination);
    return dir_has(data_directory, "pg_wal") ? str_format("%s/pg_wal/%s", data_directory, name)
                                             : wal_file_beside(m->request->destination, name);
}

/*
 * Opens a segment that the server has streamed, or an operator has put, into pg_wal. -1 if it is absent or
 * has another segment's header, as a recycled file does.
 */
static int open_in_pg_wal(const missing_file *m, const char *name)
{
    AUTO_FREE char *path = path_in_pg_wal(m, name);
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    wal_name parsed;
    segment_header header;
    wal_name_parse(name, &parsed);
    if (fd >= 0 && !err_succeeded(segment_file_check(fd, path, &parsed, &header)))
        file_close(&fd);
    return fd;
}

static err *examine_pg_wal(missing_file *m)
{
    AUTO_CLOSE int fd = open_in_pg_wal(m, m->request->name);
    if (fd < 0)
        return NULL;
    AUTO_WAL_READER wal_reader *reader = wal_reader_new(NULL);
    TRY(file_stream(fd, m->request->name, 0, UINT64_MAX, wal_reader_sink(reader)));
    m->in_pg_wal = wal_reader_extent(reader).stopped ? LOCAL_UNFINISHED : LOCAL_WHOLE;
    m->local_end = wal_reader_extent(reader).sound_until;
    return NULL;
}

/* Lists only the tails that go beyond pg_wal, so a standby that follows tails reads just the newest. */
static err *find_tails(missing_file *m)
{
    /* The caller compares the server's segment size with the archive's, so we need not wait for that. */
    cluster_identity owner = {.segment_size = m->local->segment_size};
    TRY(owner.segment_size ? NULL : archive_owner(m->archive, &owner));
    lsn start = owner.segment_size ? wal_name_start(&m->name, owner.segment_size) : LSN_NEVER;
    if (start == LSN_NEVER || m->in_pg_wal == LOCAL_WHOLE)
        return NULL;
    lsn has = MAX(m->local_end, start);
    m->wanted = (tail_span){m->name.timeline, has - has % USUAL_WAL_PAGE_SIZE, has + 1, owner.segment_size};
    return tails_find(m->archive, &m->wanted, &m->tails);
}

/* Where the tails end; 0 unless they go beyond the segment in pg_wal, which must never get shorter. */
static lsn tails_end(const missing_file *m)
{
    const tail_span *wanted = &m->wanted;
    lsn end =
        m->tails.count ? tails_reach(&m->tails, wanted->timeline, wanted->from, wanted->segment_size) : 0;
    return end >= wanted->needed ? end : 0;
}

static err *serve_tails(missing_file *m, lsn until)
{
    uint64_t local_length = m->wanted.from % m->wanted.segment_size;
    AUTO_CLOSE int fd = local_length > 0 ? open_in_pg_wal(m, m->request->name) : -1;
    if (local_length > 0)
        TRY(file_stream(fd, m->request->name, 0, local_length, m->out));
    m->found = true;
    log_line(m->is_standby ? LOG_DEBUG : LOG_INFO, "%s is not whole in the archive; its tails reach %s",
             m->request->name, format_lsn(tails_end(m)).text);
    return tails_assemble(m->archive, &m->wanted, &m->tails,
                          blanker_sink(&(blanker){m->out, until - m->wanted.from}));
}

static err *gap_before(label resumes)
{
    return err_hint(
        err_new(ERR_CORRUPT, "the archive has a gap: it lacks this segment but goes on at %s", resumes.text),
        ACCEPT_GAP_HINT);
}

/*
 * Fills the tree from the listings that were already made. What the server has counts as present: all WAL
 * before this segment, and whatever pg_wal holds of it.
 */
static void add_listed_wal(const missing_file *m, timeline_tree *tree, lsn start)
{
    uint32_t size = tree->segment_size;
    AUTO_WAL_OBJECTS wal_objects objects = {0};
    AUTO_TAILS tail_list tails = {0};
    timeline_add_segment(timeline_tree_add(tree, m->name.timeline), start - size, size);
    VEC_EACH (object, &m->following)
        if (object->name.timeline == m->name.timeline)
            VEC_PUSH(&objects, *object);
    if (MAX(m->local_end, tails_end(m)) > start)
        VEC_PUSH(&tails, (tail_object){m->name.timeline, start, MAX(m->local_end, tails_end(m))});
    VEC_EACH (tail, &m->tails)
        VEC_PUSH(&tails, *tail);
    timeline_tree_add_listed(tree, &objects, &m->marks, &tails);
}

/* Whether `restore` has planned this recovery, and so chosen its timeline and its end. `end` may be NULL. */
static bool is_planned_recovery(const missing_file *m, lsn *end)
{
    AUTO_FREE char *data_directory = wal_destination_data_directory(m->request->destination);
    AUTO_ROLE server_role role = {0};
    err_free(role_read(data_directory, &role));
    if (end)
        *end = role.replay_until;
    return role.archive && !m->is_standby;
}

/* Reads the records that tell why WAL is missing. The usual case, the end of the archive, needs none. */
static err *gather_evidence(const missing_file *m, timeline_tree *tree, lsn start)
{
    const timeline *t = timeline_tree_find(tree, m->name.timeline);
    if (timeline_known_end(t) > timeline_held_until(t, start, tree->segment_size)) {
        TRY(expiry_record_add_wal(m->archive, &tree->expired));
        TRY(gap_evidence_read(m->archive, tree));
    }
    /* A loss past the target is harmless: the server only reads ahead, and never stops short of a target. */
    lsn end = 0;
    bool may_be_deleted =
        store_has_met_deleted(archive_store(m->archive)) && !(is_planned_recovery(m, &end) && start >= end);
    return may_be_deleted ? gap_evidence_find_deleted(m->archive, tree) : NULL;
}

static err *list_following(missing_file *m)
{
    m->following.count = m->marks.count = 0;
    return wal_objects_list_with_marks(m->archive, m->request->name, OBJECTS_LOOKED_AT, &m->following,
                                       &m->marks);
}

/* The listing shows the file if it has arrived since the first read, or is stored in another codec. */
static err *serve_if_listed(missing_file *m)
{
    const char *name = m->request->name;
    VEC_EACH (object, &m->following)
        if ((m->found = text_equal(object->text.text, name)))
            return wal_object_read_in(m->archive, name, object->codec, m->out);
    return NULL;
}

/* Fails if the segment is lost or expired. Sets `found` if it turns out to have arrived after all. */
static err *refuse_gap(missing_file *m, timeline_tree *tree, lsn start)
{
    uint32_t size = tree->segment_size;
    if (archive_inherits(m->archive, m->name.timeline) || start == 0)
        return NULL;
    add_listed_wal(m, tree, start);
    if (!m->request->accept_gap)
        TRY(gather_evidence(m, tree, start));
    const timeline *t = timeline_tree_find(tree, m->name.timeline);
    wal_reach reach = {timeline_held_until(t, start, size), timeline_resumes(t, start + size)};
    if (timeline_known_end(t) <= reach.end)
        return NULL;
    if (t->evidence.count > 0 && t->evidence.items[0].has_arrived) {
        TRY(list_following(m));
        TRY(serve_if_listed(m));
    }
    if (m->found)
        return NULL;
    reach.kind = m->request->accept_gap ? GAP_NONE : gap_judge(tree, t, reach.end, NULL).kind;
    if (reach.kind == GAP_EXPIRED)
        return err_hint(err_new(ERR_CORRUPT, "the archive has a gap: this segment has expired"),
                        "restore from a newer backup; to end recovery here and give up all that follows, add "
                        "--accept-gap to wal-fetch in restore_command");
    if (reach.kind == GAP_LOST)
        return err_hint(gap_error(tree, &t->history, &reach), ACCEPT_GAP_HINT);
    if (reach.resumes)
        log_warning("the archive's WAL ends %s %s; later segments, from %s, cannot be used%s",
                    tails_end(m) ? "within" : "before", m->request->name,
                    segment_name(t->id, reach.resumes, size).text,
                    reach.kind == GAP_IN_FLIGHT ? " (their server stopped mid-upload)" : "");
    return NULL;
}

/*
 * Fails if a later timeline has WAL and forks beyond this segment. "Absent" would make the server promote
 * here, and silently give up all of that timeline.
 */
static err *refuse_unreachable_descendant(const missing_file *m, const history *descendant, lsn start,
                                          uint32_t size)
{
    const history_span *span = history_find(descendant, m->name.timeline);
    if (!span || span->end < start + size || m->request->accept_gap)
        return NULL;
    /* The server fetches the history of each timeline that it means to follow. */
    timeline_id id = history_timeline(descendant);
    AUTO_FREE char *fetched = path_in_pg_wal(m, history_name(id).text);
    AUTO_WAL_OBJECTS wal_objects first = {0};
    AUTO_TAILS tail_list tails = {0};
    if (!file_exists(fetched))
        return NULL;
    TRY(tails_list_after(m->archive, id, 0, &tails));
    TRY(wal_objects_list(m->archive, segment_name(id, 0, size).text, 1, &first));
    bool has_segment = first.count > 0 && first.items[0].name.timeline == id;
    if (!has_segment && tails.count == 0)
        return NULL;
    return gap_before(has_segment ? first.items[0].text : segment_name(id, tails.items[0].begin, size));
}

/* Serves the first `usable` bytes of a segment in pg_wal, if it is there, and then zeros. */
static err *stand_in_from_pg_wal(missing_file *m, const char *name, uint64_t usable, uint32_t size)
{
    AUTO_CLOSE int fd = open_in_pg_wal(m, name);
    if (fd < 0)
        return NULL;
    m->found = true;
    TRY(file_stream(fd, name, 0, usable, m->out));
    return sink_write_zeros(m->out, size - usable);
}

static err *stand_in_from_archive(missing_file *m, segment_source source, lsn start, uint32_t size)
{
    err *e = m->found ? NULL : replay_segment(m->archive, source, start, size, m->out);
    m->found = !e;
    return err_ignore(ERR_NOT_FOUND, e);
}

/*
 * If a timeline's first segment is absent, the server reads the parent's segment instead. That goes on past
 * the fork, with changes that the new timeline gave up. So we serve the ancestor's records up to the fork,
 * and zeros after them, under the name that the server asked for.
 */
static err *stand_in_for_first_segment(missing_file *m, const history *h, lsn start, uint32_t size)
{
    for (size_t i = h->count - 1; i-- > 0 && h->items[i].end >= start && !m->found;) {
        const history_span *span = &h->items[i];
        if (span->begin >= start + size)
            continue;
        /* A fork at the very start leaves no records, but the file still needs its header. */
        lsn until = MAX(span->end, start + SEGMENT_HEADER_SIZE);
        TRY(stand_in_from_archive(m, (segment_source){span->timeline, false, until}, start, size));
        TRY(stand_in_from_archive(m, (segment_source){span->timeline, true, until}, start, size));
        /* Tails that stop short of the fork are harmless, and are served under the parent's name. */
        TRY(stand_in_from_archive(m, (segment_source){span->timeline, false, until, true}, start, size));
        if (!m->found)
            TRY(stand_in_from_pg_wal(m, segment_name(span->timeline, start, size).text, until - start, size));
    }
    if (m->found)
        log_warning("%s is not archived; serving its parent's WAL up to the fork at %s", m->request->name,
                    format_lsn(VEC_LAST(h)->begin).text);
    return NULL;
}

/* A standby that replayed past the newest timeline's fork could never follow it. */
static lsn tails_usable_until(const missing_file *m, const timeline_tree *tree)
{
    const history_span *span = m->is_standby && tree->timelines.count > 0
                                   ? history_find(&VEC_LAST(&tree->timelines)->history, m->name.timeline)
                                   : NULL;
    return span ? span->end : LSN_NEVER;
}

static err *resolve_with_tree(missing_file *m, timeline_tree *tree)
{
    uint32_t size = tree->segment_size;
    lsn start = wal_name_start(&m->name, size);
    const timeline *own = timeline_tree_add(tree, m->name.timeline);
    lsn first = segment_start(VEC_LAST(&own->history)->begin, size);
    if (start < first || start == LSN_NEVER)
        return NULL;
    lsn usable = tails_usable_until(m, tree), end = MIN(tails_end(m), usable);
    if (end == start + size)
        return serve_tails(m, usable);
    TRY(refuse_gap(m, tree, start));
    if (m->found)
        return NULL;
    VEC_EACH (t, &tree->timelines)
        if (t->id > m->name.timeline)
            TRY(refuse_unreachable_descendant(m, &t->history, start, size));
    bool has_own_wal = end > VEC_LAST(&own->history)->begin;
    if (m->takes_tails && end >= MAX(m->wanted.needed, 1) && has_own_wal)
        return serve_tails(m, usable);
    if (start != first || m->in_pg_wal != LOCAL_NONE)
        return NULL;
    return stand_in_for_first_segment(m, &own->history, start, size);
}

/* The tree that a segment's absence depends on: its own timeline, and any later ones. */
static err *load_relevant_timelines(missing_file *m, timeline_tree *tree)
{
    bool newest = m->following.count < OBJECTS_LOOKED_AT &&
                  (m->following.count == 0 || VEC_LAST(&m->following)->name.timeline == m->name.timeline);
    cluster_identity owner;
    TRY(archive_owner(m->archive, &owner));
    if (!newest || !owner.segment_size || archive_branch_name(m->archive))
        return timeline_tree_load(m->archive, TIMELINES_ONLY, tree);

    history loaded = m->own_history;
    m->own_history = (history){0};
    *tree = (timeline_tree){.segment_size = owner.segment_size};
    if (m->name.timeline > 1 && loaded.count == 0)
        TRY(err_ignore(ERR_NOT_FOUND, wal_object_history(m->archive, m->name.timeline, &loaded)));
    if (loaded.count > 0)
        VEC_PUSH(&tree->timelines,
                 (timeline){.id = m->name.timeline, .has_history_file = true, .history = loaded});
    return NULL;
}

/* Takes over the `gap`. `restore` has chosen its own end, and a standby would never get further. */
static err *excuse_after_permanent_backup(const missing_file *m, uint32_t size, err *gap)
{
    AUTO_FREE char *data_directory = wal_destination_data_directory(m->request->destination);
    AUTO_FREE char *backup = NULL;
    /* Damage to what was being served is no hole. */
    bool is_hole = err_is(gap, ERR_CORRUPT) && !err_object(gap) && !m->found;
    if (!is_hole || m->is_standby || is_planned_recovery(m, NULL))
        return gap;
    log_and_free(LOG_WARNING,
                 kept_backup_ending_at(m->archive, data_directory, &m->name, size, &m->following, &backup));
    if (backup)
        log_warning("recovery ends with the permanent backup %s, since the WAL after it has been deleted; "
                    "later commits are only in newer backups",
                    backup);
    return err_ignore_if(backup != NULL, gap);
}

static err *resolve_segment(missing_file *m)
{
    if (m->in_pg_wal == LOCAL_WHOLE)
        return NULL;
    /* The hole before later WAL may be a segment that is complete as tails. */
    if (!m->takes_tails && m->following.count > 0)
        TRY(find_tails(m));
    AUTO_TIMELINE_TREE timeline_tree tree = {0};
    TRY(load_relevant_timelines(m, &tree));
    return excuse_after_permanent_backup(m, tree.segment_size, resolve_with_tree(m, &tree));
}

static err *serve_inferred_history(missing_file *m, const history *h)
{
    AUTO_BUF buf text = {0};
    for (size_t i = 0; i + 1 < h->count; i++)
        buf_printf(&text, "%u\t%s\ttaken from a later timeline's history\n", h->items[i].timeline,
                   format_lsn(h->items[i].end).text);
    m->found = true;
    return sink_write(m->out, text.data, text.length);
}

/* Serves an empty history: the server learns that the number is taken, and does not follow it. */
static err *serve_unfollowed_history(missing_file *m)
{
    static const char stand_in[] = "# This timeline is no part of this server's history.\n";
    m->found = true;
    return sink_write(m->out, stand_in, sizeof stand_in - 1);
}

/* The server will ask for the whole run, and each answer would take all these requests again. */
static err *serve_if_skipped(missing_file *m, const timeline_tree *tree)
{
    AUTO_FREE char *data_directory = wal_file_data_directory(m->request->destination);
    timeline_id end = 0;
    TRY(skipped_find_end(m->archive, tree, m->name.timeline, &end));
    m->found = end > m->name.timeline;
    if (m->found && text_equal(path_base(m->request->destination), "RECOVERYHISTORY"))
        log_and_free(LOG_DEBUG, skipped_write(data_directory, m->name.timeline, end));
    return m->found ? sink_write(m->out, SKIPPED_HISTORY, strlen(SKIPPED_HISTORY)) : NULL;
}

/* Answers for a history file, as the top of this file describes. */
static err *resolve_history(missing_file *m)
{
    /* A branch's ancestry may skip a number of its parent's, and the server's search must not end there. */
    if (archive_inherits(m->archive, m->name.timeline) &&
        !history_find(&archive_branch(m->archive)->inherited, m->name.timeline))
        return serve_unfollowed_history(m);
    bool is_probing = m->name.timeline > MAX(m->local->timeline, 1);
    if (!is_probing || m->following.count == 0)
        return NULL;
    AUTO_TIMELINE_TREE timeline_tree tree = {0};
    TRY(timeline_tree_load(m->archive, TIMELINES_ONLY, &tree));
    const timeline *inferred = timeline_tree_find(&tree, m->name.timeline);
    if (inferred && inferred->history.count > 1)
        return serve_inferred_history(m, &inferred->history);
    /* `restore` has proved that the histories which its plan needs are there, so this is not one of them. */
    if (inferred && is_planned_recovery(m, NULL))
        return serve_unfollowed_history(m);
    TRY(serve_if_skipped(m, &tree));
    if (m->found || m->request->accept_gap)
        return NULL;
    return err_hint(err_new(ERR_CORRUPT, "the archive has a gap: it lacks this history but holds %s",
                            m->following.items[0].text.text),
                    ACCEPT_GAP_HINT);
}

/* Looks in a branch's parent. A gap there is found later, by the branch's own timelines. */
static err *serve_if_inherited(missing_file *m)
{
    wal_object object = {0};
    err *e = wal_object_locate(m->archive, m->request->name, &object, NULL);
    if (!e)
        e = wal_object_read_in(m->archive, m->request->name, object.codec, m->out);
    m->found = !e;
    return err_ignore(ERR_NOT_FOUND, e);
}

missing_file *missing_file_new(archive *a, const fetch_request *request, const control *local, sink out)
{
    missing_file *m = NEW(missing_file);
    *m = (missing_file){.archive = a, .request = request, .local = local, .out = out};
    m->is_standby = wal_file_is_of_standby(request->destination);
    m->takes_tails = !m->is_standby || fetch_follows_tail(request);
    wal_name_parse(request->name, &m->name);
    return m;
}

void missing_file_free(missing_file *m)
{
    wal_objects_free(&m->following);
    VEC_FREE(&m->marks);
    tail_list_free(&m->tails);
    history_free(&m->own_history);
    free(m);
}

bool missing_file_is_expected(const fetch_request *request, const control *local)
{
    wal_name name;
    uint32_t size = local->segment_size;
    if (!size || !wal_name_parse(request->name, &name) || wal_file_is_of_standby(request->destination))
        return false;
    AUTO_FREE char *data_directory = wal_file_data_directory(request->destination);
    AUTO_ROLE server_role role = {0};
    err_free(role_read(data_directory, &role));
    if (!role.planned_end || !dir_has(data_directory, "recovery.signal"))
        return false;
    if (name.kind == WAL_TIMELINE_HISTORY)
        return name.timeline > local->timeline;
    /* A target may lie anywhere in the WAL. */
    return role.replay_until == LSN_NEVER &&
           wal_name_start(&name, size) == segment_start(role.planned_end, size);
}

/* A failure is left for `load_relevant_timelines` to meet again, if the history is needed after all. */
static err *read_own_history(void *argument)
{
    missing_file *m = argument;
    if (!err_succeeded(wal_object_history(m->archive, m->name.timeline, &m->own_history)))
        history_free(&m->own_history);
    return NULL;
}

static err *list_tails_and_following(void *argument)
{
    missing_file *m = argument;
    /* Tails first, so that a segment which replaces them meanwhile shows in one listing or the other. */
    if (m->name.kind == WAL_SEGMENT && m->takes_tails)
        TRY(find_tails(m));
    return archive_inherits(m->archive, m->name.timeline) ? NULL : list_following(m);
}

err *missing_file_list(missing_file *m)
{
    TRY(archive_load_branch(m->archive));
    if (m->name.kind != WAL_SEGMENT)
        return list_tails_and_following(m);
    TRY(examine_pg_wal(m));
    bool needs_history =
        m->name.timeline > 1 && m->in_pg_wal != LOCAL_WHOLE && !archive_branch_name(m->archive);
    return RUN_TOGETHER(m, list_tails_and_following, needs_history ? read_own_history : NULL);
}

static err *resolve(missing_file *m)
{
    TRY(archive_inherits(m->archive, m->name.timeline) ? serve_if_inherited(m) : serve_if_listed(m));
    if (m->found)
        return NULL;
    if (m->name.kind == WAL_SEGMENT)
        return resolve_segment(m);
    return m->name.kind == WAL_TIMELINE_HISTORY ? resolve_history(m) : NULL;
}

err *missing_file_resolve(missing_file *m, bool *found)
{
    err *e = resolve(m);
    *found = m->found && !e;
    return e;
}
