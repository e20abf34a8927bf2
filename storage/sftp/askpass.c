#include "storage/sftp/askpass.h"

#include <stdio.h>
#include <stdlib.h>

bool ssh_answer_if_asked(void)
{
    const char *password = getenv(ASKPASS_VARIABLE);
    if (password)
        puts(password);
    return password;
}
