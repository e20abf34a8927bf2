/*
 * Every setting of PostgreSQL 13 to 19 that takes text, and every other one that depends on the host.
 *
 * A test fails when a real server has a text setting that is neither here nor among conf_recovery_settings.
 * Whatever a row says, the server's own program also judges each name and value. That alone covers time zones
 * and the features that a build may lack, so such a row has at most a fallback.
 */
#include "recovery/host/setting_table.h"

#include <strings.h>

#include "recovery/host/inspection.h"

#define PAGE (8 * KIB)
#define BY_ROLE                                                                                              \
    "wal-c sets up archiving by what the server becomes; --as-copy makes one that does not archive"
#define BY_DIRECTORY "the server runs on the directory that the command names, with the files that are in it"

const host_setting host_settings[] = {
    /* wal-c's own. Only under Patroni can the old server's archiving be left to check. */
    {"archive_mode", .objection = BY_ROLE},
    {"archive_command", check_program, .is_minor = true, .objection = BY_ROLE},
    {"archive_library", check_libraries, .objection = BY_ROLE},
    {"data_directory", .objection = BY_DIRECTORY},
    {"config_file", .objection = BY_DIRECTORY},
    {"include", .objection = BY_DIRECTORY},
    {"include_dir", .objection = BY_DIRECTORY},
    {"include_if_exists", .objection = BY_DIRECTORY},
    {"hot_standby", .objection = "--standby and --pause make a server that takes queries while it recovers"},
    {"primary_conninfo", .objection = "name the primary with --primary"},
    {"primary_slot_name", .objection = "name the slot with --slot"},

    /* Where it listens. The port comes last, since it is looked for in the others. */
    {"unix_socket_directories", check_socket_directories},
    {"unix_socket_group", check_socket_group},
    {"listen_addresses", check_addresses, .usual = "localhost", .is_patronis = true},
    {"port", check_port, .usual = "5432", .is_patronis = true},
    {"bonjour", .fallback = "off"},

    /* Who may connect. TLS comes first, since the rules are judged by what it leaves. */
    {"ssl", check_tls},
    {"ssl_cert_file", check_readable_file, .usual = "server.crt", .needs = "ssl"},
    {"ssl_key_file", check_private_key, .usual = "server.key", .needs = "ssl"},
    {"ssl_ca_file", check_readable_file, .needs = "ssl"},
    {"ssl_crl_file", check_readable_file, .needs = "ssl"},
    {"ssl_crl_dir", check_readable_directory, .needs = "ssl"},
    {"ssl_dh_params_file", check_readable_file, .needs = "ssl"},
    {"ssl_passphrase_command", check_program, .needs = "ssl"},
    {"hosts_file", check_host_certificates, .usual = "pg_hosts.conf", .needs = "ssl_sni"},
    {"krb_server_keyfile", check_keytab, .is_minor = true},
    {"hba_file", check_access_rules, .usual = "pg_hba.conf"},
    {"ident_file", check_name_maps, .usual = "pg_ident.conf", .is_minor = true},

    /* What it writes outside the data directory. The last two are there only if --set gives them. */
    {"log_directory", check_log_directory, .needs = "logging_collector", .fallback = "log",
     .suits_any_host = true},
    {"external_pid_file", check_pid_file},
    {"stats_temp_directory", check_writable_directory},

    /* Locales and time zones. Only those of the log leave the results of queries as they are. */
    {"lc_messages", check_locale, .fallback = "C", .suits_any_host = true},
    {"lc_monetary", check_locale},
    {"lc_numeric", check_locale},
    {"lc_time", check_locale},
    {"log_timezone", .fallback = "UTC"},
    {"TimeZone"},
    {"timezone_abbreviations"},

    /* Libraries. */
    {"shared_preload_libraries", check_libraries},
    {"session_preload_libraries", check_libraries},
    {"local_preload_libraries", check_plugins},
    {"oauth_validator_libraries", check_libraries, .is_minor = true},
    {"dynamic_library_path", check_search_path, .is_minor = true},
    {"extension_control_path", check_search_path, .is_minor = true},
    {"extension_destdir", check_search_path, .is_minor = true}, /* Debian's */
    {"jit_provider"},                                           /* the server does without a missing one */

    /* Shared memory. The buffers get what the others leave, and huge pages must hold all of it. */
    {"wal_buffers", check_shared_area, .unit = PAGE, .fallback = "-1"},
    {"min_dynamic_shared_memory", check_shared_area, .unit = MIB, .fallback = "0"},
    {"commit_timestamp_buffers", check_shared_area, .unit = PAGE, .fallback = "0"},
    {"multixact_member_buffers", check_shared_area, .unit = PAGE, .fallback = "32"},
    {"multixact_offset_buffers", check_shared_area, .unit = PAGE, .fallback = "16"},
    {"notify_buffers", check_shared_area, .unit = PAGE, .fallback = "16"},
    {"serializable_buffers", check_shared_area, .unit = PAGE, .fallback = "32"},
    {"subtransaction_buffers", check_shared_area, .unit = PAGE, .fallback = "0"},
    {"transaction_buffers", check_shared_area, .unit = PAGE, .fallback = "0"},
    {"max_connections", check_connections},
    {"shared_buffers", check_shared_buffers, .usual = "128MB", .unit = PAGE},
    {"huge_pages", check_huge_pages, .fallback = "try", .suits_any_host = true},
    {"huge_page_size", .unit = KIB},
    {"shared_memory_type", check_shared_memory_type, .fallback = "mmap"},
    {"dynamic_shared_memory_type", check_dynamic_memory_type, .usual = "posix", .fallback = "sysv"},

    /* What one process may take. */
    {"work_mem", check_private_memory, .unit = KIB, .is_minor = true},
    {"maintenance_work_mem", check_private_memory, .unit = KIB, .is_minor = true},
    {"autovacuum_work_mem", check_private_memory, .unit = KIB, .is_minor = true},
    {"logical_decoding_work_mem", check_private_memory, .unit = KIB, .is_minor = true},
    {"temp_buffers", check_private_memory, .unit = PAGE, .is_minor = true},
    {"max_stack_depth", .fallback = "2MB"},

    /* The kernel and the build. A build that lacks a compression method could not read the data either. */
    {"io_method", check_io_method, .fallback = "worker"},
    {"wal_sync_method"},
    {"wal_compression"},
    {"default_toast_compression"},
    {"log_destination", .fallback = "stderr"},
    {"ssl_min_protocol_version"},
    {"ssl_max_protocol_version"},

    /* Other servers. synchronous_standby_names belongs to the server's role. */
    {"synchronized_standby_slots", check_standby_slots, .is_minor = true},
    {"synchronous_standby_names"},

    /* Modules that are often preloaded. */
    {"basebackup_to_shell.command", check_program, .is_minor = true},
    {"basic_archive.archive_directory"}, /* has no effect, since archive_library is cleared */
    {"pgaudit.log_directory", check_log_directory, .fallback = "log", .suits_any_host = true},
    {"pg_stat_monitor.pgsm_max", check_shared_area, .unit = MIB, .fallback = "256"},
    {"pg_partman_bgw.dbname"},
    {"cron.database_name"},
    {"cron.host"},

    /* Text that means the same on every host. */
    {"application_name"},
    {"auto_explain.log_extension_options"},
    {"backtrace_functions"},
    {"basebackup_to_shell.required_role"},
    {"bonjour_name"},
    {"client_encoding"},
    {"cluster_name"},
    {"createrole_self_grant"},
    {"DateStyle"},
    {"debug_io_direct"},
    {"default_table_access_method"},
    {"default_tablespace"},
    {"default_text_search_config"},
    {"event_source"},
    {"log_connections"},
    {"log_filename"},
    {"log_line_prefix"},
    {"log_min_messages"},
    {"output_plugin_libraries"}, /* permits them, and loads none */
    {"postgres_fdw.application_name"},
    {"restrict_nonsystem_relation_kind"},
    {"search_path"},
    {"ssl_ciphers"},
    {"ssl_ecdh_curve"},
    {"ssl_groups"},
    {"ssl_tls13_ciphers"},
    {"syslog_ident"},
    {"temp_tablespaces"},
    {"wal_consistency_checking"},
    {0},
};

const host_setting *host_setting_find(const char *name)
{
    for (const host_setting *row = host_settings; row->name; row++)
        if (strcasecmp(row->name, name) == 0)
            return row;
    return NULL;
}
