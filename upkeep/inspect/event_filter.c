#include "upkeep/inspect/event_filter.h"

#include "base/log.h"
#include "base/text.h"
#include "postgres/sql_names.h"

#define FARTHEST_MISSPELLING 2

static void consider(event_filter *filter, const char *typed, const char *own_name, const char *shown)
{
    size_t distance = text_distance(typed, own_name);
    if (distance > FARTHEST_MISSPELLING || (filter->likest && distance >= filter->likest_distance))
        return;
    str_replace(&filter->likest, text_one_line(shown));
    filter->likest_distance = distance;
}

static bool is_in_database(event_filter *filter, const wal_event *event)
{
    if (!filter->database || text_equal(filter->database, label_of("%u", event->database_oid).text))
        return true;
    filter->nameless += event->database_oid && !event->database;
    if (!event->database)
        return false;
    if (sql_name_means_database(filter->database, event->database))
        return true;
    consider(filter, filter->database, event->database, event->database);
    return false;
}

static bool is_sought(event_filter *filter, const wal_event *event, const char *name)
{
    VEC_EACH (typed, filter->tables) {
        if (sql_name_means_table(*typed, event->database, name))
            return true;
        if (filter->passed > 0)
            continue;
        AUTO_DOTTED_NAME dotted_name sought = dotted_name_parse(*typed);
        AUTO_DOTTED_NAME dotted_name actual = dotted_name_parse(name);
        consider(filter, sought.parts[sought.count - 1].text, actual.parts[actual.count - 1].text, name);
    }
    return false;
}

static bool is_about_tables(event_filter *filter, const wal_event *event)
{
    bool has_nameless = false;
    VEC_EACH (table, &event->tables) {
        has_nameless |= !table->name;
        if (table->name && is_sought(filter, event, table->name))
            return true;
    }
    VEC_EACH (name, &event->related)
        if (is_sought(filter, event, *name))
            return true;
    filter->nameless += has_nameless;
    return false;
}

bool event_filter_passes(event_filter *filter, const wal_event *event)
{
    bool passes =
        is_in_database(filter, event) && (filter->tables->count == 0 || is_about_tables(filter, event));
    filter->passed += passes;
    return passes;
}

void event_filter_end(event_filter *filter)
{
    if (filter->nameless > 0)
        log_warning("left out %zu of the events because their names are unknown; they are listed without "
                    "--table and --database",
                    filter->nameless);
    if (filter->passed == 0 && filter->likest)
        log_warning("no event has that name; did you mean %s?", filter->likest);
    str_replace(&filter->likest, NULL);
}
