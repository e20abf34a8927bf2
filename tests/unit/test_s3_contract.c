/* The store's contract where no command reaches it exactly, against a loopback server that reads from a
 * script. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <netinet/in.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/file.h"
#include "base/log.h"
#include "base/task.h"
#include "base/text.h"
#include "storage/store_impl.h"

#define REPLY(status, headers, body) "HTTP/1.1 " #status "\r\nConnection: close\r\n" headers "\r\n" body
#define WHOLE(etag, body) REPLY(200, "ETag: " etag "\r\nContent-Length: 10\r\n", body)
#define RANGE(etag, range, body) REPLY(206, "ETag: " etag "\r\nContent-Range: bytes " range "\r\n", body)
#define REFUSAL(status, code) REPLY(status, "", "<Error><Code>" code "</Code></Error>")
#define PAGE(entries, ending) REPLY(200, "", "<ListBucketResult>" entries ending "</ListBucketResult>")
#define ENTRY(key)                                                                                           \
    "<Contents><Key>p/" key                                                                                  \
    "</Key><Size>1</Size><LastModified>2026-01-31T09:30:00.000Z</LastModified></Contents>"
#define MORE(token) "<IsTruncated>true</IsTruncated><NextContinuationToken>" token "</NextContinuationToken>"
#define LAST "<IsTruncated>false</IsTruncated>"
#define ABSENT REPLY(404, "", "")
#define STORED REPLY(200, "ETag: e\r\n", "")

typedef struct {
    int listener;
    pthread_t thread;
    const char *const *replies; /* one for each connection; after the last, the server refuses everything */
    pthread_mutex_t lock;
    strings requests; /* under `lock` */
    label endpoint;
    store_config config;
    store *store;
    buf received;
    uint64_t size;
} scene;

static char *read_request(int fd)
{
    buf head = {0};
    char c = 0;
    while (!text_ends_with(buf_text(&head), "\r\n\r\n") && read(fd, &c, 1) == 1)
        buf_putc(&head, c);
    const char *length = strstr(buf_text(&head), "Content-Length:");
    for (long left = length ? strtol(strchr(length, ':') + 1, NULL, 10) : 0;
         left > 0 && read(fd, &c, 1) == 1;)
        left--;
    return buf_take(&head);
}

static void *serve(void *context)
{
    scene *s = context;
    for (int fd; (fd = accept(s->listener, NULL, NULL)) >= 0; close(fd)) {
        char *request = read_request(fd);
        pthread_mutex_lock(&s->lock);
        strings_add(&s->requests, request);
        const char *reply = *s->replies ? *s->replies++ : REFUSAL(400, "OffScript");
        pthread_mutex_unlock(&s->lock);
        send(fd, reply, strlen(reply), MSG_NOSIGNAL);
    }
    return NULL;
}

static int set_up(void **state)
{
    scene *s = *state = NEW(scene);
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    *s = (scene){.listener = socket(AF_INET, SOCK_STREAM, 0), .lock = PTHREAD_MUTEX_INITIALIZER};
    assert_int_equal(bind(s->listener, (struct sockaddr *)&address, sizeof address), 0);
    assert_int_equal(listen(s->listener, 8), 0);
    assert_int_equal(getsockname(s->listener, (struct sockaddr *)&address, &(socklen_t){sizeof address}), 0);
    s->endpoint = label_of("http://127.0.0.1:%d", ntohs(address.sin_port));
    s->config = (store_config){
        "s3://bkt/p", 30, 30,
        .s3 = {.endpoint = s->endpoint.text,
               .region = "here",
               .aws = {.access_key_id = "id", .secret_access_key = "secret", .ec2_metadata_disabled = true}}};
    assert_null(store_open(&s->config, &s->store));
    return pthread_create(&s->thread, NULL, serve, s);
}

static int tear_down(void **state)
{
    scene *s = *state;
    store_close(s->store);
    shutdown(s->listener, SHUT_RDWR);
    pthread_join(s->thread, NULL);
    file_close(&s->listener);
    strings_free(&s->requests);
    buf_free(&s->received);
    free(s);
    return 0;
}

static scene *play(void **state, const char *const *replies)
{
    scene *s = *state;
    pthread_mutex_lock(&s->lock);
    s->replies = replies;
    strings_free(&s->requests);
    pthread_mutex_unlock(&s->lock);
    buf_free(&s->received);
    return s;
}
#define PLAY(...) play(state, (const char *const[]){__VA_ARGS__, NULL})

