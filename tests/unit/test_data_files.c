/* Which files a source gives, and how their bytes become records. */
#include "../support/readings.h"

#include <archive.h>
#include <archive_entry.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "../support/dataset.h"
#include "base/json.h"
#include "base/random.h"
#include "base/text.h"

typedef struct {
    const char *files;    /* that the folder holds, with blanks between them */
    const char *expected; /* those that are read; or "!" and words of the error */
    const char *source;   /* within the folder; NULL for itself */
    bool is_held_out;
    const char *evaluated; /* the source of the evaluation data, likewise; or NULL for none */
} folder_case;

static json_t *source_in(const char *folder, const char *source) {
    return json_pack("[o]",
                     json_sprintf("%s%s%s", folder, source ? "/" : "", source ? source : ""));
}

/* The folder's name would be a pattern, if it were not there. */
static const char *make_folder(const char *files) {
    static int count;
    char name[256];
    int length = snprintf(name, sizeof name, "test [%d]*", count++);
    const char *folder = scratch_path(name);
    for (int size; *files; files += size + (files[size] == ' ')) {
        size = (int)strcspn(files, " ");
        snprintf(name + length, sizeof name - (size_t)length, "/%.*s", size, files);
        scratch_text(name, "");
    }
    return folder;
}

static void check_folder(const folder_case *given) {
    const char *folder = make_folder(given->files);
    json_t *sources = source_in(folder, given->source),
           *other = source_in(folder, given->evaluated);
    zf_data_files files = {0}, held = {0};
    zf_error error;
    assert_true(!given->evaluated || zf_find_held_out_files(other, NULL, &held, &error));
    bool found = given->is_held_out ? zf_find_held_out_files(sources, NULL, &files, &error)
                                    : zf_find_training_files(sources, &held, NULL, &files, &error);
    char *names = zf_copy_text(found ? "" : error.message);
    for (size_t i = 0; found && i < json_array_size(files.paths); i++)
        zf_append(&names, " ", "%s", zf_data_file(&files, i) + strlen(folder) + 1);
    if (*given->expected == '!' ? found || !strstr(names, given->expected + 1)
                                : strcmp(names, given->expected) != 0)
        fail_msg("%s\ngave %s", given->files, names);
    free(names);
    zf_data_files_free(&files);
    zf_data_files_free(&held);
    json_decref(sources);
    json_decref(other);
}

#define CHECK_FOLDERS(...)                                                                         \
    const folder_case cases[] = {__VA_ARGS__};                                                     \
    for (int64_t i = 0; i < ZF_COUNT(cases); i++)                                                  \
    check_folder(&cases[i])

#define DOWNLOAD                                                                                   \
    "README.md .gitattributes dataset_infos.json .cache/x.json data/train-01.parquet "             \
    "data/train-00.parquet data/validation-00.parquet data/test-00.parquet"

static void a_folder_gives_its_data_files_in_order(void **state) {
    (void)state;
    CHECK_FOLDERS(
        {"b.jsonl.gz c/d.csv a.parquet B.txt", .expected = "B.txt a.parquet b.jsonl.gz c/d.csv"},
        {"a.json LICENSE.txt dataset_info.json state.json card.md load.py", .expected = "a.json"},
        {"one.md two.txt Readme.md ._one.md __MACOSX/one.md", .expected = "one.md two.txt"},
        {"latest.jsonl contest.jsonl device.jsonl",
         .expected = "contest.jsonl device.jsonl latest.jsonl"},
        {"citation_intent.csv license-plates.csv LICENSE-MIT.txt",
         .expected = "citation_intent.csv license-plates.csv"},
        {"README.md squad.py", .expected = "!no file has the name of a data file"},
        {".git/config", .expected = "!there is no file in it"},
        {"a.jsonl a.jsonl.gz", .expected = "!a.jsonl and a.jsonl.gz may hold the same records"},
        {"train.csv train.parquet", .expected = "!may hold the same records"});
}

