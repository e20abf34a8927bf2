#include "base/lazy.h"

#include <dlfcn.h>
#include <stdlib.h>

#include "base/log.h"

void *lazy_symbol(void *_Atomic *found, const char *library, const char *name)
{
    void *address = *found;
    if (address)
        return address;
    void *handle = dlopen(library, RTLD_NOW | RTLD_NODELETE);
    *found = address = handle ? dlsym(handle, name) : NULL;
    if (address)
        return address;
    log_line(LOG_ERROR, "%s must be installed: %s", library, dlerror());
    abort();
}
