#include "upkeep/health/conditions.h"

#include "base/buf.h"
#include "base/mem.h"
#include "base/text.h"

const char *condition_name(condition_id id)
{
    static const char *const names[CONDITION_COUNT] = {
        [CONDITION_BACKUPS] = "backups",
        [CONDITION_WAL] = "wal",
        [CONDITION_SPLIT] = "split",
        [CONDITION_CLUSTER] = "cluster",
        [CONDITION_DAMAGE] = "damage",
        [CONDITION_DRILL] = "drill",
        [CONDITION_SLOT] = "slot",
        [CONDITION_RETENTION] = "retention",
        [CONDITION_PROTECTION] = "protection",
        [CONDITION_FILL] = "fill",
        [CONDITION_MIRRORS] = "mirrors",
        [CONDITION_LAG] = "lag",
        [CONDITION_BACKUP_AGE] = "backup_age",
    };
    return names[id];
}

const char *health_state_name(health_state state)
{
    static const char *const names[] = {"unknown", "ok", "warning", "failed"};
    return names[state];
}

static void set(condition *c, health_state state, const char *finding, const char *advice)
{
    if (c->finding && c->state >= state)
        return;
    c->state = state;
    str_replace(&c->finding, str_copy(finding));
    str_replace(&c->advice, str_copy(advice));
}

void condition_note(conditions *all, condition_id id, health_state state, const char *format, ...)
{
    AUTO_FREE char *finding = STR_OF_ARGUMENTS(format);
    set(&all->items[id], state, finding, NULL);
}

static void set_problem(condition *c, health_state state, err *problem)
{
    if (!problem)
        return;
    problem = err_hint(problem, "`wal-c status` shows the archive");
    set(c, state, err_message(problem), err_advice(problem));
    err_free(problem);
}

void condition_warn(conditions *all, condition_id id, err *problem)
{
    set_problem(&all->items[id], HEALTH_WARNING, problem);
}

void condition_fail(conditions *all, condition_id id, err *problem)
{
    set_problem(&all->items[id], HEALTH_FAILED, problem);
}

bool conditions_pass(const conditions *all)
{
    for (size_t i = 0; i < CONDITION_COUNT; i++)
        if (all->items[i].state == HEALTH_FAILED)
            return false;
    return true;
}

err *condition_failure(const conditions *all, condition_id id)
{
    const condition *c = &all->items[id];
    if (c->state != HEALTH_FAILED)
        return NULL;
    return err_hint(err_new(ERR_INVALID, "%s: %s", condition_name(id), c->finding), "%s", c->advice);
}

void conditions_free(conditions *all)
{
    for (size_t i = 0; i < CONDITION_COUNT; i++) {
        str_replace(&all->items[i].finding, NULL);
        str_replace(&all->items[i].advice, NULL);
    }
}
