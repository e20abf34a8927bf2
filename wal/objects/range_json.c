#include "wal/objects/range_json.h"

static err *decode_range(const json_t *item, wal_ranges *wal)
{
    uint64_t timeline = 0;
    const char *from = json_member_text(item, "from"), *until = json_member_text(item, "until");
    if (!from || !until || !json_member_u64(item, "timeline", &timeline) || timeline > UINT32_MAX)
        return err_new(ERR_CORRUPT, "a field is missing");
    wal_range range = {.timeline = (timeline_id)timeline};
    TRY(err_as(ERR_CORRUPT, parse_lsn(from, &range.begin)));
    TRY(err_as(ERR_CORRUPT, parse_lsn(until, &range.end)));
    wal_ranges_add(wal, range);
    return NULL;
}

err *wal_ranges_from_json(const json_t *array, wal_ranges *set)
{
    for (size_t i = 0; i < json_array_size(array); i++)
        TRY(decode_range(json_array_get(array, i), set));
    return NULL;
}

json_t *wal_ranges_to_json(const wal_ranges *set)
{
    json_t *array = json_array();
    VEC_EACH (range, set)
        json_array_append_new(array,
                              json_pack("{sI ss ss}", "timeline", (json_int_t)range->timeline, "from",
                                        format_lsn(range->begin).text, "until", format_lsn(range->end).text));
    return array;
}