static void a_folder_gives_one_split(void **state) {
    (void)state;
    CHECK_FOLDERS(
        {DOWNLOAD, .expected = "data/train-00.parquet data/train-01.parquet"},
        {DOWNLOAD, "data/validation-00.parquet", .is_held_out = true},
        {"train/test-match.txt test/train-ride.txt", .expected = "train/test-match.txt"},
        {"train_test/test.csv train_test/train.csv", .expected = "train_test/train.csv"},
        {"train/a.txt test/a.txt", .expected = "train/a.txt"},
        {"train/a.txt test/a.txt", "test/a.txt", .is_held_out = true},
        {"train/a.txt test/a.txt", "test/a.txt", .source = "test/"},
        {"all.jsonl myTrain2.jsonl myTest2.jsonl", .expected = "myTrain2.jsonl"},
        {"train.tsv dev.tsv original/a.txt original/b.txt original/c.txt", .expected = "train.tsv"},
        {"chats.jsonl chats_eval.jsonl", .expected = "chats.jsonl"},
        {"test.csv val.csv", .expected = "!only held-out splits (test.csv, val.csv)"},
        {"train.csv", "!only a training split", .is_held_out = true},
        {"en/train.csv fr/train.csv", .expected = "!subsets, as en/train.csv and fr/train.csv"},
        {"a.txt b.txt spring-training.txt", .expected = "!but most files are not"});
}

static void a_pattern_gives_what_it_matches_but_metadata_and_other_splits(void **state) {
    (void)state;
    CHECK_FOLDERS({DOWNLOAD, "data/train-00.parquet data/train-01.parquet", .source = "*"},
                  {DOWNLOAD, "data/train-01.parquet", .source = "data/*1.parquet"},
                  {DOWNLOAD, "data/test-00.parquet", .source = "*/test-??.parquet"},
                  {"en/train.csv fr/train.csv", "en/train.csv fr/train.csv", .source = "*/train*"},
                  {"a.py b/c.py b/d/e.py b/f.txt", "a.py b/c.py b/d/e.py", .source = "**/*.py"},
                  {"a.py b/c.py", "a.py", .source = "*.py"},
                  {"a1.txt a[1].txt", "a[1].txt", .source = "a[1].txt"},
                  {"a1.txt a2.txt", "a1.txt", .source = "a[1].txt"},
                  {"a.txt", "!*.csv: no file matches", .source = "*.csv"});
}

static void no_folder_or_pattern_gives_the_evaluation_data_to_train_on(void **state) {
    (void)state;
    CHECK_FOLDERS({"a.csv b.csv", "a.csv", .evaluated = "b.csv"},
                  {"a.csv b/c.csv", "a.csv", .source = "**/*.csv", .evaluated = "./b"},
                  {"a.csv", "a.csv", .source = "a.csv", .evaluated = "a.csv"},
                  {"a.csv", "!is evaluation data too", .evaluated = "."});
}

static void a_link_back_to_a_folder_is_not_followed(void **state) {
    (void)state;
    const char *file = scratch_text("looped/a.txt", "");
    assert_int_equal(symlink(".", scratch_path("looped/again")), 0);
    json_t *sources = source_in(scratch_path("looped"), NULL);
    zf_data_files files;
    zf_error error;
    assert_true(zf_find_training_files(sources, NULL, NULL, &files, &error));
    assert_int_equal(json_array_size(files.paths), 1);
    assert_string_equal(zf_data_file(&files, 0), file);
    zf_data_files_free(&files);
    json_decref(sources);
}

enum { TEXT_BYTES = 150000, SEQ_LEN = 1000 };

static const zf_model BYTES = {.shape.vocab = 256};

/* Says whether the file reads as this text, over and over. */
static bool reads_as(const char *path, const char *text, int64_t times, const char *encoding,
                     zf_error *error) {
    json_t *keys = json_pack("{s:s*}", "encoding", encoding);
    zf_read_options reading = {.model = &BYTES, .seq_len = SEQ_LEN, .keys = keys};
    zf_dataset *dataset = dataset_of(path, &reading, NULL, error);
    json_decref(keys);
    if (!dataset)
        return false;
    int64_t size = (int64_t)strlen(text), at = 0, wrong = 0;
    for (int64_t i = 0; i < zf_dataset_records(dataset); i++) {
        zf_record record = zf_dataset_record(dataset, i);
        for (int64_t j = 0; j < record.length; j++)
            wrong += record.ids[j] != (uint8_t)text[at++ % size];
    }
    assert_int_equal(wrong, 0);
    assert_int_equal(at, size * times);
    zf_dataset_free(dataset);
    return true;
}

static void fill_with_letters(char *text) {
    zf_random random = zf_random_start(1, 0);
    for (int i = 0; i < TEXT_BYTES; i++)
        text[i] = (char)('a' + zf_random_below(&random, 26));
}