static err *read_range(scene *s, uint64_t offset, uint64_t length)
{
    collector all = {&s->received, MIB};
    return store_read(s->store, "k", offset, length, collector_sink(&all), &s->size);
}

static void assert_fails(err *e, err_kind kind, const char *words)
{
    assert_non_null(e);
    if (!err_is(e, kind) || !strstr(err_message(e), words))
        fail_msg("unexpected error: %s", err_message(e));
    err_free(e);
}

static bool asked(const scene *s, size_t request, const char *words)
{
    assert_true(request < s->requests.count);
    return strstr(s->requests.items[request], words);
}

static void a_download_resumes_past_errors_and_short_ranges(void **state)
{
    scene *s = PLAY(WHOLE("v1", "012"), REFUSAL(503, "SlowDown"), RANGE("v1", "3-5/10", "345"),
                    RANGE("v1", "4-9/10", "456789"));
    assert_null(read_range(s, 0, STORE_TO_END));
    assert_string_equal(s->received.data, "0123456789");
    assert_true(asked(s, 2, "range: bytes=3-\r") && asked(s, 2, "if-match: v1\r"));
    assert_true(asked(s, 3, "range: bytes=6-\r"));
}

static void a_download_never_mixes_versions(void **state)
{
    static const char *const endings[] = {REFUSAL(412, "PreconditionFailed"), REFUSAL(404, "NoSuchKey"),
                                          REFUSAL(416, "InvalidRange"), RANGE("v2", "3-9/10", "defghij"),
                                          RANGE("v1", "3-4/5", "de")};
    for (size_t i = 0; i < COUNT_OF(endings); i++) {
        scene *s = PLAY(WHOLE("v1", "012"), endings[i]);
        assert_fails(read_range(s, 0, STORE_TO_END), ERR_TRANSIENT, "replaced or removed");
        assert_string_equal(s->received.data, "012");
    }
    assert_fails(read_range(PLAY(REPLY(200, "Content-Length: 10\r\n", "012")), 0, 10), ERR_TRANSIENT,
                 "no ETag");
}

static void an_object_that_is_read_whole_is_read_anew_if_it_changes(void **state)
{
    AUTO_BUF buf text = {0};
    buf_append(&text, "<", 1);
    scene *s = PLAY(WHOLE("v1", "012"), REFUSAL(412, "PreconditionFailed"), WHOLE("v2", "abcdefghij"));
    assert_null(store_get(s->store, "key", 11, &text));
    assert_string_equal(text.data, "<abcdefghij");
    s = PLAY(WHOLE("v1", "012"), REFUSAL(404, "NoSuchKey"), REFUSAL(404, "NoSuchKey"));
    assert_fails(store_get(s->store, "key", 99, &text), ERR_NOT_FOUND, "no such object");
    assert_string_equal(text.data, "<abcdefghij");
}

static void a_download_takes_only_the_range_that_was_asked_for(void **state)
{
    scene *s = PLAY(RANGE("v1", "3-4/10", "34"), WHOLE("v1", "0123456789"));
    assert_null(read_range(s, 2, 3));
    assert_string_equal(s->received.data, "234");
    assert_int_equal(s->size, 10);

    PLAY(REPLY(200, "", "01234"), RANGE("v1", "0-9/10", "0123456789"));
    assert_null(read_range(s, 0, STORE_TO_END));
    assert_string_equal(s->received.data, "0123456789");

    PLAY(REFUSAL(416, "InvalidRange"), REPLY(200, "Content-Length: 7\r\n", ""));
    assert_null(read_range(s, 7, 3));
    assert_int_equal(s->received.length, 0);
    assert_int_equal(s->size, 7);
}

static err *refuse(void *context, const void *data, size_t length)
{
    (void)context, (void)data, (void)length;
    return err_new(ERR_TRANSIENT, "the sink's own");
}

static void an_error_of_the_sink_is_final(void **state)
{
    scene *s = PLAY(WHOLE("v1", "0123456789"));
    assert_fails(store_read(s->store, "k", 0, 10, (sink){refuse, NULL}, NULL), ERR_TRANSIENT,
                 "the sink's own");
    assert_int_equal(s->requests.count, 1);
}

