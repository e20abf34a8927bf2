/*
 * The files that decide who may connect, and how.
 *
 * Keys outside the data directory are in no backup. Turning TLS off lets in nobody new, but most clients then
 * send their data in plain text without a word. So it is a repair only for a server that no other host can
 * reach, and whose rules do not depend on TLS. A missing list of authorities or of revoked certificates is
 * never dropped.
 */
#include <arpa/inet.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/text.h"
#include "postgres/conf_values.h"
#include "postgres/hosts_file.h"
#include "postgres/libraries.h"
#include "recovery/host/inspection.h"

#define KEYTAB_PREFIX "FILE:"

static bool is_readable(const inspection *in, const char *value)
{
    AUTO_FREE char *path = inspection_path(in, value);
    AUTO_FREE char *inside = conf_path_inside(in->config->data_directory, path);
    return inside ? in->fit->sees_only_some || conf_overlay_has(&in->config->files, path)
                  : access(path, R_OK) == 0;
}

/* The file has come along, and the one at the old path is another server's. */
static void follow_data_directory(inspection *in, const char *name)
{
    AUTO_FREE char *inside = inspection_in_old_directory(in, inspection_value(in, name));
    if (inside && *inside && !inspection_is_users(in, name) && is_readable(in, inside))
        inspection_report(in, (host_problem){name, inside, .suits_any_host = true},
                          "it names a file in the old data directory");
}

static void report_missing(inspection *in, const host_setting *row, const char *path)
{
    AUTO_FREE char *remedy = str_format("put it there, or name another with --set %s=PATH", row->name);
    inspection_report(in, (host_problem){row->name, .is_minor = row->is_minor, .remedy = remedy},
                      "\"%s\" is missing, or this user cannot read it", path);
}

/* Appends the file with all that it includes. After a failure, `rules` has what could be read. */
static err *read_rules(const inspection *in, const char *setting, buf *rules)
{
    conf_reader files = conf_overlay_reader(&in->config->files);
    AUTO_FREE char *path = inspection_path(in, inspection_value(in, setting));
    AUTO_FREE char *directory = path_parent(path);
    if (in->fit->sees_only_some && !inspection_is_users(in, setting))
        return NULL;
    err *e = conf_flatten_from(&files, path, rules, NULL);
    return err_first(e, conf_inline_name_lists(&files, rules, directory));
}

/* The files that pg_hosts.conf names, if it is in force. They then replace the three that settings name. */
static void list_host_certificates(const inspection *in, strings *files)
{
    AUTO_BUF buf rules = {0};
    if (conf_is_on(inspection_value(in, "ssl")) && conf_is_on(inspection_value(in, "ssl_sni")))
        err_free(read_rules(in, "hosts_file", &rules));
    hosts_file_list_files(buf_text(&rules), files);
}

static bool is_replaced_by_hosts_file(const inspection *in, const char *setting)
{
    static const char *const replaced[] = {"ssl_cert_file", "ssl_key_file", "ssl_ca_file", NULL};
    AUTO_STRINGS strings files = {0};
    if (text_among(setting, replaced))
        list_host_certificates(in, &files);
    return files.count > 0;
}

void check_host_certificates(inspection *in, const host_setting *row, const char *value)
{
    AUTO_STRINGS strings files = {0};
    list_host_certificates(in, &files);
    VEC_EACH (file, &files)
        if (!is_readable(in, *file))
            inspection_report(
                in,
                (host_problem){row->name,
                               .remedy =
                                   "put it there, or name other certificates with --set hosts_file=PATH"},
                "\"%s\" names \"%s\", which is missing, or this user cannot read it", value, *file);
}

void check_readable_file(inspection *in, const host_setting *row, const char *value)
{
    if (is_replaced_by_hosts_file(in, row->name))
        return;
    follow_data_directory(in, row->name);
    if (*value && !is_readable(in, inspection_value(in, row->name)))
        report_missing(in, row, value);
}

void check_private_key(inspection *in, const host_setting *row, const char *value)
{
    if (is_replaced_by_hosts_file(in, row->name))
        return;
    check_readable_file(in, row, value);
    AUTO_FREE char *path = inspection_path(in, inspection_value(in, row->name));
    AUTO_FREE char *inside = conf_path_inside(in->config->data_directory, path);
    struct stat status;
    if (inside || geteuid() == 0 || stat(path, &status) != 0)
        return;
    mode_t forbidden = status.st_uid == 0 ? S_IWGRP | S_IXGRP | S_IRWXO : S_IRWXG | S_IRWXO;
    if ((status.st_uid != 0 && status.st_uid != geteuid()) || (status.st_mode & forbidden))
        inspection_report(in,
                          (host_problem){row->name, .remedy = "give it to this user with mode 0600, or name "
                                                              "another with --set ssl_key_file=PATH"},
                          "\"%s\" is open to others or is not this user's, which the server refuses", path);
}

void check_readable_directory(inspection *in, const host_setting *row, const char *value)
{
    AUTO_FREE char *path = inspection_path(in, value);
    AUTO_STRINGS strings names = {0};
    const conf_reader *files = in->config->files.base;
    if (*value && !in->fit->sees_only_some && !err_succeeded(files->list(files->context, path, &names)))
        report_missing(in, row, value);
}

