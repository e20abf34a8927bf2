/* What a node inherits from its source's configuration, where Patroni's own is laid over it. */
#pragma once

#include "recovery/configure/hook_commands.h"
#include "recovery/host/server_config.h"

/* From here on, the main file is the one that Patroni keeps and lays its own settings over. */
void patroni_config_yield(server_config *config);
/* For a copy: archiving and synchronous standbys are off unless Patroni sets them; subscriptions are held
 * back. */
void patroni_config_detach(server_config *config);
/*
 * An archive_command that `init` or `restore` put into postgresql.auto.conf names a settings file of the old
 * host. It may be the only one that the cluster has, so it is renewed, along with that file.
 */
void patroni_config_keep_archiving(server_config *config, const hook_setup *hooks, const buf *settings);