static int64_t compress(int filter, const char *text, char *packed) {
    struct archive *out = archive_write_new();
    struct archive_entry *entry = archive_entry_new();
    size_t size;
    archive_entry_set_filetype(entry, AE_IFREG);
    archive_write_add_filter(out, filter);
    archive_write_set_options(out, "compression-level=1");
    archive_write_set_format_raw(out);
    archive_write_open_memory(out, packed, TEXT_BYTES, &size);
    archive_write_header(out, entry);
    archive_write_data(out, text, strlen(text));
    assert_int_equal(archive_write_free(out), ARCHIVE_OK);
    archive_entry_free(entry);
    return (int64_t)size;
}

static void a_compressed_file_is_read_whole_or_refused(void **state) {
    (void)state;
    static const int FILTERS[] = {ARCHIVE_FILTER_GZIP, ARCHIVE_FILTER_ZSTD, ARCHIVE_FILTER_XZ,
                                  ARCHIVE_FILTER_BZIP2};
    static char text[TEXT_BYTES + 1], packed[2 * TEXT_BYTES];
    fill_with_letters(text);
    for (int64_t i = 0; i < ZF_COUNT(FILTERS); i++) {
        zf_error error;
        int64_t size = compress(FILTERS[i], text, packed);
        memcpy(packed + size, packed, (size_t)size);
        assert_true(reads_as(scratch_bytes("a.txt", packed, size), text, 1, NULL, &error));
        assert_true(reads_as(scratch_bytes("b.txt", packed, 2 * size), text, 2, NULL, &error));
        static char nothing[TEXT_BYTES];
        assert_false(reads_as(scratch_bytes("e.txt", nothing, compress(FILTERS[i], "", nothing)),
                              "", 1, NULL, &error));
        assert_error(&error, ZF_BAD_INPUT, "holds no records");
        const int64_t cuts[] = {10, size / 2, size - 1, size + 1, size + 20};
        for (int64_t j = 0; j < ZF_COUNT(cuts); j++) {
            assert_false(reads_as(scratch_bytes("c.txt", packed, cuts[j]), text, 1, NULL, &error));
            assert_error(&error, ZF_BAD_INPUT, "is cut off or damaged");
        }
        if (FILTERS[i] == ARCHIVE_FILTER_ZSTD) /* libarchive writes it with no checksum */
            continue;
        packed[size - 6] ^= 1;
        assert_false(reads_as(scratch_bytes("d.txt", packed, size), text, 1, NULL, &error));
        assert_error(&error, ZF_BAD_INPUT, "is cut off or damaged");
    }
}

/* The thread that unpacks is by then waiting for room. */
static void a_long_compressed_file_may_be_refused_at_its_start(void **state) {
    (void)state;
    enum { COPIES = 16 };
    static char text[TEXT_BYTES + 1], packed[COPIES * TEXT_BYTES];
    fill_with_letters(text);
    int64_t size = compress(ARCHIVE_FILTER_ZSTD, text, packed);
    for (int64_t i = 1; i < COPIES; i++)
        memcpy(packed + i * size, packed, (size_t)size);
    zf_error error;
    assert_true(
        reads_as(scratch_bytes("a.txt", packed, COPIES * size), text, COPIES, NULL, &error));
    assert_false(
        reads_as(scratch_bytes("a.txt", packed, COPIES * size), text, 1, "UTF-32", &error));
    assert_error(&error, ZF_BAD_INPUT, "line 1: broken UTF-32");
}

static void a_named_encoding_holds_across_blocks(void **state) {
    (void)state;
    static const struct {
        const char *encoding, *bytes, *text;
    } CASES[] = {
        {"windows-1252", "\x80\x92", "€’"},
        {"SHIFT_JIS", "a\x94\x4c", "a猫"},
        {"UTF-16BE", "\x73\x2b", "猫"},
        {"cp1258", "ab", "ab"},
    };
    static char bytes[TEXT_BYTES];
    for (int64_t i = 0; i < ZF_COUNT(CASES); i++) {
        int64_t size = (int64_t)strlen(CASES[i].bytes);
        for (int64_t at = 0; at < TEXT_BYTES; at++)
            bytes[at] = CASES[i].bytes[at % size];
        zf_error error;
        assert_true(reads_as(scratch_bytes("a.txt", bytes, TEXT_BYTES), CASES[i].text,
                             TEXT_BYTES / size, CASES[i].encoding, &error));
    }
}

static void a_name_or_a_few_letters_make_no_file_compressed(void **state) {
    (void)state;
    CHECK(false, {"a.txt", "BZh9 is a word", .expected = "<BZh9 is a word>|"},
          {"a.csv.gz", "text\nab\n", .expected = "<ab>|"});
}

