/* ssh takes a password only from a terminal or from a program that it runs. wal-c is that program. */
#pragma once

#include "base/common.h"

#define ASKPASS_VARIABLE "WAL_C_SSH_ANSWER"

/* Prints the password and returns true if ssh has run this process to ask for it. */
bool ssh_answer_if_asked(void);
