#include "storage/sftp/address.h"

#include <string.h>

#include "base/text.h"
#include "base/units.h"

#define NAME_CHARACTERS TEXT_ALPHANUMERIC "._-"
#define FORM_HINT "write ssh://host/path, or ssh://user@host:port/path"

static err *parse_port(const char *text, unsigned *port)
{
    uint64_t number = 0;
    if (!err_succeeded(parse_number(text, &number)) || number < 1 || number > UINT16_MAX)
        return err_hint(err_new(ERR_INVALID, "\"%s\" is not a port", text), FORM_HINT);
    *port = (unsigned)number;
    return NULL;
}

static err *parse_authority(char *text, sftp_address *out)
{
    char *at = strrchr(text, '@'), *host = at ? at + 1 : text;
    if (at)
        str_replace(&out->user, str_copy_n(text, (size_t)(at - text)));
    if (out->user && strchr(out->user, ':'))
        return err_hint(err_new(ERR_INVALID, "the address holds a password"), "put it in SSH_PASSWORD");
    char *bracket = *host == '[' ? strchr(host, ']') : NULL, *colon = strchr(bracket ? bracket : host, ':');
    if (colon) {
        *colon = '\0';
        TRY(parse_port(colon + 1, &out->port));
    }
    out->host = bracket ? str_copy_n(host + 1, (size_t)(bracket - host - 1)) : str_copy(host);
    /* ssh may hand both names to a shell, through the user's ProxyCommand. */
    if (*out->host == '-' || !text_consists_of(out->host, NAME_CHARACTERS ":"))
        return err_hint(err_new(ERR_INVALID, "\"%s\" is not the name of a host", out->host), FORM_HINT);
    if (out->user && (*out->user == '-' || !text_consists_of(out->user, NAME_CHARACTERS "@+")))
        return err_new(ERR_INVALID, "\"%s\" is not the name of a user", out->user);
    return NULL;
}

err *sftp_address_parse(const store_config *config, sftp_address *out)
{
    const char *rest = strstr(config->location, "://") + strlen("://"), *path = rest + strcspn(rest, "/");
    AUTO_FREE char *authority = str_copy_n(rest, (size_t)(path - rest));
    *out = (sftp_address){.user = str_copy(config->ssh.username), .port = config->ssh.port};
    TRY(parse_authority(authority, out));
    path += text_starts_with(path, "/~/") ? strlen("/~/") : 0;
    size_t length = strlen(path);
    while (length > 0 && path[length - 1] == '/')
        length--;
    out->root = str_copy_n(path, length);
    return length > 0 ? NULL : err_hint(err_new(ERR_INVALID, "the address names no directory"), FORM_HINT);
}

void sftp_address_free(sftp_address *address)
{
    free(address->user);
    free(address->host);
    free(address->root);
}

/* ssh expands % and ${} in a path, and splits it at spaces unless it is quoted. */
static err *add_path(strings *arguments, const char *option, const char *path)
{
    if (!path)
        return NULL;
    if (strpbrk(path, "\"\\\n") || strstr(path, "${"))
        return err_new(ERR_INVALID,
                       "ssh cannot be given the path \"%s\": it has a quote, a backslash or \"${\"", path);
    buf text = {0};
    buf_printf(&text, "-o%s=\"", option);
    for (; *path; path++)
        buf_append(&text, *path == '%' ? "%%" : path, *path == '%' ? 2 : 1);
    buf_putc(&text, '"');
    strings_add(arguments, buf_take(&text));
    return NULL;
}

err *sftp_ssh_arguments(const sftp_address *address, const store_config *config, strings *out)
{
    /* These outrank the user's configuration. Sessions that shared a connection would also share its speed.
     */
    static const char *const always[] = {
        "ssh",
        "-oStrictHostKeyChecking=yes",
        "-oNoHostAuthenticationForLocalhost=no",
        "-oControlPath=none",
        "-oClearAllForwardings=yes",
        "-oForwardAgent=no",
        "-oForwardX11=no",
        "-oPermitLocalCommand=no",
        "-oRemoteCommand=none",
        "-oRequestTTY=no",
        "-oCompression=no",
        "-oNumberOfPasswordPrompts=1",
        "-oServerAliveInterval=30", /* or a firewall may drop idle connections unseen */
        "-oLogLevel=ERROR"};
    const ssh_config *ssh = &config->ssh;
    for (size_t i = 0; i < COUNT_OF(always); i++)
        strings_add(out, str_copy(always[i]));
    strings_add(out, str_format("-oBatchMode=%s", ssh->password ? "no" : "yes"));
    if (ssh->config_path)
        strings_add(out, str_format("-F%s", ssh->config_path));
    if (address->port)
        strings_add(out, str_format("-p%u", address->port));
    if (address->user)
        strings_add(out, str_format("-l%s", address->user));
    if (ssh->private_key_path)
        strings_add(out, str_copy("-oIdentitiesOnly=yes"));
    TRY(add_path(out, "IdentityFile", ssh->private_key_path));
    TRY(add_path(out, "UserKnownHostsFile", ssh->known_hosts_path));
    const char *const last[] = {"-s", "--", address->host, "sftp"};
    for (size_t i = 0; i < COUNT_OF(last); i++)
        strings_add(out, str_copy(last[i]));
    return NULL;
}
