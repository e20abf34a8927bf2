/*
 * The gate is a block at the end of postgresql.auto.conf, which is durable before the directory has a
 * pg_control. It leaves the server no address, and puts its one socket and its access rules into a private
 * directory.
 *
 * The block names that directory by a descriptor of this very process, /proc/PID/fd/N. However we end, the
 * path ends with us. A server that still runs then has no socket that a client could find, and a stopped one
 * cannot start, with whatever options, since it has no pg_hba.conf. The path's last step tells why in its
 * log.
 *
 * ALTER SYSTEM drops comments but keeps the order of settings, so two settings mark the block's ends.
 */
#include "recovery/branch_server/gate.h"

#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "base/log.h"
#include "base/staged.h"
#include "postgres/conf.h"
#include "recovery/host/server_config.h"

#define MARKER "wal_c.until_script_succeeds"
#define FOLDER "closed-until-after-start-script-succeeds"
#define ACCESS_RULE "local all all trust\n"

err *gate_make(gate *out)
{
    *out = (gate){.fd = -1};
    TRY(scratch_directory_open("/tmp", "gate", &out->directory));
    TRY(file_open(out->directory.path, O_RDONLY | O_DIRECTORY, &out->fd));
    AUTO_FREE char *folder = str_format("/proc/%d/fd/%d/" FOLDER, (int)getpid(), out->fd);
    AUTO_FREE char *rules = path_join(folder, "hba.conf");
    TRY(dir_create_all(folder));
    TRY(file_replace(rules, ACCESS_RULE, sizeof ACCESS_RULE - 1));
    conf_append(&out->settings, MARKER, "begin");
    conf_append(&out->settings, "listen_addresses", "");
    conf_append(&out->settings, "unix_socket_directories", folder);
    conf_append(&out->settings, "hba_file", rules);
    conf_append(&out->settings, MARKER, "end");
    return NULL;
}

err *gate_lift(const char *data_directory)
{
    static const char closing[] = MARKER " = 'end'\n";
    AUTO_FREE char *path = path_join(data_directory, AUTOMATIC_CONFIG_FILE);
    AUTO_BUF buf text = {0};
    TRY(file_read_all(path, &text));
    const char *begin = strstr(buf_text(&text), MARKER " = 'begin'"),
               *end = begin ? strstr(begin, closing) : NULL;
    if (!end)
        return NULL;
    AUTO_FREE char *rest = str_format("%.*s%s", (int)(begin - text.data), text.data, end + strlen(closing));
    return file_replace(path, rest, strlen(rest));
}

void gate_free(gate *g)
{
    file_close(&g->fd);
    if (g->directory.path)
        log_and_free(LOG_WARNING, scratch_directory_close(&g->directory));
    buf_free(&g->settings);
}
