/* The first line is "<<COUNT>>". Each other has a database, tablespace, file number, fork and block. */
#include "postgres/prewarm.h"

#include "base/buf.h"

#define DEFAULT_TABLESPACE 1663
#define SHARED_TABLESPACE 1664

static void end_line(prewarm_reader *r)
{
    const uint64_t *f = r->fields;
    if (!r->is_malformed && r->has_digit && r->field == COUNT_OF(r->fields) - 1 && f[3] <= FORK_INIT)
        r->visit(r->context, &(prewarm_page){(uint32_t)f[0], (uint32_t)f[1], (uint32_t)f[2],
                                             (relation_fork)f[3], (uint32_t)f[4]});
    *r = (prewarm_reader){r->visit, r->context};
}

void prewarm_read(prewarm_reader *r, const uint8_t *bytes, size_t length)
{
    for (const uint8_t *c = bytes; c < bytes + length; c++) {
        if (*c == '\n') {
            end_line(r);
        } else if (*c >= '0' && *c <= '9' && !r->is_malformed) {
            r->fields[r->field] = r->fields[r->field] * 10 + (uint64_t)(*c - '0');
            r->has_digit = true;
            r->is_malformed = r->fields[r->field] > UINT32_MAX;
        } else if (*c == ',' && r->has_digit && r->field + 1 < COUNT_OF(r->fields)) {
            r->field++;
            r->has_digit = false;
        } else {
            r->is_malformed = true;
        }
    }
}

char *prewarm_page_path(const prewarm_page *page, const char *tablespace_folder, uint32_t pages_per_file)
{
    static const char *const suffixes[] = {"", "_fsm", "_vm", "_init"};
    buf path = {0};
    if (page->tablespace == SHARED_TABLESPACE)
        buf_puts(&path, "global");
    else if (page->tablespace == DEFAULT_TABLESPACE)
        buf_printf(&path, "base/%u", page->database);
    else
        buf_printf(&path, "pg_tblspc/%u/%s/%u", page->tablespace, tablespace_folder, page->database);
    buf_printf(&path, "/%u%s", page->node, suffixes[page->fork]);
    if (page->block >= pages_per_file)
        buf_printf(&path, ".%u", page->block / pages_per_file);
    return buf_take(&path);
}
