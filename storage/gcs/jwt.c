/* The signed claims by which a service account proves that it has its key. */
#include <openssl/err.h>
#include <openssl/evp.h>
#include <openssl/pem.h>

#include "storage/cloud/encoding.h"
#include "storage/gcs/login.h"

static void append_document(buf *out, const json_t *document)
{
    AUTO_BUF buf text = {0};
    json_print(document, 0, &text);
    base64_append_for_url(out, text.data, text.length);
}

static bool append_signature(buf *message, EVP_PKEY *key)
{
    size_t length = (size_t)EVP_PKEY_size(key);
    AUTO_FREE unsigned char *signature = mem_alloc(length);
    EVP_MD_CTX *context = mem_required(EVP_MD_CTX_new());
    bool ok =
        EVP_DigestSignInit(context, NULL, EVP_sha256(), NULL, key) == 1 &&
        EVP_DigestSign(context, signature, &length, (unsigned char *)message->data, message->length) == 1;
    EVP_MD_CTX_free(context);
    if (ok) {
        buf_putc(message, '.');
        base64_append_for_url(message, signature, length);
    }
    return ok;
}

err *jwt_sign(const json_t *claims, const char *private_key, const char *key_id, char **out)
{
    AUTO_JSON json_t *header = json_pack("{ss ss ss*}", "alg", "RS256", "typ", "JWT", "kid", key_id);
    AUTO_BUF buf message = {0};
    append_document(&message, header);
    buf_putc(&message, '.');
    append_document(&message, claims);

    BIO *text = mem_required(BIO_new_mem_buf(private_key, -1));
    /* With a passphrase given, OpenSSL does not ask the terminal for one. */
    EVP_PKEY *key = PEM_read_bio_PrivateKey(text, NULL, NULL, "");
    BIO_free(text);
    bool ok = key && EVP_PKEY_base_id(key) == EVP_PKEY_RSA && append_signature(&message, key);
    EVP_PKEY_free(key);
    ERR_clear_error();
    if (!ok)
        return err_new(ERR_INVALID, "its \"private_key\" is no RSA key in PEM form");
    *out = buf_take(&message);
    return NULL;
}
