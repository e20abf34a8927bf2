#include "preload/own_setting.h"

#include <stdlib.h>
#include <string.h>

#include "preload/server.h"
#include "preload/waiting.h"

#define LIBRARIES "shared_preload_libraries"

void forget_own_setting(void)
{
    if (!fill_map_has(&directory_map, FILL_WHOLE) || !process_may_change_settings())
        return;
    const char *list = server_setting(LIBRARIES), *rest = strstr(list, FILL_LIBRARY);
    /* wal-c has put it first. A list that the user has rearranged is left alone. */
    if (!rest || memchr(list, ',', rest - list))
        return;
    rest += strlen(FILL_LIBRARY);
    rest += *rest == '"';
    char *others = strdup(rest + (*rest == ','));
    if (others)
        server_force_setting(LIBRARIES, others);
    free(others);
}
