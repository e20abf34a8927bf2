#include "backup/format/tar_reader.h"

#include <limits.h>

#include "backup/format/tar_fields.h"
#include "base/text.h"
#include "base/units.h"

#define LARGEST_EXTENSION MIB
/* Of extended headers before an entry, or of zeros after the last. */
#define LONGEST_GAP (4 * MIB)
#define NO_SIZE UINT64_MAX

struct tar_reader {
    buf gathered;   /* a header block, or an extension's content */
    char extension; /* the type of the one being gathered, or 0 */
    size_t extension_size;
    uint64_t content_left;
    size_t padding_left;
    unsigned zero_blocks;
    size_t gap;

    /* What extensions say of the next entry. */
    bool extended;
    char *next_name, *next_target;
    uint64_t next_size;

    char *name, *target;
};

tar_reader *tar_reader_new(void)
{
    tar_reader *r = NEW(tar_reader);
    r->next_size = NO_SIZE;
    return r;
}

static err *damaged(const char *what)
{
    return err_new(ERR_CORRUPT, "the tar stream %s", what);
}

/* Octal between spaces or NULs, or GNU's base 256. */
static bool read_number(const char *field, size_t width, uint64_t *value)
{
    size_t at = 0;
    *value = 0;
    if ((uint8_t)field[0] == 0x80) {
        for (at = 1; at < width && *value >> 55 == 0; at++)
            *value = *value << 8 | (uint8_t)field[at];
        return at == width;
    }
    while (at < width && field[at] == ' ')
        at++;
    for (; at < width && field[at] >= '0' && field[at] <= '7'; at++)
        *value = *value * 8 + (uint64_t)(field[at] - '0');
    while (at < width && (field[at] == ' ' || field[at] == '\0'))
        at++;
    return at == width;
}

err *tar_normalise_name(const char *given, char **name)
{
    AUTO_BUF buf clean = {0};
    for (const char *at = given; *(at += strspn(at, "/"));) {
        size_t length = strcspn(at, "/");
        if (length == 2 && text_starts_with(at, ".."))
            return err_new(ERR_CORRUPT, "the tar entry \"%s\" leads out of its directory", given);
        if (length > 1 || *at != '.')
            buf_printf(&clean, "%s%.*s", clean.length ? "/" : "", (int)length, at);
        at += length;
    }
    if (clean.length >= PATH_MAX)
        return damaged("has a name that is too long");
    str_replace(name, buf_take(&clean));
    return NULL;
}

static err *take_pax_value(tar_reader *r, const char *key, const char *value)
{
    bool is_name = text_equal(key, "path"), is_target = text_equal(key, "linkpath");
    bool is_size = text_equal(key, "size");
    if (text_starts_with(key, "GNU.sparse."))
        return damaged("has a sparse file, which wal-c cannot read");
    if (r->extension == 'g' && (is_name || is_target || is_size))
        return damaged("gives all entries one name or size");
    if (is_name || is_target)
        str_replace(is_name ? &r->next_name : &r->next_target, str_copy(value));
    if (!is_size)
        return NULL;
    if (!*value || value[strspn(value, "0123456789")] || strlen(value) > 18)
        return damaged("has an impossible size");
    r->next_size = strtoull(value, NULL, 10);
    return NULL;
}

/* Records are "LENGTH key=value\n". Those of extended attributes may hold any bytes. */
static err *read_pax(tar_reader *r)
{
    for (char *at = r->gathered.data, *end = at + r->gathered.length; at < end;) {
        size_t digits = strspn(at, "0123456789"), length = digits < 9 ? strtoul(at, NULL, 10) : 0;
        if (at[digits] != ' ' || length < digits + 4 || length > (size_t)(end - at) || at[length - 1] != '\n')
            return damaged("has a malformed PAX record");
        char *key = at + digits + 1;
        at += length;
        at[-1] = '\0';
        char *equals = strchr(key, '=');
        if (!equals || (equals + strlen(equals) != at - 1 && !strstr(key, ".xattr.")))
            return damaged("has a malformed PAX record");
        *equals = '\0';
        TRY(take_pax_value(r, key, equals + 1));
    }
    return NULL;
}

static err *read_extension(tar_reader *r)
{
    err *e = NULL;
    if (r->extension == 'L' || r->extension == 'K')
        str_replace(r->extension == 'L' ? &r->next_name : &r->next_target, str_copy(buf_text(&r->gathered)));
    else if (r->gathered.length > 0)
        e = read_pax(r);
    r->extended |= r->extension != 'g';
    r->padding_left = round_up(r->extension_size, TAR_BLOCK) - r->extension_size;
    r->extension = 0;
    return e;
}

