#include "postgres/history.h"

#include <ctype.h>
#include <string.h>

#include "base/text.h"

static err *add_ancestor(char *line, timeline_id descendant, history *out)
{
    char *rest = NULL;
    const char *number = strtok_r(line, " \t", &rest), *position = strtok_r(NULL, " \t", &rest);
    uint64_t timeline = 0;
    lsn end = 0;
    TRY(parse_number(number, &timeline));
    TRY(parse_lsn(position ? position : "", &end));
    if (timeline >= descendant || timeline <= (out->count ? history_timeline(out) : 0))
        return err_new(ERR_CORRUPT, "timeline %s is out of order", number);
    if (out->count == HISTORY_MOST_ANCESTORS)
        return err_new(ERR_CORRUPT, "it names more than %d ancestors", HISTORY_MOST_ANCESTORS);

    /* A recovery that stopped before one of its target's forks still lists that fork. */
    for (size_t i = out->count; i-- > 0 && out->items[i].end > end;) {
        history_span *earlier = &out->items[i];
        earlier->begin = MIN(earlier->begin, end);
        earlier->end = MIN(earlier->end, end);
    }
    VEC_PUSH(out, (history_span){(timeline_id)timeline, out->count ? VEC_LAST(out)->end : 0, end});
    return NULL;
}

err *history_parse(timeline_id timeline, const buf *text, history *out)
{
    AUTO_FREE char *copy = str_copy(buf_text(text));
    *out = (history){0};
    for (char *cursor = copy, *line; (line = text_next_line(&cursor));) {
        line = text_trim(line);
        err *e = *line && *line != '#' ? add_ancestor(line, timeline, out) : NULL;
        if (e) {
            history_free(out);
            return err_wrap(err_as(ERR_CORRUPT, e), "%s", history_name(timeline).text);
        }
    }
    VEC_PUSH(out, (history_span){timeline, out->count ? VEC_LAST(out)->end : 0, LSN_NEVER});
    return NULL;
}

void history_free(history *h)
{
    VEC_FREE(h);
}

const history_span *history_find(const history *h, timeline_id timeline)
{
    return h->count == 0 ? NULL
                         : bsearch(&timeline, h->items, h->count, sizeof(history_span), timeline_id_compare);
}

timeline_id history_segment_owner(const history *h, lsn start, uint32_t segment_size)
{
    timeline_id owner = h->items[0].timeline;
    VEC_EACH (span, h)
        if (segment_start(span->begin, segment_size) <= start)
            owner = span->timeline;
    return owner;
}
