/* Kinds of record, read as bytes so that the tokens can be written as text. */
#include "../support/readings.h"

#include "../support/dataset.h"
#include "base/file.h"

#define LONG "0123456789012345678901234567890123456789"
#define TOO_LONG LONG LONG LONG LONG LONG
#define TURN(role, content) "{\"role\": \"" role "\", \"content\": " content "}"
#define CHAT(turns) "{\"messages\": [" turns "]}\n"
#define Q_AND_A TURN("user", "\"Q\"") "," TURN("assistant", "\"A\"")

// clang-format off
static void an_instruction_is_the_same_in_any_format(void **state) {
    (void)state;
    CHECK(false,
        {"a.json", "[{\"instruction\": \"Q\", \"output\": \"A\"}]", ASKED("Q") "<A>|", .noted = "no chat template"},
        {"a.json", "{\"instruction\": \"Q\", \"input\": null, \"output\": \"A\", \"text\": \"T\"}", ASKED("Q") "<A>|", .noted = "not using [\"text\"]"},
        {"a.jsonl", "{\"Question\": \"Q\", \"id\": 18446744073709551615, \"Answer\": \"A\"}", .expected = ASKED("Q") "<A>|"},
        {"a.csv", "Export;;\n\nINSTRUCTION;Input;Output\nQ;;A\n;;\n", ASKED("Q") "<A>|", .noted = "1 title row above line 3"},
        {"pipe", "Export\ninstruction,output\nQ,A\n", .expected = ASKED("Q") "<A>|"},
        {"a.tsv", "instruction\toutput\tinput\nQ\tA\nQ\tA\tI\n", .expected = ASKED("Q") "<A>|" ASKED("Q\n\n### Input:\nI") "<A>|"},
        {"a.txt", "en\tfr\nQ\tA\n", ASKED("Q") "<A>|", .keys = "columns: {instruction: EN, output: fr}"},
        {"a.csv", "A,Q\n", ASKED("Q") "<A>|", "line 1 is data", .keys = "columns: {instruction: 2, output: 1}"},
        {"a.csv", "x,y\nA,Q\n", ASKED("Q") "<A>|", .keys = "{columns: {instruction: 2, output: 1}, header: true}"},
        {"a.json", "{\"system\": \"S\", \"history\": [[\"P\", \"B\"]], \"instruction\": \"Q\", \"output\": \"A\"}",
         .expected = "S\n\n" ASKED("P") "<B>\n\n" ASKED("Q") "<A>|"});
}

static void a_completion_follows_its_prompt(void **state) {
    (void)state;
    CHECK(false,
        {"a.csv", "prompt,completion\n\"Q, \",A\n", "Q, <A>|", .noted = "4 tokens, 1 of them trained"},
        {"a.json", "{\"prompt\": [" Q_AND_A "," TURN("user", "\"R\"") "], \"completion\": [" TURN("assistant", "\"B\"") "]}",
         " [INST] Q [/INST] A</s> [INST] R [/INST]< B</s>>|", .keys = "template: mistral"});
}

static void a_chat_is_read_from_a_cell_or_from_parts(void **state) {
    (void)state;
    CHECK(false,
        {"a.csv", "conversations\n\"[{\"\"from\"\": \"\"human\"\", \"\"value\"\": \"\"Q\"\"}, {\"\"from\"\": \"\"gpt\"\", \"\"value\"\": \"\"A\"\"}]\"\n",
         "[INST] Q [/INST]< A </s>>|", .keys = "template: llama2"},
        {"a.json", CHAT(TURN("user", "[{\"text\": \"[/INST]\"}]") "," TURN("assistant", "\"</s>A</s>\"")),
         " [INST] [/INST] [/INST]< </s>A</s>>|", .keys = "template: mistral"},
        {"a.json", CHAT(TURN("user", "\"P\"") "," TURN("assistant", "\"B\", \"weight\": 0") "," Q_AND_A),
         ASKED("P") "B\n\n" ASKED("Q") "<A>|", .keys = "template: plain"},
        {"a.json", CHAT(TURN("user", "\"P\"") "," TURN("assistant", "\"B\", \"train\": false") "," Q_AND_A),
         ASKED("P") "B\n\n" ASKED("Q") "<A>|", .keys = "template: plain"},
        {"a.json", Q_AND_A "\n", .expected = "!line 1 (record 1): found one message where a record belongs"},
        {"a.json", TURN("user", "\"ab\""), "<ab>|", .keys = "columns: {text: content}"});
}

static void whatever_is_dropped_is_counted_with_its_line(void **state) {
    (void)state;
    CHECK(false,
        {"a.csv", "prompt,completion\nQ,A\n\nQ, \n", "Q<A>|", .noted = "1 record with an empty answer; the first is at line 4 (record 2), in \"completion\""},
        {"a.csv", "prompt,completion\nQ,A\n" TOO_LONG ",A\n", "Q<A>|", .noted = "dropped 1 record whose prompt fills seq_len (160); the first is at line 3"},
        {"a.csv", "prompt,completion\n" TOO_LONG ",A\n", "!raise --seq-len", .noted = "whose prompt fills"},
        {"a.csv", "question,answer\nQ,A\n,A\n", ASKED("Q") "<A>|", .noted = "empty text; the first is at line 3 (record 2), in \"question\""},
        {"a.json", CHAT(Q_AND_A) CHAT(TURN("user", "\"Q\"")), ASKED("Q") "<A>|", "1 record with no answer", .keys = "template: plain"},
        {"a.json", CHAT(Q_AND_A) CHAT(Q_AND_A "," TURN("assistant", "\"\"")), ASKED("Q") "<A>|", "empty answer", .keys = "template: plain"});
}

