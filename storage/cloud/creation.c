#include "storage/cloud/creation.h"

#include "base/hash.h"
#include "base/text.h"

label creation_new_token(void)
{
    return label_of("%016jx%016jx", (uintmax_t)random64(), (uintmax_t)random64());
}

err *creation_look(cloud_creation *c)
{
    cloud_store *cloud = c->call->cloud;
    cloud_object object;
    TRY(cloud->dialect->inspect(cloud, c->call->key, &object));
    c->done = object.exists && text_equal(object.writer.text, c->token->text);
    return c->conditional && object.exists && !c->done ? err_new(ERR_CONFLICT, "it exists already") : NULL;
}

err *creation_run(cloud_creation *c, creation_reaction react)
{
    while (!c->done) {
        err *refusal = cloud_attempt(c->call);
        err *final = react(c, &refusal);
        if (final || c->done) {
            err_free(refusal);
            return final;
        }
        if (refusal && !cloud_retry_after(c->call, &refusal))
            return refusal;
    }
    return NULL;
}