static void an_encoding_is_named_and_never_guessed(void **state) {
    (void)state;
    CHECK(false, {"a.csv", "text\ncaf\xe9\n", .expected = "!line 2: byte 0xe9 is not UTF-8"},
          {"a.csv", "text\ncaf\xe9\n", .expected = "!give --encoding windows-1252"},
          {"a.csv", "text\ncaf\xe9\n", "<café>|", .keys = "encoding: windows-1252"},
          {"a.json", "{\"text\": \"\xe4\xe0\"}", "<да>|", .keys = "encoding: cp1251"},
          {"a.txt", "ab\n\x81", "!line 2: broken windows-1252", .keys = "encoding: windows-1252"},
          {"a.txt", "ab\x94", "!broken sjis", .keys = "encoding: sjis"},
          {"a.txt", "ab", "!no encoding \"klingon\"", .keys = "encoding: klingon"});
}

/* JSON with ' for ". */
#define JSON_CASE(content, ...)                                                                    \
    { "a.json", quoted(content), .expected = __VA_ARGS__ }

static const char *quoted(const char *text) {
    static char room[8192], *next = room;
    char *start = next;
    assert_true(strlen(text) < sizeof room - (size_t)(next - room));
    do
        *next++ = (char)(*text == '\'' ? '"' : *text);
    while (*text++);
    return start;
}

static void records_are_taken_out_of_a_wrapper(void **state) {
    (void)state;
    CHECK(
        false,
        JSON_CASE("{'data':[{'text':'ab'},{'text':'cd'}]}", "<ab>|<cd>|",
                  .noted = "the records in \"data\""),
        JSON_CASE("{ 'v' : 1.5 , 'n': NaN, 'tags': ['x'],\n'rows' : [ {'text': 'ab'} ] , 'z': {}}",
                  "<ab>|"),
        JSON_CASE("{'page': [{'text': 'ab'}]}\n{'page': [{'text': 'cd'}]}",
                  "!in \"page\", take them out"),
        JSON_CASE("{'talk': [{'role': 'user', 'content': 'ab'}]}", "!the fields [\"talk\"]"),
        JSON_CASE("{'test': [{'text': 'ab'}], 'train': [{'text': 'cd'}]}", "<cd>|"),
        JSON_CASE("{'spans': [{'text': 'ab'}], 'text': 'cd'}", "<cd>|"),
        JSON_CASE("{'data': [{'body': 'ab'}]}", "<ab>|", .keys = "columns: {text: body}"),
        JSON_CASE("{'a': [{'text': 'ab'}], 'b': [{'text': 'cd'}]}", "!any of [\"a\", \"b\"]"),
        JSON_CASE("{'data': [\n{'text': 'ab'},\n{'text': {}}]}", "!line 3 (record 2): text"),
        JSON_CASE("{'data': [{'text': 'ab'}]", "!is the file cut off?"),
        JSON_CASE("{'data': [{'text': 'ab'}], 'v' 1}", "!expected ':'"));
}

static void a_table_may_be_one_object(void **state) {
    (void)state;
    CHECK(true, JSON_CASE("{'text':{'7':'ab','2':'cd'},'label':{'2':0,'7':1}}", "ab=1|cd=0|"),
          JSON_CASE("{'text':['ab','cd'],'label':[1,0]}", "ab=1|cd=0|"),
          JSON_CASE("{'0':{'text':'ab','label':1},'1':{'text':'cd','label':0}}", "ab=1|cd=0|"),
          JSON_CASE("{'x':{'text':'ab','label':1},'y':{'text':'cd','label':0}}", "ab=1|cd=0|"),
          JSON_CASE("{'columns':['text','label'],'index':[0,1],'data':[['ab',1],['cd',0]]}",
                    "ab=1|cd=0|"),
          JSON_CASE("{'schema':{'fields':[{}]},'data':[{'text':'ab','label':1},"
                    "{'text':'cd','label':0}]}",
                    "ab=1|cd=0|"),
          JSON_CASE("{'text':['ab','cd'],'label':[1,0]}\n{}", "!text: expected a string"));
}

static void a_table_by_rows_may_hold_chats(void **state) {
    (void)state;
    CHECK(false, JSON_CASE("{'columns':['messages'],'data':[[[{'role':'user','content':'Q'},"
                           "{'role':'assistant','content':'A'}]]]}",
                           ASKED("Q") "<A>|", .keys = "template: plain"));
}

