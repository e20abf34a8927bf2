#include "storage/cloud/pieces.h"

void pieces_record(sent_pieces *pieces, unsigned number, sent_piece sent)
{
    pthread_mutex_lock(&pieces->lock);
    while (pieces->by_number.count <= number)
        VEC_PUSH(&pieces->by_number, (sent_piece){0});
    free(pieces->by_number.items[number].name);
    pieces->by_number.items[number] = sent;
    pthread_mutex_unlock(&pieces->lock);
}

err *pieces_check(const sent_pieces *pieces, unsigned count)
{
    for (unsigned i = 0; i < count; i++) {
        const sent_piece *p = i < pieces->by_number.count ? &pieces->by_number.items[i] : NULL;
        if (!p || !p->name)
            return err_new(ERR_INVALID, "piece %u was never sent", i + 1);
        if (i + 1 < count && p->size != pieces->piece_size)
            return err_new(ERR_INVALID, "piece %u has %ju bytes, not %zu", i + 1, (uintmax_t)p->size,
                           pieces->piece_size);
    }
    return NULL;
}

void pieces_free(sent_pieces *pieces)
{
    VEC_EACH (p, &pieces->by_number)
        free(p->name);
    VEC_FREE(&pieces->by_number);
    pthread_mutex_destroy(&pieces->lock);
}
