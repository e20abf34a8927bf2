/* The parsers of text. */
#include <string.h>

#include "backup/tar_stream/listing.h"
#include "base/path.h"
#include "base/text.h"
#include "base/when.h"
#include "cmd/settings/config_file.h"
#include "postgres/conf.h"
#include "postgres/conf_tree.h"
#include "postgres/conf_values.h"
#include "postgres/history.h"
#include "postgres/hosts_file.h"
#include "storage/http/xml.h"
#include "tests/fuzz/target.h"

SEEDS(sentinel_seeds,
      "{\"LSN\":33554472,\"FinishLSN\":18446744073709551615,\"DeltaFrom\":\"base_1\",\"DeltaLSN\":1,"
      "\"DeltaCount\":1,\"PgVersion\":150004,\"StartTime\":\"2026-01-31T09:30:00.25Z\",\"FinishTime\":"
      "\"2026-01-31T09:31:00+01:00\",\"UserData\":{\"a\":[1.5]},\"WalC\":{\"Format\":1,\"IndexSize\":9,"
      "\"IndexHash\":\"ff\",\"FinishTimeline\":1}}",
      "{\"Files\":{\"/base/1\":{\"IsSkipped\":true},\"./a/\":{}},\"TarFileSets\":{\"part_001.tar.lz4\":[\"/"
      "a\"]},"
      "\"Spec\":{\"tablespaces\":[\"7\"],\"7\":{\"loc\":\"/x\"}},\"DatabasesByNames\":{\"d\":{\"oid\":5,"
      "\"tables_new\":{\"public.t\":{\"relfilenode\":9,\"subtables\":{\"u\":{\"relfilenode\":8}}}}}}}")

static void parse_sentinel(buf *input)
{
    backup_info backup = {.name = str_copy("base_000000010000000000000002")};
    backup_contents contents = {0};
    err_free(sentinel_decode(input, &backup));
    err_free(adoption_decode(input, &backup));
    err_free(contents_parse(input, &contents));
    backup_info_free(&backup);
    contents_free(&contents);
}

SEEDS(history_seeds, "1\t0/3000000\tno recovery target specified\n\n# note\n2\t1/A0\tbefore\r\n")

static void parse_history(buf *input)
{
    AUTO_HISTORY history h = {0};
    err *e = history_parse(9, input, &h);
    for (size_t i = 1; !e && i < h.count; i++)
        require(h.items[i - 1].timeline < h.items[i].timeline && h.items[i - 1].end == h.items[i].begin);
    err_free(e);
}

SEEDS(settings_seeds, "WALG_FAILOVER_STORAGES:\n  a: &a\n    K: v\n  b:\n    <<: *a\n",
      "\xEF\xBB\xBF# note\r\nexport A='b c' # d\nkey = \"x\\n\\\"\"\nB=${A}$A\n",
      "{\"A\": \"b\", \"N\": 1.5, \"T\": true, \"O\": {\"a\": [null]}}",
      "A: b\nN: &x 1\nL: [*x, 'c']\nT: |\n  d\n")

static err *expect_value(void *expected, const char *key, const char *value, unsigned line)
{
    (void)key;
    (void)line;
    require(!expected || text_equal(value, expected));
    return NULL;
}

/* What is written into a configuration file must read back as the same text. */
static void parse_settings(buf *input)
{
    AUTO_BUF buf ours = {0};
    AUTO_BUF buf servers = {0};
    err_free(config_file_parse(input, expect_value, NULL));
    err_free(config_file_parse_dotenv(input, expect_value, NULL));
    err_free(config_file_parse_json(input, expect_value, NULL));
    err_free(config_file_parse_yaml(input, expect_value, NULL));
    free(conf_value(input, "key"));
    config_file_append(&ours, "key", buf_text(input));
    require(!config_file_parse(&ours, expect_value, (void *)buf_text(input)));
    conf_append(&servers, "key", buf_text(input));
    AUTO_FREE char *value = conf_value(&servers, "key");
    require(text_equal(value, buf_text(input)));

    AUTO_CONF_SETTINGS conf_settings settings = {0};
    AUTO_STRINGS strings items = {0};
    AUTO_STRINGS strings again = {0};
    conf_parse(input, &settings);
    conf_memory(value, KIB);
    conf_split_list(value, &items);
    AUTO_FREE char *list = conf_join_list(&items);
    conf_split_list(list, &again);
    require(again.count == items.count);
}

SEEDS(value_seeds, "2026-01-31 09:30:00.25+01:30", "2026-01-31T09:30:00Z", "15 minutes ago", "yesterday 9:30",
      "1h30m", "1.5 GiB", "6 months", "16/B374D848", "000000010000000000000002.00000028.backup")

static void parse_values(buf *input)
{
    const char *text = buf_text(input);
    instant when = 0;
    uint64_t number = 0;
    double seconds = 0;
    wal_name name;
    err_free(parse_when(text, INT64_C(1800000000) * MICROS_PER_SECOND, &when));
    format_when(when);
    err_free(parse_instant(text, &when));
    format_instant(when);
    err_free(parse_size(text, &number));
    err_free(parse_duration(text, &seconds));
    err_free(parse_period(text, &seconds));
    err_free(parse_lsn(text, &number));
    if (wal_name_parse(text, &name))
        wal_name_start(&name, MIB);
}

SEEDS(xml_seeds, "<?xml version=\"1.0\"?><s:List xmlns:s=\"n\"><Contents><Key>a&amp;b</Key><Size>1</Size>"
                 "</Contents><Contents/><![CDATA[x]]></s:List>")

static void parse_xml(buf *input)
{
    AUTO_XML xml *root = NULL;
    err *e = xml_parse(input, &root);
    for (const xml *item = e ? NULL : xml_child(root, "Contents"); item; item = xml_next(item))
        xml_text(item, "Key");
    err_free(e);
}

SEEDS(tree_seeds, "a = 1\n# wal-c directive: include_dir 'conf.d'\n# include_dir 'conf.d'\n"
                  "# wal-c begin: 644 conf.d/b.conf\nb = 2\n# wal-c end\n"
                  "# wal-c begin: 640 environment\n# wal-c text: TZ = UTC\n# wal-c end\n"
                  "# wal-c begin: 644 ../outside\n# wal-c directive: include_dir '../..'\n")

static void unfold_configuration(buf *input)
{
    AUTO_CONF_TREE conf_tree tree = {0};
    conf_tree_unfold(input, "postgresql.conf", 0644, &tree);
    require(conf_tree_find(&tree, "postgresql.conf"));
    VEC_EACH (file, &tree.files)
        require(path_is_plain(file->path));
    VEC_EACH (directory, &tree.directories)
        require(path_is_plain(*directory));
}

SEEDS(hosts_seeds, "a, b \"c \"\"d\" \\\n key ca command on # comment\n* crt key\n")

static void parse_hosts_file(buf *input)
{
    AUTO_STRINGS strings files = {0};
    hosts_file_list_files(buf_text(input), &files);
    VEC_EACH (file, &files)
        require(**file && !strchr(*file, '\n'));
}

const fuzz_target text_targets[] = {{"hosts_file", parse_hosts_file, hosts_seeds},
                                    {"conf_tree", unfold_configuration, tree_seeds},
                                    {"sentinel", parse_sentinel, sentinel_seeds},
                                    {"history", parse_history, history_seeds},
                                    {"settings", parse_settings, settings_seeds},
                                    {"values", parse_values, value_seeds},
                                    {"xml", parse_xml, xml_seeds},
                                    {0}};
