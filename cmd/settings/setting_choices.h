/* Looking at where a setting came from, and taking it back. `name` is that of a row of the table. */
#pragma once

#include "cmd/settings/settings.h"

const option *setting_named(const char *name);
const setting_choice *setting_choice_of(const settings *s, const char *name);
/* Of a text or a path: it is then neither in `values` nor saved. */
void setting_forget(settings *s, const char *name);
