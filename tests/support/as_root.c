/* Preloaded into a program, makes it believe that root runs it. */
#include <unistd.h>

uid_t geteuid(void)
{
    return 0;
}
