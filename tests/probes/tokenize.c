/* tokenize FOLDER MODEL_TYPE: reads a JSON list of texts from stdin, and prints a line for each:
 * {"bare": its ids alone, "framed": with the tokens around a text, "in_pieces": the same from a
 * few kilobytes at a time, "chat": its ids as a rendered chat, "ends": where those end}. */
#include <stdlib.h>

#include "base/integers.h"
#include "base/json.h"
#include "data/tokenizer/part.h"
#include "data/tokenizer/pieces.h"

enum { PIECE_BYTES = 4000 };

static bool encode_in_pieces(zf_tokenizer *tokenizer, zf_span text, zf_ids *ids, zf_error *error) {
    zf_pieces pieces = {.tokenizer = tokenizer};
    for (int64_t start = 0, end = 0, used;; start += used) {
        end = zf_min(text.size, end + zf_max(PIECE_BYTES, end - start));
        while (!zf_span_is_boundary(text, end))
            end++;
        if (!zf_pieces_encode(&pieces, text.data + start, end - start, end == text.size, ids, &used,
                              error))
            return false;
        if (end == text.size)
            return true;
    }
}

static void print_field(const char *before, zf_ids ids) {
    printf("%s:[", before);
    for (int64_t i = 0; i < ids.count; i++)
        printf(i ? ",%d" : "%d", ids.items[i]);
    putchar(']');
    free(ids.items);
}

static bool print_ids(zf_tokenizer *tokenizer, zf_span text, zf_error *error) {
    zf_ids bare = {0}, framed = {0}, in_pieces = {0}, chat = {0}, ends = {0};
    bool encoded = zf_tokenizer_encode(tokenizer, text.data, text.size, false, &bare, error) &&
                   zf_tokenizer_encode(tokenizer, text.data, text.size, true, &framed, error) &&
                   encode_in_pieces(tokenizer, text, &in_pieces, error) &&
                   zf_tokenizer_encode_chat(tokenizer, text.data, text.size, &chat, &ends, error);
    print_field("{\"bare\"", bare);
    print_field(",\"framed\"", framed);
    print_field(",\"in_pieces\"", in_pieces);
    print_field(",\"chat\"", chat);
    print_field(",\"ends\"", ends);
    puts("}");
    return encoded;
}

int main(int argc, char **argv) {
    ZF_REQUIRE(argc == 3);
    zf_error error = {0};
    json_t *texts = zf_json_read("-", &error);
    zf_tokenizer *tokenizer = texts ? zf_tokenizer_open(argv[1], argv[2], NULL, &error) : NULL;
    bool going = tokenizer;
    for (size_t i = 0; going && i < json_array_size(texts); i++)
        going = print_ids(tokenizer, zf_part_span(json_array_get(texts, i)), &error);
    if (!going)
        fprintf(stderr, "%s\n", error.message);
    zf_tokenizer_free(tokenizer);
    json_decref(texts);
    return (int)error.status;
}
