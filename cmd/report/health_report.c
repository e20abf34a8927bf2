#include "cmd/report/health_report.h"

health_request health_request_from(const settings *s)
{
    const settings_values *values = &s->values;
    return (health_request){.server = {values->connection, values->data_directory},
                            .slot = values->slot,
                            .archiver_patience = values->wal_timeout,
                            .max_lag = -1,
                            .max_backup_age = -1};
}

json_t *json_conditions(const conditions *all)
{
    json_t *list = json_array();
    for (condition_id id = 0; id < CONDITION_COUNT; id++) {
        const condition *c = &all->items[id];
        if (c->finding)
            json_array_append_new(list, json_pack("{ss ss so so}", "name", condition_name(id), "status",
                                                  health_state_name(c->state), "finding",
                                                  json_text(c->finding), "advice", json_text(c->advice)));
    }
    return list;
}
