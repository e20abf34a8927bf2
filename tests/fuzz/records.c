/* The parsers of what an archive records about its writers and its WAL. */
#include "archive/findings.h"
#include "archive/mirror_list.h"
#include "archive/predecessor.h"
#include "archive/terms.h"
#include "archive/wal_marks.h"
#include "base/text.h"
#include "tests/fuzz/target.h"
#include "upkeep/mirror/settled.h"
#include "upkeep/retention/rules.h"
#include "wal/objects/stamp.h"

static void parse_stamp(buf *input)
{
    wal_stamp stamp;
    err_free(stamp_parse(input, &stamp));
}

static void stamp_seed(unsigned number, buf *out)
{
    if (number == 0)
        stamp_append(&(wal_stamp){1, true, 2, true, 3}, CODEC_ZSTD, out);
}

SEEDS(term_seeds, "{\"origin\":\"vacant\",\"timeline\":2,\"newest_timeline\":2,\"watched\":true,"
                  "\"began\":\"2026-01-31T09:30:00.25Z\",\"clock_offset_us\":-5,\"host\":\"db1\","
                  "\"data_directory\":\"/pg\",\"heads\":[{\"timeline\":1,\"end\":\"0/3000000\"}]}")

static void parse_term(buf *input)
{
    term t = {0};
    AUTO_JSON json_t *record = NULL;
    err_free(json_parse(input, &record));
    err_free(term_decode(record, &t));
    term_free(&t);
}

SEEDS(key_seeds, "000000010000000000000002.00000028.minimal", "000000010000000000000002.00000000.whole",
      FINDINGS_FOLDER "damaged-backup-00000000000000ff.json",
      FINDINGS_FOLDER "damaged-segment-00000001-0000000001000000-0000000002000000.json",
      TERMS_FOLDER "0000000002.json", TERMS_FOLDER "split-0-1-2")

static void parse_keys(buf *input)
{
    const char *key = buf_text(input);
    wal_mark mark;
    stored_finding finding;
    if (wal_mark_parse(key, &mark))
        wal_mark_position(&mark, MIB);
    if (finding_parse_key(key, &finding)) {
        AUTO_FREE char *again = finding_key(&finding);
        require(text_equal(again, key));
    }
    term_key_is_lasting(key);
}

SEEDS(policy_seeds,
      "{\"version\":3,\"changed\":\"2026-01-31T09:30:00Z\",\"entries\":{\"keep-full\":\"2\","
      "\"keep-wal\":\"14d\",\"s3-retention-period\":\"30d\",\"s3-sse\":\"aws:kms\",\"later\":[1]}}")

static void parse_policy(buf *input)
{
    json_t *record = NULL;
    err_free(json_parse(input, &record));
    err_free(policy_check_record(record));
    policy_changed(record);
    AUTO_POLICY policy_in_force policy =
        policy_resolve(&(host_policy){.own[POLICY_KEEP_DAILY] = "7"}, record);
    require(!policy.text[POLICY_KEEP_WAL] && policy.source[POLICY_KEEP_DAILY] == POLICY_FROM_HOST);
    retention_policy retention;
    err_free(retention_rules_parse(&policy, &retention));
    s3_config config = {0};
    AUTO_OBJECT_RULES object_rules rules = {0};
    policy_configure_store(&policy, &config);
    err_free(object_rules_parse(&config, &rules));
}

SEEDS(predecessor_seeds, "{\"archive\":\"s3://backups/prod\",\"system_identifier\":7,\"major_version\":15,"
                         "\"time\":\"2026-01-31T09:30:00Z\"}")

static void parse_predecessor(buf *input)
{
    predecessor p = {0};
    AUTO_JSON json_t *record = NULL;
    err_free(json_parse(input, &record));
    err_free(predecessor_decode(record, &p));
    json_decref(predecessor_json(&p));
    predecessor_free(&p);
}

SEEDS(mirror_list_seeds, "s3://west/prod", "west=gs://west/prod, /etc/wal-c/vault.conf,/mnt/a=b", "none")

/* Every host must read the same list from the text that the policy stores. */
static void parse_mirror_list(buf *input)
{
    AUTO_NAMED_PLACES named_places places = {0}, again = {0};
    if (!err_succeeded(named_places_parse(buf_text(input), &places)))
        return;
    AUTO_FREE char *text = named_places_text(&places);
    require(err_succeeded(named_places_parse(text, &again)) && again.count == places.count);
    for (size_t i = 0; i < places.count; i++)
        require(text_equal(places.items[i].name, again.items[i].name) &&
                text_equal(places.items[i].place, again.items[i].place));
}

SEEDS(settled_seeds, "{\"wal\":[{\"timeline\":1,\"from\":\"0/0\",\"until\":\"0/3000000\"}],"
                     "\"backups\":[\"base_000000010000000000000002\"],\"had\":[\"base_1\",2]}")

static void parse_settled(buf *input)
{
    AUTO_SETTLED settled_record settled = {0};
    AUTO_JSON json_t *record = NULL;
    err_free(json_parse(input, &record));
    if (err_succeeded(settled_record_decode(record, &settled)))
        require(settled_records_equal(&settled, &settled));
}

const fuzz_target record_targets[] = {{"stamp", parse_stamp, stamp_seed},
                                      {"term", parse_term, term_seeds},
                                      {"keys", parse_keys, key_seeds},
                                      {"policy", parse_policy, policy_seeds},
                                      {"predecessor", parse_predecessor, predecessor_seeds},
                                      {"mirror_list", parse_mirror_list, mirror_list_seeds},
                                      {"settled", parse_settled, settled_seeds},
                                      {0}};