void check_keytab(inspection *in, const host_setting *row, const char *value)
{
    const char *path = value + (text_starts_with(value, KEYTAB_PREFIX) ? strlen(KEYTAB_PREFIX) : 0);
    bool is_another_kind = path == value && *value != '/' && strchr(value, ':');
    if (*path && !is_another_kind && !is_readable(in, path))
        report_missing(in, row, path);
}

static bool has_rules(const inspection *in, const char *kind)
{
    AUTO_BUF buf rules = {0};
    err_free(read_rules(in, "hba_file", &rules));
    for (char *cursor = rules.data, *line; (line = text_next_line(&cursor));)
        if (text_starts_with(text_trim(line), kind))
            return true;
    return false;
}

static bool listens_for_other_hosts(const inspection *in)
{
    AUTO_STRINGS strings hosts = {0};
    conf_split_list(inspection_value(in, "listen_addresses"), &hosts);
    VEC_EACH (host, &hosts) {
        struct in_addr address;
        bool is_loopback = inet_pton(AF_INET, *host, &address) == 1 &&
                           ntohl(address.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
        if (!is_loopback && !text_equal(*host, "localhost") && !text_equal(*host, "::1"))
            return true;
    }
    return false;
}

/* NULL if nobody would be the worse for it. */
static const char *harm_without_tls(const inspection *in)
{
    if (has_rules(in, "hostssl"))
        return "the hostssl rules of pg_hba.conf would match no client";
    if (has_rules(in, "hostnossl"))
        return "the hostnossl rules of pg_hba.conf would match every client";
    return listens_for_other_hosts(in) ? "clients on other hosts would send their data in plain text" : NULL;
}

void check_tls(inspection *in, const host_setting *row, const char *value)
{
    static const char *const identity[] = {"ssl_cert_file", "ssl_key_file"};
    if (is_replaced_by_hosts_file(in, identity[0]))
        return;
    for (size_t i = 0; i < COUNT_OF(identity) && conf_is_on(value); i++) {
        follow_data_directory(in, identity[i]);
        const char *path = inspection_value(in, identity[i]);
        bool is_wanted = inspection_is_users(in, row->name) || inspection_is_users(in, identity[0]) ||
                         inspection_is_users(in, identity[1]);
        /* Where TLS must stay on, the file's own row reports it. Patroni may bring other files. */
        if (is_readable(in, path) || is_wanted || in->config->yields_to_patroni)
            continue;
        const char *harm = harm_without_tls(in);
        if (harm)
            inspection_report(
                in,
                (host_problem){row->name,
                               .remedy =
                                   "bring the certificate and its key, or accept that with --set ssl=off"},
                "\"%s\" is not on this host, and without TLS %s", path, harm);
        else
            inspection_report(in,
                              (host_problem){row->name, "off", .suits_any_host = true,
                                             .aftermath = "connections are not encrypted until you put the "
                                                          "certificate and its key back and run ALTER SYSTEM "
                                                          "SET ssl = on"},
                              "\"%s\" is not on this host", path);
        return;
    }
}

void check_name_maps(inspection *in, const host_setting *row, const char *value)
{
    (void)value;
    AUTO_BUF buf rules = {0};
    AUTO_FREE char *remedy =
        str_format("put that file in place, or name other rules with --set %s=PATH", row->name);
    err *e = read_rules(in, row->name, &rules);
    if (e)
        inspection_report(in, (host_problem){row->name, .is_minor = row->is_minor, .remedy = remedy}, "%s",
                          err_message(e));
    err_free(e);
}

/* A rule's method is its last word before the options, which have an equals sign. */
static bool rules_use_method(const buf *rules, const char *method)
{
    AUTO_FREE char *text = str_copy(buf_text(rules));
    for (char *cursor = text, *line; (line = text_next_line(&cursor));) {
        const char *last = NULL;
        line[strcspn(line, "#")] = '\0';
        for (char *word; (word = strsep(&line, " \t")) && !strchr(word, '=');)
            last = *word ? word : last;
        if (text_equal(last, method))
            return true;
    }
    return false;
}

/* The server does not start on a rule whose method it was built without. */
static void check_methods(inspection *in, const host_setting *row)
{
    static const char *const imports[][2] = {
        {"ldap", "ldap_set_option"}, {"pam", "pam_start"}, {"gss", "gss_accept_sec_context"}};
    AUTO_FREE char *postgres = in->fit->programs ? path_join(in->fit->programs, "postgres") : NULL;
    AUTO_BUF buf rules = {0};
    err_free(read_rules(in, row->name, &rules));
    for (size_t i = 0; i < COUNT_OF(imports) && postgres; i++)
        /* A script that stands in for the program has none of its names, and tells nothing. */
        if (rules_use_method(&rules, imports[i][0]) && library_uses(postgres, "PostmasterMain") &&
            !library_uses(postgres, imports[i][1]))
            inspection_report(in,
                              (host_problem){row->name, .remedy =
                                                            "name another build with --pg-bin, or other "
                                                            "rules with --set hba_file=PATH"},
                              "a rule uses %s, which this build of PostgreSQL lacks", imports[i][0]);
}

void check_access_rules(inspection *in, const host_setting *row, const char *value)
{
    check_name_maps(in, row, value);
    check_methods(in, row);
    if (!conf_is_on(inspection_value(in, "ssl")) && !in->config->yields_to_patroni &&
        has_rules(in, "hostssl"))
        inspection_report(in,
                          (host_problem){row->name, .is_minor = true,
                                         .remedy = "--set ssl=on, with a certificate, lets those clients in"},
                          "its hostssl rules match no connection, since ssl is off");
}
