/* A command: its table of options, and the function that calls the library and prints the result. */
#pragma once

#include "base/json.h"
#include "cmd/settings/settings.h"

enum {
    EXIT_FAILED = 1,
    EXIT_OVER_LIMIT = 2, /* which Nagios and compatible monitors read as critical */
    EXIT_DAMAGED = 3,
    EXIT_ABSENT = 74,
    EXIT_STOP_RECOVERY = 200, /* above 125, which makes PostgreSQL stop instead of promoting */
};

typedef struct {
    settings settings;
    void *arguments;          /* the command's own struct */
    archive *archive;         /* open, unless the command opens it itself */
    const char *config_flag;  /* the value of --config, or NULL */
    bool names_settings_file; /* with --config or a variable */
    bool refuses_start;       /* with --no-start, which outranks an option that implies --start */
    bool json;
    bool found_no_backup; /* in a command for which that is no failure */
    int exit_code;        /* of a command that succeeds */
    double started;
} invocation;

typedef struct {
    const char *name;  /* of up to three words */
    const char *group; /* its heading in the list of commands */
    const char *summary;
    const char *details;
    const char *example;
    const option *options;
    size_t arguments_size;
    unsigned settings; /* the groups that its help lists */
    bool has_json;
    bool opens_archive_itself;
    bool archive_is_optional; /* `archive` is then NULL if none is named */
    bool creates_settings;
    /* It only reads, so the settings of an unfinished copy may lead it to the archive of that copy's source.
     */
    bool tries_fill_settings;
    bool tries_the_store;  /* it reports a failing store soon, and does not wait for it */
    bool ignores_settings; /* reads none, so no mistake in one can stop it, and has no archive */
    /* The data directory whose saved settings apply; may be NULL, or return NULL. */
    const char *(*data_directory)(const void *arguments);
    err *(*run)(invocation *call);
    /* The exit code of any failure, usage included; may be NULL. Gets whichever arguments were understood. */
    int (*failure_code)(const void *arguments);
    /*
     * Asked after any failure, also one of usage or of the settings; may be NULL. If it returns true, the
     * whole command is run again after a pause.
     */
    bool (*is_repeated)(const invocation *call);
} command;

/* NULL-terminated. */
extern const command *const commands[];

/* Whether its name goes on after these words, as "st check read" does after "st" and "st check". */
bool command_is_in_family(const command *c, const char *family);

/* Parses, runs and reports. Returns the exit code. */
int command_main(int argc, char **argv);
