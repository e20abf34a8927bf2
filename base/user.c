#include "base/user.h"

#include <grp.h>
#include <pwd.h>
#include <stdlib.h>
#include <unistd.h>

err *user_become(uid_t user)
{
    const struct passwd *entry = getpwuid(user);
    if (!entry)
        return err_new(ERR_INVALID, "there is no user with the number %u", user);
    if (setenv("HOME", entry->pw_dir, true) != 0 || setenv("USER", entry->pw_name, true) != 0 ||
        setenv("LOGNAME", entry->pw_name, true) != 0 || unsetenv("XDG_CONFIG_HOME") != 0 ||
        unsetenv("XDG_RUNTIME_DIR") != 0)
        return err_errno("set the variables of user %s", entry->pw_name);
    gid_t group = entry->pw_gid;
    if (initgroups(entry->pw_name, group) != 0 || setgid(group) != 0 || setuid(user) != 0)
        return err_errno("become user %u", user);
    /* PostgreSQL's programs complain of a working directory that they may not enter, such as root's home. */
    return access(".", R_OK | X_OK) != 0 && chdir("/") != 0 ? err_errno("leave the working directory") : NULL;
}