#define WITH(field) "{\"text\": \"a\", \"label\": 0, \"" field "\": 0}\n"
#define FOUR_WITH(field) WITH(field "1") WITH(field "2") WITH(field "3") WITH(field "4")
#define FOUR "a=0|a=0|a=0|a=0|"

static void many_sets_of_fields_crowd_out_no_other_note(void **state) {
    (void)state;
    CHECK(true,
        {"a.json", FOUR_WITH("x") FOUR_WITH("y") FOUR_WITH("z") "{\"text\": \"b\", \"label\": 1}", FOUR FOUR FOUR "b=1|", .noted = "2 classes"});
}

static void a_bad_record_is_named_by_line_and_field(void **state) {
    (void)state;
    CHECK(false,
        {"a.json", "{\"instruction\": \"Q\", \"output\": {\"a\": 1}}", .expected = "!line 1 (record 1): output: expected a string, found {\"a\": 1}"},
        {"a.json", "{\"instruction\": \"Q\", \"output\": \"A\"}\n{\"instruction\": \"Q\", \"text\": \"T\"}", .expected = "!line 2 (record 2): output: missing"},
        {"a.json", "{\"instruction\": \"Q\", \"output\": \"A\"}\n{\"instrution\": \"I\", \"output\": \"A\"}", .expected = "!line 2 (record 2): instruction: missing"},
        {"a.json", "{\"prompt\": \"Q\", \"completion\": \"A\\u0000B\"}", .expected = "!completion: holds a NUL"},
        {"a.json", CHAT(TURN("critic", "\"Q\"")), "!messages[0]: expected a message whose role is", .keys = "template: plain"},
        {"a.json", CHAT(Q_AND_A "," TURN("user", "[{\"image\": 1}]")), "!messages[2]: content[0]", .keys = "template: plain"},
        {"a.tsv", "prompt\tcompletion\nQ\tA\nmore\n", .expected = "!line 3 (record 2): found only the cell \"more\""},
        {"a.csv", "Tickets, May\nid,text\n1,a\n", .expected = "!If that line is a title, remove it"},
        {"a.csv", "R\u00e9ponse,id\na,b\n", .expected = "![\"R\u00e9ponse\", \"id\"]"},
        {"a.csv", "text,Text\na,b\n", .expected = "!two columns are called \"text\""},
        {"a.csv", "text,id\na,b\n", "!no column \"body\" among [\"text\", \"id\"]", .keys = "columns: {text: body}"},
        {"a.csv", "text,id\na,b\n", "!the nearest is text", .keys = "columns: {txet: id}"},
        {"a.csv", "text,id\na,b\n", "!Labels need --task classify", .keys = "columns: {label: id}"});
}
// clang-format on

/* The file is several times the text that is read ahead, and so is its last record. */
static void records_may_span_blocks(void **state) {
    (void)state;
    enum { SHORT_RECORDS = 20000, LONG_ESCAPES = 150000 };
    zf_error error;
    zf_new_file file;
    assert_true(zf_new_file_open(&file, scratch_path("long.json"), &error));
    fputc('[', file.stream);
    for (int64_t i = 0; i < SHORT_RECORDS; i++)
        fputs("{\"text\": \"\\u00e9\", \"kept\": false},\n", file.stream);
    fputs("{\"text\": \"", file.stream);
    for (int64_t i = 0; i < LONG_ESCAPES; i++)
        fputs("\\u00e9", file.stream);
    fputs("\"}]", file.stream);
    assert_true(zf_new_file_commit(&file, &error));
    zf_read_options reading = {.model = &(zf_model){.shape.vocab = 256}, .seq_len = 1 << 20};
    zf_dataset *dataset = dataset_of(scratch_path("long.json"), &reading, NULL, &error);
    assert_int_equal(zf_dataset_records(dataset), SHORT_RECORDS + 1);
    assert_int_equal(zf_dataset_tokens(dataset), 2 * (SHORT_RECORDS + LONG_ESCAPES));
    zf_dataset_free(dataset);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_instruction_is_the_same_in_any_format),
        cmocka_unit_test(a_completion_follows_its_prompt),
        cmocka_unit_test(a_chat_is_read_from_a_cell_or_from_parts),
        cmocka_unit_test(whatever_is_dropped_is_counted_with_its_line),
        cmocka_unit_test(many_sets_of_fields_crowd_out_no_other_note),
        cmocka_unit_test(a_bad_record_is_named_by_line_and_field),
        cmocka_unit_test(records_may_span_blocks),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
