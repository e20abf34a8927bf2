#include "cmd/report/mirror_report.h"

#include <inttypes.h>

#include "cmd/cli/output.h"

static json_t *json_lag(const mirror_lag *lag)
{
    return json_pack("{sf so so so}", "seconds", lag->seconds, "wal_files", json_u64(lag->files), "wal_size",
                     json_u64(lag->bytes), "backups", json_u64(lag->backups));
}

json_t *json_mirrors(const mirror_healths *mirrors)
{
    json_t *list = json_array();
    for (const mirror_health *m = mirrors->items; m < mirrors->items + mirrors->count; m++)
        json_array_append_new(list, json_pack("{ss sb so so}", "name", m->name, "reached", m->is_reached,
                                              "behind", json_lag(&m->behind), "ahead",
                                              m->is_reached ? json_lag(&m->ahead) : json_null()));
    return list;
}

static bool is_level(const mirror_lag *lag)
{
    return lag->files + lag->backups == 0;
}

static void say_lag(const char *name, const char *verb, const char *direction, const mirror_lag *lag)
{
    say("Mirror %s %s %s %s: %" PRIu64 " WAL file(s) (%s) and %" PRIu64 " backup(s).", name, verb,
        format_duration(lag->seconds).text, direction, lag->files, format_size(lag->bytes).text,
        lag->backups);
}

void say_mirrors(const mirror_healths *mirrors)
{
    for (const mirror_health *m = mirrors->items; m < mirrors->items + mirrors->count; m++) {
        if (!m->is_reached || !is_level(&m->behind))
            say_lag(m->name, m->is_reached ? "is" : "cannot be asked, and is at most", "behind", &m->behind);
        if (!is_level(&m->ahead))
            say_lag(m->name, "is", "ahead of this archive", &m->ahead);
        if (m->is_reached && is_level(&m->behind) && is_level(&m->ahead))
            say("Mirror %s is up to date.", m->name);
    }
    if (mirrors->count > 0)
        say("%s", "");
}
