#include "backup/catalog/permanence.h"

#include "backup/catalog/catalog.h"
#include "backup/format/layout.h"

#define MARK "is_permanent"

err *backup_is_permanent(archive *a, const char *backup, bool *permanent)
{
    AUTO_JSON json_t *metadata = NULL;
    TRY(catalog_metadata(a, backup, &metadata));
    *permanent = json_is_true(json_object_get(metadata, MARK));
    return NULL;
}

err *backup_set_permanent(archive *a, const char *backup, bool permanent)
{
    AUTO_JSON json_t *metadata = NULL;
    TRY(catalog_metadata(a, backup, &metadata));
    if (json_is_true(json_object_get(metadata, MARK)) == permanent)
        return NULL;
    AUTO_FREE char *key = backup_key(backup, "metadata.json");
    AUTO_BUF buf text = {0};
    json_object_set_new(metadata, MARK, json_boolean(permanent));
    json_print(metadata, 0, &text);
    return store_replace(a->store, key, text.data, text.length);
}
