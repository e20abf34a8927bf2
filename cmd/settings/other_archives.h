/* The settings of archives other than a command's own: its mirrors, and the two ends of a copy. */
#pragma once

#include "cmd/settings/settings.h"

/* Checks the text of `mirrors`, and makes its paths absolute. The caller frees `*out`. */
MUST_USE err *mirrors_normalise(const char *text, char **out);
/* Once `values` are filled in: lets the archive read its mirrors' files, and the worker notice a change. */
void mirrors_attach_settings(settings *s);

/* Whether giving this setting turns encryption on. */
bool setting_is_key_to_write_with(const option *o);
