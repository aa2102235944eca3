/* Records to classify: their columns, their classes, and the rows that have none. */
#include "../support/readings.h"

#include <stdlib.h>

#include "base/table.h"
#include "base/text.h"

// clang-format off
static void classes_are_ordered_whatever_their_spelling(void **state) {
    (void)state;
    CHECK(true,
        {"a.csv", "text,label\na,pos\nb,Neg\nc, POS\n", "a=1|b=0|c=1|", .noted = "2 classes: Neg (1), pos (2)"},
        {"a.csv", "text,label\na,pos\nb,neg\nc,Pos.\nd,\uff4e\uff45\uff47\n", .expected = "a=1|b=0|c=1|d=0|"},
        {"a.csv", "label;text\n10;a\n-3;b\n2,0;c\n2;d\n", .expected = "a=2|b=0|c=1|d=1|"},
        {"a.json", "[{\"text\": \"a\", \"label\": true}, {\"text\": \"b\", \"label\": \"False\"}]", .expected = "a=1|b=0|"},
        {"a.jsonl", "{\"input_ids\": [97], \"labels\": 1}{\"input_ids\": [98], \"labels\": 0.0}", .expected = "a=1|b=0|"},
        {"a.csv", "premise,hypothesis,label\na,b,1\nc,,0\ne,f,0\n", "ab=1|ef=0|", .noted = "empty text; the first is at line 3"},
        {"a.csv", "text,label\na,1E+00\nb,0\nc,0\n", "a=1|b=0|c=0|", .noted = "only line 2 (record 1) has the label \"1\""},
        {"a.csv", "text,label\na,pos\nb,pos\n",
         "a=1|b=1|c d e=0|f g h=1|", .noted = "only line 2 (record 1) of ", .second = "group,body\nneg,c d e\nPOS,f g h\n", .keys = "header: true"},
        {"a.csv", "text,label\na,check\nb,0\nc,1\n", .expected = "!line 2 (record 1): found the label \"check\" among"},
        {"a.csv", "text,label\na,1\nb,3.8\n", .expected = "!not a whole number"},
        {"a.csv", "text,label\na,1\nb,1\n", .expected = "!every record has the label \"1\""});
}

static void a_record_without_a_label_is_dropped_with_its_line(void **state) {
    (void)state;
    CHECK(true,
        {"a.csv", "text,label\na,pos\nb,neg\nc,\nd,pos\n",
         "a=1|b=0|d=1|", .noted = "1 record with no label; the first is at line 4 (record 3), in \"label\""},
        {"a.csv", "text,label\na,pos\nb,N/A\nc,neg\nd,n/a\ne,#N/A\nf,NaN\ng,-\nh,NULL\ni,NA\n",
         "a=1|c=0|", .noted = "dropped 7 records with no label; the first is at line 3"},
        {"a.jsonl", "{\"text\": \"a\", \"label\": 0}\n{\"text\": \"b\", \"label\": null}\n{\"text\": \"c\"}\n{\"text\": \"d\", \"label\": 1}",
         "a=0|d=1|", .noted = "dropped 2 records"},
        {"a.csv", "text,label\na,0\nb,-1\nc,1\nd,\ne,2\nf,-1\n",
         "a=0|c=1|e=2|", .noted = "dropped 3 records with no label; the first is at line 3"},
        {"a.csv", "text,label\na,-1\nb,0\nc,1\nd,-1.0\ne,-100\nf,None\n", "b=0|c=1|", .noted = "taking -1 for no label"},
        {"a.csv", "text,label\na,pos\nb,-1\nc,neg\n", .expected = "a=1|c=0|"},
        {"a.csv", "text,label\na,-1\nb,-1\n", .expected = "!no record has a label"},
        {"a.csv", "text,label\na,\nb,\n", .expected = "!no record has a label"});
}

static void what_could_be_a_missing_label_stays_where_it_is_a_class(void **state) {
    (void)state;
    CHECK(true,
        {"a.csv", "text,label\na,-1\nb,+1\nc,-1\nd,N/A\n", .expected = "a=0|b=1|c=0|"},
        {"a.csv", "text,label\na,-2\nb,-1\nc,0\nd,1\ne,2\n", .expected = "a=0|b=1|c=2|d=3|e=4|"},
        {"a.csv", "text,label\na,EU\nb,NA\nc,APAC\n", .expected = "a=1|b=2|c=0|"},
        {"a.csv", "text,label\na,spam\nb,none\nc,unknown\n", .expected = "a=1|b=0|c=2|"});
}

