#include "base/lazy.h"

#include <dlfcn.h>
#include <stdlib.h>

#include "base/log.h"

void *lazy_symbol(const char *library, const char *name)
{
    void *handle = dlopen(library, RTLD_NOW | RTLD_NODELETE);
    void *address = handle ? dlsym(handle, name) : NULL;
    if (address)
        return address;
    log_line(LOG_ERROR, "%s must be installed: %s", library, dlerror());
    abort();
}
