/* The list of commands, in the order that help shows them. */
#include "cmd/command.h"

const command *const commands[] = {
    &init_command,          &check_command,       &wal_push_command,      &wal_fetch_command,
    &daemon_command,        &backup_push_command, &backup_list_command,   &restore_command,
    &backup_fetch_command,  &promote_command,     &branch_create_command, &branch_list_command,
    &branch_delete_command, &status_command,      &events_command,        NULL,
};
