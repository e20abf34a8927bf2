/* Which of an archive's mirrors and failover storages a command works on. */
#pragma once

#include "cmd/cli/command.h"

/* What must stay open while the command runs. */
typedef struct {
    archive_config first; /* as the settings gave it, if --target-storage has replaced it there */
    archive *opened;      /* by `first` */
    archive *plain;       /* the invocation's own, if another has replaced it there */
    bool is_borrowed;     /* what has replaced it is a mirror of that one */
} archive_choice;

/* Before the archive is opened: with --target-storage, makes the settings describe that archive alone. */
MUST_USE err *archive_choice_target(const command *c, invocation *call, archive_choice *choice);
/* After that: gives a command that reads from several archives a united one (archive/united.h). */
MUST_USE err *archive_choice_unite(const command *c, invocation *call, archive_choice *choice);
/* Closes the invocation's archive too. */
void archive_choice_end(invocation *call, archive_choice *choice);
