#include "backup/unpack/tablespace_spec.h"

#include <string.h>

#include "base/file.h"
#include "base/text.h"

static err *move_tablespace(const json_t *spec, const char *oid, destination *d)
{
    const char *location = json_member_text(json_object_get(spec, oid), "loc");
    if (!location || *location != '/')
        return err_new(ERR_INVALID, "tablespace %s has no \"loc\" that is an absolute path", oid);
    VEC_EACH (place, &d->tablespaces) {
        if (!text_equal(path_base(place->link), oid))
            continue;
        str_replace(&place->location, path_absolute(location));
        return NULL;
    }
    return err_new(ERR_INVALID, "the backup has no tablespace %s", oid);
}

static err *apply(const buf *text, destination *d)
{
    AUTO_JSON json_t *spec = NULL;
    TRY(err_as(ERR_INVALID, json_parse(text, &spec)));
    const json_t *oids = json_object_get(spec, "tablespaces");
    if (!json_is_array(oids))
        return err_new(ERR_INVALID, "it has no list named \"tablespaces\"");
    for (size_t i = 0; i < json_array_size(oids); i++) {
        const char *oid = json_string_value(json_array_get(oids, i));
        TRY(oid ? move_tablespace(spec, oid, d) : err_new(ERR_INVALID, "an OID is not in quotes"));
    }
    return NULL;
}

err *tablespace_spec_apply(const char *path, destination *d)
{
    AUTO_BUF buf text = {0};
    TRY(file_read_all(path, &text));
    if (text_starts_with(buf_text(&text), BYTE_ORDER_MARK))
        memset(text.data, ' ', strlen(BYTE_ORDER_MARK));
    return err_wrap(apply(&text, d), "\"%s\"", path);
}
