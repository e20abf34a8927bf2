#include "wal/timeline/namesakes.h"

#include "archive/united.h"
#include "postgres/wal_digest.h"

static err *read_digest(archive *a, timeline_id id, lsn start, uint32_t size, digest *out)
{
    wal_digest *d = wal_digest_new(start);
    err *e = wal_object_read(a, segment_name(id, start, size).text, wal_digest_sink(d));
    *out = wal_digest_finish(d);
    return e;
}

static err *compare(archive *a, archive *b, timeline_id id, uint32_t size, const wal_ranges *compared,
                    bool *differ)
{
    AUTO_HISTORY history ours = {0}, theirs = {0};
    digest our_wal, their_wal;
    TRY(wal_object_history(b, id, &theirs));
    TRY(wal_object_history(a, id, &ours));
    *differ = ours.count != theirs.count;
    for (size_t i = 0; i < ours.count && !*differ; i++)
        *differ =
            ours.items[i].timeline != theirs.items[i].timeline || ours.items[i].end != theirs.items[i].end;
    lsn start = segment_start(VEC_LAST(&ours)->begin, size);
    if (*differ || wal_ranges_hold(compared, id, start))
        return NULL;
    TRY(read_digest(b, id, start, size, &their_wal));
    TRY(read_digest(a, id, start, size, &our_wal));
    *differ = !digest_equal(our_wal, their_wal);
    return NULL;
}

err *namesakes_refuse(archive *a, archive *b, timeline_id id, uint32_t segment_size,
                      const wal_ranges *compared)
{
    bool differ = false;
    err *e = id > 1 ? compare(a, b, id, segment_size, compared, &differ) : NULL;
    TRY(err_ignore(ERR_NOT_FOUND, err_ignore(ERR_CORRUPT, err_ignore(ERR_KEY, e))));
    if (!differ)
        return NULL;
    return err_hint(
        err_new(ERR_CONFLICT,
                "two servers were promoted to timeline %u: one wrote to %s, and the other to %s", id,
                archive_location(a), archive_location(b)),
        "look at each side with `wal-c restore --as-copy --target-storage NAME`, and give the server "
        "that is to stay a new archive with `wal-c init --force`");
}

typedef struct {
    archive *united;
    const timeline_tree *tree;
    archive *holder; /* the first member that has the timeline */
} member_search;

static err *compare_member(archive *member, void *argument)
{
    member_search *s = argument;
    timeline_id id = VEC_LAST(&s->tree->timelines)->id;
    bool has_it = false;
    TRY(wal_object_exists(member, history_name(id).text, &has_it));
    if (has_it && s->holder)
        return namesakes_refuse(s->holder, member, id, s->tree->segment_size, &(wal_ranges){0});
    s->holder = has_it ? archive_member_home(s->united, member) : s->holder;
    return NULL;
}

err *namesakes_refuse_among(archive *a, const timeline_tree *tree)
{
    bool may_differ = archive_is_united(a) && tree->timelines.count > 0 && VEC_LAST(&tree->timelines)->id > 1;
    return may_differ ? archive_each_member(a, compare_member, &(member_search){a, tree}) : NULL;
}