static void only_no_such_key_proves_absence(void **state)
{
    assert_fails(read_range(PLAY(REFUSAL(404, "NoSuchKey")), 0, 1), ERR_NOT_FOUND, "no such object");
    assert_fails(read_range(PLAY(REFUSAL(404, "NoSuchBucket")), 0, 1), ERR_INVALID, "NoSuchBucket");
    assert_fails(read_range(PLAY(REPLY(404, "", "<html>Not here</html>")), 0, 1), ERR_INVALID, "404");
    assert_fails(read_range(PLAY(REFUSAL(403, "NoSuchKey")), 0, 1), ERR_DENIED, "403");
    assert_fails(read_range(PLAY(REPLY(404, "", "<Error><Code>NoSuchKey</Code>")), 0, 1), ERR_SYSTEM,
                 "OffScript");
}

static void a_refused_head_is_explained_by_a_get(void **state)
{
    bool exists = false;
    scene *s = PLAY(REPLY(400, "", ""), REPLY(400, "", "<Error><Region>there</Region></Error>"),
                    RANGE("v1", "0-0/10", "0"), WHOLE("v1", ""));
    assert_null(store_exists(s->store, "k", &exists));
    assert_true(exists && asked(s, 3, "/there/s3/"));
    PLAY(REPLY(403, "", ""), REFUSAL(403, "SignatureDoesNotMatch"));
    assert_fails(store_exists(s->store, "k", &exists), ERR_DENIED, "SignatureDoesNotMatch");
}

static void misplaced_trust_in_conditions_overwrites_nothing(void **state)
{
    scene *s = PLAY(REFUSAL(501, "NotImplemented"), REFUSAL(501, "NotImplemented"), ABSENT, STORED);
    store_trust_conditional_writes(s->store);
    assert_null(store_create_bytes(s->store, "k", "x", 1));
    assert_true(asked(s, 2, "HEAD") && asked(s, 3, "content-md5") && !asked(s, 3, "if-none-match"));
    assert_false(s->store->conditional_writes_trusted);

    store_trust_conditional_writes(s->store);
    PLAY(WHOLE("v1", ""));
    assert_fails(store_create_bytes(s->store, "k", "x", 1), ERR_CONFLICT, "exists");
    assert_true(asked(s, 0, "HEAD"));
}

static void a_refusal_for_another_reason_teaches_nothing(void **state)
{
    scene *s = PLAY(REFUSAL(501, "NotImplemented"), REFUSAL(501, "NotImplemented"), ABSENT,
                    REFUSAL(501, "NotImplemented"), STORED);
    store_trust_conditional_writes(s->store);
    assert_fails(store_create_bytes(s->store, "k", "x", 1), ERR_SYSTEM, "NotImplemented");
    assert_null(store_create_bytes(s->store, "k", "x", 1));
    assert_true(asked(s, 4, "if-none-match: *") && asked(s, 4, "x-amz-checksum-crc32c: "));
}

static void md5_goes_only_once_the_crc_was_echoed(void **state)
{
    scene *s = PLAY(REPLY(200, "ETag: e\r\nx-amz-checksum-crc32c: 4waSgw==\r\n", ""), STORED, STORED);
    for (int i = 0; i < 3; i++)
        assert_null(store_replace(s->store, "k", "123456789", 9));
    assert_true(asked(s, 0, "content-md5: JfnnlDI7RTiF9RgfG2JNCw==") && asked(s, 0, "crc32c: 4waSgw=="));
    assert_true(!asked(s, 1, "content-md5") && asked(s, 1, "crc32c: 4waSgw=="));
    assert_true(asked(s, 2, "content-md5") && !asked(s, 2, "crc32c"));
}

static void garage_s_words_for_wrong_keys_are_understood(void **state)
{
#define DENIED(words) REPLY(403, "", "<Error><Code>AccessDenied</Code><Message>" words "</Message></Error>")
    assert_fails(read_range(PLAY(DENIED("Forbidden: No such key: id")), 0, 1), ERR_DENIED,
                 "InvalidAccessKeyId");
    assert_fails(read_range(PLAY(DENIED("Forbidden: Invalid signature")), 0, 1), ERR_DENIED,
                 "SignatureDoesNotMatch");
    assert_fails(read_range(PLAY(DENIED("Forbidden: Operation is not allowed")), 0, 1), ERR_DENIED,
                 "AccessDenied");
}