static void a_row_of_totals_is_dropped(void **state) {
    (void)state;
    CHECK(true,
        {"a.tsv", "sentence\tlabel\na\t1\nb\t0\nc\t1\nd\t1\nTotal\t3\n",
         "a=1|b=0|c=1|d=1|", .noted = "1 record of totals; the first is at line 6"},
        {"a.csv", "text,label\na,1\nb,0\nTOTAL,1\n\nAverage,0.5\n", "a=1|b=0|", .noted = "dropped 2 records of totals"},
        {"a.csv", "text,label\na,2\nb,0\nc,2\nGesamt,4\n",
         "a=1|b=0|c=1|d=0|e=0|f=1|g=1|", .noted = "2 records of totals", .second = "text,label\nd,0\ne,0\nf,2\ng,2\nAlle,4\n"},
        {"a.csv", "text,label\na,pos\nb,neg\nc,pos\nRows,3\n", .expected = "a=1|b=0|c=1|"},
        {"a.csv", "text,label\ntotal,1\nsum,0\na,0\n", .expected = "total=1|sum=0|a=0|"},
        {"a.csv", "text,label\na,1\nb,0\nc,1\nd,2\n", .expected = "a=1|b=0|c=1|d=2|"},
        {"a.csv", "text,label\na,2\nb,0\nc,2\nd,4\ne,0\n", .expected = "a=1|b=0|c=1|d=2|e=0|"});
}

static void a_row_of_data_is_never_taken_for_a_header(void **state) {
    (void)state;
    CHECK(true,
        {"a.tsv", "x\t1\t\ta b c\nx\t0\t*\td e f\ny\t1\t\tg h i\nx\t0\t*\tj k l\n",
         "a b c=1|d e f=0|g h i=1|j k l=0|", .noted = "line 1 is data"},
        {"a.csv", "Body,Stars\na b c,1\nd e f,5\n", "a b c=0|d e f=1|", .noted = "\"Stars\" as label"},
        {"a.txt", "ham\ta b c\nspam\td e f\nham\tg h i\n", .expected = "a b c=0|d e f=1|g h i=0|"},
        {"a.csv", "v1,v2\nham,a b c\nspam,d e f\n", .expected = "!line 1: [\"v1\", \"v2\"] could be a header or data"},
        {"a.csv", "v1,v2\nham,a b c\nspam,d e f\n", "a b c=0|d e f=1|", .keys = "header: true"},
        {"a.csv", "a b c,review\nd e f,ad\ng h i,review\n", .expected = "!could be a header or data"},
        {"a.csv", "a b c,review\nd e f,ad\ng h i,review\n", "a b c=1|d e f=0|g h i=1|", .keys = "header: false"});
}

static void a_named_column_settles_that_there_is_a_header(void **state) {
    (void)state;
    CHECK(true,
        {"a.csv", "ticket_id,body,group\n1,a,Tech\n2,b,billing\n", "a=1|b=0|", .keys = "columns: {text: body, label: group}"},
        {"a.csv", "body,group\nbody,group a\nb,group\n", "body=1|b=0|", .keys = "columns: {text: body, label: group}"},
        {"a.csv", "v1,v2\nham,a b c\nspam,d e f\n", "a b c=0|d e f=1|", .keys = "columns: {label: v1}"},
        {"a.csv", "Tickets,May\nid,body,group\n1,a,x\n2,b,y\n", "a=0|b=1|", .keys = "columns: {text: body, label: 3}"});
}