static void a_list_of_messages_is_a_chat(void **state) {
    (void)state;
#define CHAT "[{'role':'user','content':'Hi'},{'role':'assistant','content':'Yo'}]"
#define PLAIN .keys = "template: plain"
    CHECK(false, JSON_CASE(CHAT "\n" CHAT, ASKED("Hi") "<Yo>|" ASKED("Hi") "<Yo>|", PLAIN),
          JSON_CASE("[\n" CHAT "]", ASKED("Hi") "<Yo>|", PLAIN),
          JSON_CASE("{'chats': [" CHAT "]}", ASKED("Hi") "<Yo>|", PLAIN),
          JSON_CASE("[ {'from':'human','value':'Hi'},{'from':'gpt','value':'Yo'}]",
                    ASKED("Hi") "<Yo>|", PLAIN),
          JSON_CASE(CHAT, "<Hi>|<Yo>|", .keys = "columns: {text: content}"));
}

static void what_python_writes_and_json_lacks_spoils_no_other_record(void **state) {
    (void)state;
    CHECK(false, JSON_CASE("{'text':'NaN \\'NaN','a':NaN}{'text':'cd'}", "<NaN \"NaN>|<cd>|"),
          JSON_CASE("[{'a':[-Infinity,Infinity,NaN,NaN],'text':'ab'},{'text':'cd'}]", "<ab>|<cd>|"),
          JSON_CASE("{'text':'ab','id':123456789012345678901234567890}", "<ab>|"),
          JSON_CASE("{'text':NaN}\n{'text':'cd'}", "<cd>|", .noted = "dropped 1 record"),
          JSON_CASE("{'text':'ab','a':NaNa}", "!not valid JSON"),
          JSON_CASE("{'text':'ab'}\n{'text':'a\\ud83d b'}\n{'text':'\\uDE00'}", "<ab>|",
                    .noted = "dropped 2 records with half of a character (a lone surrogate); the "
                             "first is at line 2"),
          JSON_CASE("{'text':'\\ud83d\\ude00\\\\ud83d','a':'\\ud83d\\ud83d'}", "<😀\\ud83d>|"),
          JSON_CASE("{'text':{'0':'ab','1':'\\ud83d'}}", "<ab>|", .noted = "half of a character"));
}

static void python_s_words_may_lie_across_blocks(void **state) {
    (void)state;
    enum { RECORDS = 9000 };
    static const char RECORD[] =
        "{\"a\":[NaN,-Infinity],\"text\":\"\\ud83d\\ude00\",\"b\":\"\\ud83d\"}\n";
    char *lines = ZF_NEW(char, RECORDS * sizeof RECORD), *end = lines;
    for (int i = 0; i < RECORDS; i++)
        end = stpcpy(end, RECORD);
    zf_error error;
    assert_true(reads_as(scratch_text("a.jsonl", lines), "😀", RECORDS, NULL, &error));
    free(lines);
}

static void a_config_may_hold_infinity(void **state) {
    (void)state;
    zf_error error;
    const char *text = quoted("{'model_max_length': Infinity, 'a': [NaN, -Infinity], 'b': 'NaN'}");
    json_t *config = zf_json_read_object(scratch_text("tokenizer_config.json", text), &error);
    assert_string_equal(zf_json_show(config).text,
                        quoted("{'model_max_length': null, 'a': [null, null], 'b': 'NaN'}"));
    json_decref(config);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_folder_gives_its_data_files_in_order),
        cmocka_unit_test(a_folder_gives_one_split),
        cmocka_unit_test(a_pattern_gives_what_it_matches_but_metadata_and_other_splits),
        cmocka_unit_test(no_folder_or_pattern_gives_the_evaluation_data_to_train_on),
        cmocka_unit_test(a_link_back_to_a_folder_is_not_followed),
        cmocka_unit_test(a_compressed_file_is_read_whole_or_refused),
        cmocka_unit_test(a_long_compressed_file_may_be_refused_at_its_start),
        cmocka_unit_test(a_name_or_a_few_letters_make_no_file_compressed),
        cmocka_unit_test(a_named_encoding_holds_across_blocks),
        cmocka_unit_test(an_encoding_is_named_and_never_guessed),
        cmocka_unit_test(records_are_taken_out_of_a_wrapper),
        cmocka_unit_test(a_table_may_be_one_object),
        cmocka_unit_test(a_table_by_rows_may_hold_chats),
        cmocka_unit_test(a_list_of_messages_is_a_chat),
        cmocka_unit_test(what_python_writes_and_json_lacks_spoils_no_other_record),
        cmocka_unit_test(python_s_words_may_lie_across_blocks),
        cmocka_unit_test(a_config_may_hold_infinity),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