static void a_bare_200_proves_no_write(void **state)
{
    scene *s = PLAY(REPLY(200, "", "<html>Please sign in</html>"),
                    REPLY(200, "ETag: e\r\nx-amz-checksum-crc32c: AAAAAA==\r\n", ""));
    assert_fails(store_replace(s->store, "k", "x", 1), ERR_INVALID, "no ETag");
    assert_fails(store_replace(s->store, "k", "x", 1), ERR_CORRUPT, "CRC-32C");
}

static void a_missing_or_short_part_is_never_committed(void **state)
{
    scene *s =
        PLAY(REPLY(200, "",
                   "<InitiateMultipartUploadResult><UploadId>u</UploadId></InitiateMultipartUploadResult>"),
             STORED, ABSENT, STORED, ABSENT, REPLY(204, "", ""));
    store_trust_conditional_writes(s->store);
    multipart *m = NULL;
    assert_null(multipart_begin(s->store, "k", 2, &m));
    assert_null(multipart_send(m, 1, &(struct iovec){"x", 1}, 1));
    assert_fails(multipart_commit(m, 2), ERR_INVALID, "never sent");
    assert_null(multipart_send(m, 0, &(struct iovec){"x", 1}, 1));
    assert_fails(multipart_commit(m, 2), ERR_INVALID, "has 1 bytes");
    multipart_free(m);
    assert_true(asked(s, 5, "DELETE /bkt/p/k?uploadId=u "));
}

static void assert_lists(scene *s, store_query query, const char *expected)
{
    AUTO_LISTING store_listing listing = {0};
    AUTO_BUF buf keys = {0};
    assert_null(store_list(s->store, &query, &listing));
    VEC_EACH (object, &listing)
        buf_printf(&keys, "%s ", object->key);
    assert_string_equal(buf_text(&keys), expected);
}

static void listings_go_on_through_empty_and_unordered_pages(void **state)
{
    assert_lists(PLAY(PAGE(ENTRY("") ENTRY("d/x"), MORE("1")), PAGE("", MORE("2")), PAGE(ENTRY("d.x"), LAST)),
                 (store_query){.prefix = ""}, "d.x d/x ");
    assert_lists(PLAY(PAGE(ENTRY("a"), MORE("1")), PAGE(ENTRY("b") ENTRY("c") ENTRY("d"), MORE("2"))),
                 (store_query){.prefix = "", .start_after = "b", .limit = 1}, "c ");
}

static void a_doubtful_listing_is_an_error(void **state)
{
    static const char *const endings[] = {
        PAGE(ENTRY("a"), MORE("2")), PAGE(ENTRY("a"), LAST),
        PAGE("", MORE("1")),         PAGE(ENTRY("b"), "<IsTruncated>true</IsTruncated>"),
        PAGE(ENTRY("b"), ""),        PAGE("<Contents><Key>q</Key></Contents>", LAST)};
    for (size_t i = 0; i < COUNT_OF(endings); i++) {
        scene *s = PLAY(PAGE(ENTRY("a"), MORE("1")), endings[i]);
        store_listing listing = {0};
        assert_fails(store_list(s->store, &(store_query){.prefix = ""}, &listing), ERR_SYSTEM,
                     "cannot be completed");
    }
}

int main(void)
{
    log_set_level(LOG_ERROR);
    setenv("no_proxy", "*", 1);
#define SCENE(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)
    const struct CMUnitTest tests[] = {
        SCENE(a_download_resumes_past_errors_and_short_ranges),
        SCENE(a_download_never_mixes_versions),
        SCENE(an_object_that_is_read_whole_is_read_anew_if_it_changes),
        SCENE(a_download_takes_only_the_range_that_was_asked_for),
        SCENE(an_error_of_the_sink_is_final),
        SCENE(only_no_such_key_proves_absence),
        SCENE(a_refused_head_is_explained_by_a_get),
        SCENE(misplaced_trust_in_conditions_overwrites_nothing),
        SCENE(a_refusal_for_another_reason_teaches_nothing),
        SCENE(md5_goes_only_once_the_crc_was_echoed),
        SCENE(garage_s_words_for_wrong_keys_are_understood),
        SCENE(a_bare_200_proves_no_write),
        SCENE(a_missing_or_short_part_is_never_committed),
        SCENE(listings_go_on_through_empty_and_unordered_pages),
        SCENE(a_doubtful_listing_is_an_error),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