static void where_two_columns_could_have_a_role_it_is_asked_for(void **state) {
    (void)state;
    CHECK(true,
        {"a.csv", "message,intent,year\na b c,refund,2023\nd e f,track,2023\ng h i,refund,2024\nj k l,track,2024\n",
         .expected = "!give --column text=message --column label=intent, or --column text=message --column label=year"},
        {"a.csv", "message,intent,year\na b c,refund,2023\nd e f,track,2023\ng h i,refund,2024\nj k l,track,2024\n",
         "a b c=0|d e f=1|g h i=0|j k l=1|", .keys = "columns: {text: message, label: intent}"},
        {"a.csv", "text,Main topic,year\na,x,1\nb,,1\nc,y,2\nd,x,2\n", .expected = "!--column label='Main topic', or"},
        {"a.csv", "a b c,x,0\nd e f,y,1\ng h i,y,0\nj k l,x,0\n", .expected = "!--column label=2, or --column text=1 --column label=3"},
        {"a.csv", "Class Index,Title,Description\n1,a b c,d e f\n2,g h i,j k l\n1,m n o,p q r\n",
         .expected = "!--column text=Title, or --column text=Description; for a pair of texts, add --column text_pair=Description"},
        {"a.jsonl", "{\"text\": \"a\", \"sentiment\": 0, \"category\": \"x\"}",
         .expected = "!--column label=sentiment, or --column label=category"},
        {"a.csv", "body,sentiment,category\na b c,0,x\n", .expected = "!--column label=sentiment, or --column label=category"},
        {"a.csv", "text,category,label\na,x,1\nb,y,0\n", .expected = "a=1|b=0|"},
        {"a.tsv", "index\tsentence\n0\ta\n1\tb\n2\tc\n3\td\n4\te\n5\tf\n6\tg\n7\th\n8\ti\n9\tj\n", .expected = "!--column label=NAME"});
}

static void each_class_gives_its_share_of_a_hold_out(void **state) {
    (void)state;
    CHECK(true,
        {"a.csv", "text,label\na,0\nb,0\nc,0\nd,0\ne,0\nf,0\ng,1\nh,1\ni,1\nj,1\n",
         "a=0|b=0|c=0|g=1|h=1|/d=0|e=0|f=0|i=1|j=1|", .held_out = 0.5},
        {"a.csv", "text,label\na,0\nb,1\nc,0\nd,1\ne,2\nf,1\ng,0\n", "a=0|b=1|c=0|d=1|e=2|/f=1|g=0|", .held_out = 0.3},
        {"a.csv", "text,label\na,0\nb,0\nc,0\nd,1\ne,1\n", "a=0|b=0|d=1|e=1|/c=0|", .held_out = 0.01},
        {"a.csv", "text,label\na,0\nb,0\nc,-1\nd,1\ne,1\nf,2\n", "a=0|d=1|f=2|/b=0|e=1|", .held_out = 0.9},
        {"a.csv", "text,label\na,0\nb,1\n", "!no class has a second record", .held_out = 0.5});
}
// clang-format on

static void evaluation_data_has_the_training_datas_classes(void **state) {
    (void)state;
    json_t *classes = json_pack("[s, s, s]", "yes", "no", "maybe");
    check_case(&(reading_case){"a.csv", "text,label\na,MAYBE\nb,-1\nc,NA\n", "a=2|",
                               .noted = "dropped 2 records with no label"},
               true, classes);
    check_case(
        &(reading_case){"a.csv", "text,label\na,1\n",
                        .expected = "!line 2 (record 1): label: found \"1\", and the training"},
        true, classes);
    json_decref(classes);
}

static void a_label_that_a_sorted_file_changes_late_is_not_passed_over(void **state) {
    (void)state;
    char *table = zf_copy_text("text,intent,year");
    for (int i = 0; i < ZF_PREVIEWED_ROWS + 2; i++)
        zf_append(&table, "\n", "%d,%s,%d", i, i < ZF_PREVIEWED_ROWS ? "x" : "y", 2023 + i % 2);
    check_case(&(reading_case){"a.csv", table, .expected = "!--column label=intent, or"}, true,
               NULL);
    free(table);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(classes_are_ordered_whatever_their_spelling),
        cmocka_unit_test(a_record_without_a_label_is_dropped_with_its_line),
        cmocka_unit_test(what_could_be_a_missing_label_stays_where_it_is_a_class),
        cmocka_unit_test(a_row_of_totals_is_dropped),
        cmocka_unit_test(a_row_of_data_is_never_taken_for_a_header),
        cmocka_unit_test(a_named_column_settles_that_there_is_a_header),
        cmocka_unit_test(where_two_columns_could_have_a_role_it_is_asked_for),
        cmocka_unit_test(each_class_gives_its_share_of_a_hold_out),
        cmocka_unit_test(evaluation_data_has_the_training_datas_classes),
        cmocka_unit_test(a_label_that_a_sorted_file_changes_late_is_not_passed_over),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
