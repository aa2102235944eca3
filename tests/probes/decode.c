/* decode FOLDER: reads a JSON list of lists of ids from stdin, and prints a line for each: the list
 * of the pieces of text that came with each id, and at the end. */
#include "base/json.h"
#include "data/decoder.h"

/* Jansson refuses a piece that is not whole characters. */
static void add_piece(json_t *pieces, const zf_decoding *decoding, int64_t *shown) {
    zf_span text = zf_span_held(&decoding->text);
    json_t *piece = json_stringn(text.data + *shown, (size_t)(text.size - *shown));
    ZF_REQUIRE(json_array_append_new(pieces, piece) == 0);
    *shown = text.size;
}

static bool print_pieces(const zf_decoder *decoder, const json_t *ids, zf_error *error) {
    json_t *pieces = json_array();
    zf_decoding decoding = {0};
    int64_t shown = 0;
    ZF_FOR_EACH_ITEM (id, ids) {
        zf_decode_token(decoder, &decoding, (int32_t)json_integer_value(id));
        add_piece(pieces, &decoding, &shown);
    }
    zf_decode_end(decoder, &decoding);
    add_piece(pieces, &decoding, &shown);
    zf_decoding_free(&decoding);
    bool printed = zf_json_print(stdout, pieces, false, error);
    json_decref(pieces);
    return printed;
}

int main(int argc, char **argv) {
    ZF_REQUIRE(argc == 2);
    zf_error error = {0};
    json_t *lists = zf_json_read("-", &error);
    zf_tokenizer *tokenizer = lists ? zf_tokenizer_open(argv[1], "", NULL, &error) : NULL;
    zf_decoder *decoder = tokenizer ? zf_decoder_open(tokenizer, &error) : NULL;
    bool going = decoder;
    for (size_t i = 0; going && i < json_array_size(lists); i++)
        going = print_pieces(decoder, json_array_get(lists, i), &error);
    if (!going)
        fprintf(stderr, "%s\n", error.message);
    zf_decoder_free(decoder);
    zf_tokenizer_free(tokenizer);
    json_decref(lists);
    return (int)error.status;
}
