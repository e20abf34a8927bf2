#include "cmd/settings/setting_choices.h"

#include "cmd/settings/setting_names.h"

const option *setting_named(const char *name)
{
    return setting_by_name(name, &(unsigned){0});
}

const setting_choice *setting_choice_of(const settings *s, const char *name)
{
    return &s->chosen[setting_named(name) - settings_table];
}

void setting_forget(settings *s, const char *name)
{
    const option *o = setting_named(name);
    setting_choice *choice = &s->chosen[o - settings_table];
    free(choice->text);
    free(choice->origin);
    *choice = (setting_choice){0};
    *(const char **)((char *)&s->values + o->offset) = NULL;
}