/* GNU's format keeps other things where POSIX has the prefix. */
static char *name_in(const char *block)
{
    bool has_prefix = block[TAR_MAGIC + 5] == '\0' && block[TAR_PREFIX];
    return str_format("%.*s%s%.*s", has_prefix ? TAR_PREFIX_ROOM : 0, block + TAR_PREFIX,
                      has_prefix ? "/" : "", TAR_NAME_ROOM, block + TAR_NAME);
}

static err *read_entry(tar_reader *r, const char *block, uint64_t size, tar_event *event)
{
    AUTO_FREE char *given = r->next_name ? r->next_name : name_in(block);
    str_replace(&r->target, r->next_target ? r->next_target : str_copy_n(block + TAR_TARGET, TAR_NAME_ROOM));
    size = r->next_size == NO_SIZE ? size : r->next_size;
    r->next_name = r->next_target = NULL;
    r->next_size = NO_SIZE;
    r->extended = false;
    r->gap = 0;
    TRY(tar_normalise_name(given, &r->name));

    char type = block[TAR_TYPE];
    bool is_file = type == '0' || type == '\0';
    uint64_t mode = 0, modified = 0;
    if (!is_file && type != '5' && type != '2' && type != '6')
        return err_new(ERR_CORRUPT, "the tar entry \"%s\" is neither a file nor a directory", given);
    if (!read_number(block + TAR_MODE, 8, &mode) || (!is_file && size > 0) || (type != '5' && !*r->name) ||
        (is_file && text_ends_with(given, "/")))
        return err_new(ERR_CORRUPT, "the tar entry \"%s\" is malformed", given);
    if (!read_number(block + TAR_TIME, 12, &modified))
        modified = 0; /* before 1970 */
    *event = (tar_event){.kind = is_file || type == '5' ? TAR_ENTRY : TAR_LINK,
                         .entry = {r->name, type == '5', (uint32_t)(mode & 0777), size, (int64_t)modified},
                         .link_target = r->target,
                         .had_leading_slash = *given == '/'};
    r->content_left = size;
    r->padding_left = round_up(size, TAR_BLOCK) - size;
    return NULL;
}

static err *read_header(tar_reader *r, tar_event *event)
{
    const char *block = r->gathered.data;
    if (!block[0] && memcmp(block, block + 1, TAR_BLOCK - 1) == 0) {
        r->zero_blocks = MIN(r->zero_blocks + 1, 2);
        return NULL;
    }
    uint64_t sum = 0, size = 0;
    if (r->zero_blocks > 0)
        return damaged("goes on after its end");
    if (!read_number(block + TAR_SUM, 8, &sum) || sum != tar_header_sum(block))
        return damaged("has a header that fails its checksum");
    if (memcmp(block + TAR_MAGIC, "ustar", 5) != 0 || !read_number(block + TAR_SIZE, 12, &size))
        return damaged("has a malformed header");
    if (!block[TAR_TYPE] || !strchr("xgLK", block[TAR_TYPE]))
        return read_entry(r, block, size, event);
    if (size > LARGEST_EXTENSION)
        return damaged("has an extended header that is too large");
    r->extension = block[TAR_TYPE];
    r->extension_size = size;
    return NULL;
}

err *tar_reader_next(tar_reader *r, wire *input, tar_event *event)
{
    *event = (tar_event){0};
    while (input->left > 0 && event->kind == TAR_NEEDS_INPUT) {
        if (r->content_left > 0) {
            size_t length = MIN(r->content_left, input->left);
            r->content_left -= length;
            *event = (tar_event){.kind = TAR_CONTENT, .data = wire_take(input, length), .length = length};
        } else if (r->padding_left > 0) {
            size_t length = MIN(r->padding_left, input->left);
            r->padding_left -= length;
            wire_take(input, length);
        } else {
            size_t wanted = r->extension ? r->extension_size : TAR_BLOCK;
            size_t length = MIN(wanted - r->gathered.length, input->left);
            buf_append(&r->gathered, wire_take(input, length), length);
            if (r->gathered.length < wanted)
                break;
            if ((r->gap += wanted) > LONGEST_GAP)
                return damaged("goes on for more than 4 MiB without an entry");
            TRY(r->extension ? read_extension(r) : read_header(r, event));
            buf_truncate(&r->gathered, 0);
        }
    }
    return NULL;
}

err *tar_reader_end(const tar_reader *r, bool closed)
{
    bool between = r->content_left == 0 && r->gathered.length == 0 && !r->extension && !r->extended;
    return between && (!closed || r->zero_blocks == 2) ? NULL : damaged("is cut short");
}

void tar_reader_free(tar_reader *r)
{
    if (!r)
        return;
    buf_free(&r->gathered);
    free(r->next_name);
    free(r->next_target);
    free(r->name);
    free(r->target);
    free(r);
}
