/*
 * What --cluster does to a command, and what a command does when root runs it on a service's directory.
 *
 * The name stands for the cluster's data directory, its address, its programs and its settings file. Root
 * becomes the cluster's owner before the settings or the archive are touched, so that nothing of root's is
 * left behind. A command that makes a server gets the cluster created or vacated first.
 */
#pragma once

#include "cmd/cli/parse.h"
#include "upkeep/setup/vacancy.h"

typedef struct {
    debian_cluster cluster; /* empty unless --cluster names one */
    vacancy vacancy;
} cluster_choice;

/* Loads the settings, with or without --cluster, and completes the command's arguments. */
MUST_USE err *cluster_option_load(command_line *line, invocation *call, cluster_choice *out);
/* Instead of that, for a command that reads no settings. */
MUST_USE err *cluster_option_name_directory(command_line *line, invocation *call, cluster_choice *out);
/* Once the archive is open, just before the command runs. */
MUST_USE err *cluster_option_prepare(command_line *line, invocation *call, cluster_choice *choice);
/* Always call it. */
void cluster_option_end(cluster_choice *choice, bool succeeded);
