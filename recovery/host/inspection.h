/* One pass over a configuration, and the checks that the table of settings names. Private to this folder. */
#pragma once

#include "recovery/host/fit.h"
#include "recovery/host/setting_table.h"

struct inspection {
    host_fit *fit;
    server_config *config;
    conf_settings settings;         /* in force, with the repairs so far */
    char *usual_socket_directories; /* this build's default; NULL if unknown */
};

/* The value in force, else the table's default, else "". It lasts until that setting is repaired. */
const char *inspection_value(const inspection *in, const char *name);
/* Whether the value in force is one that the user gave. */
bool inspection_is_users(const inspection *in, const char *name);
/* The path that the server takes a value for. The caller frees it. */
char *inspection_path(const inspection *in, const char *value);
/* What a path is relative to the old server's data directory, if that is not also the new one; else NULL. */
char *inspection_in_old_directory(const inspection *in, const char *path);
/* Changes a setting without a finding. */
void inspection_set(inspection *in, const char *name, const char *value);

typedef struct {
    const char *setting;
    const char *repair; /* the one safe value; NULL if there is none */
    bool suits_any_host, is_minor;
    bool is_mistake;       /* it would be wrong on any host */
    const char *remedy;    /* NULL advises --set */
    const char *aftermath; /* what to do about the repair later; may be NULL */
} host_problem;

/* A problem with the row's fallback as its repair. */
host_problem problem_with(const host_setting *row);
/* Repairs, refuses or lists it. A setting is refused or warned of only once. */
void inspection_report(inspection *in, host_problem problem, const char *format, ...) PRINTF_LIKE(3, 4);
/* "--set NAME=VALUE", fit for a shell. The caller frees it. */
char *set_flag(const char *name, const char *value);

/* verdict.c */
MUST_USE err *ask_server_program(inspection *in, const buf *flat);
/* listening.c */
setting_check check_socket_directories, check_socket_group, check_addresses, check_port, check_standby_slots;
/* access.c */
setting_check check_tls, check_readable_file, check_private_key, check_readable_directory, check_keytab,
    check_access_rules, check_name_maps, check_host_certificates;
/* outputs.c */
setting_check check_log_directory, check_pid_file, check_writable_directory;
/* Why the server could not create files in the directory; NULL if it could. */
const char *why_not_writable(const char *directory);
/* software.c */
setting_check check_locale, check_libraries, check_plugins, check_search_path, check_program, check_io_method;
void check_database_locales(inspection *in);
/* memory.c */
setting_check check_shared_area, check_connections, check_shared_buffers, check_huge_pages,
    check_shared_memory_type, check_dynamic_memory_type, check_private_memory;
