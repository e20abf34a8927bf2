#include "upkeep/retention/holds.h"

#include "base/text.h"
#include "recovery/instant/state.h"

static err *refuse_living(const fill_hold *held)
{
    fill_status fill;
    const char *directory = held->place.data_directory;
    if (!directory || !err_succeeded(fill_status_read(directory, &fill)) || fill.hold_id != held->id)
        return NULL;
    AUTO_FREE char *word = text_shell_word(directory);
    return err_hint(
        err_new(ERR_CONFLICT, "\"%s\" is still here, and needs backup %s", directory, held->backup),
        "`wal-c fill %s` makes it whole, and `wal-c discard %s` removes a copy; each ends the hold", word,
        word);
}

err *delete_hold(archive *a, const char *name, bool confirm, fill_holds *out)
{
    AUTO_FILL_HOLDS fill_holds all = {0};
    TRY(archive_owner(a, &(cluster_identity){0}));
    TRY(fill_holds_list(a, &all));
    VEC_EACH (held, &all) {
        if (!text_equal(fill_hold_name(held->id).text, name))
            continue;
        VEC_PUSH(out, *held);
        *held = (fill_hold){0};
    }
    if (out->count == 0)
        return err_hint(err_new(ERR_NOT_FOUND, "there is no hold named \"%s\"", name),
                        "`wal-c status` shows the holds");
    TRY(refuse_living(out->items));
    /* Credentials that have changed may have stored it in two archives. */
    VEC_EACH (held, out)
        TRY(confirm ? fill_hold_give_up(a, held) : NULL);
    return NULL;
}
