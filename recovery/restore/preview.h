/* Checking a server's configuration against this host while its files are still in the backup. */
#pragma once

#include "backup/chain/outline.h"
#include "recovery/configure/recovery_config.h"

typedef struct {
    const recovery_setup *setup;
    /* A drill forces its own settings. This is the restore that it stands for: the cluster, started here. */
    recovery_setup real;
    new_server real_server;
    host_fit real_fit;
    const chain_outline
        *outline;        /* the caller may set it after `restore_preview_begin`, to spare the parts */
    uint64_t downloaded; /* of the backup's parts */
} restore_preview;

/* `out` must not move. Free it after a failure too. */
MUST_USE err *restore_preview_begin(const recovery_setup *setup, restore_preview *out);
/*
 * Leaves its findings in the setup's `fit`. If single files cannot be read from the backup, only the command
 * line's changes are checked, and `sees_only_some` is set there. A failure to read is treated likewise, since
 * the download will meet it too, and report it properly.
 */
MUST_USE err *restore_preview_backup(restore_preview *preview, const chain *members);
/* Between the download and the configuring: checks a drill's real restore, if the plan could not. */
MUST_USE err *restore_preview_files(restore_preview *preview);
void restore_preview_free(restore_preview *preview);
