/* usage: rope CONFIG SEQ_LEN
 *
 * Prints the config with its RoPE as zf saves it, and for each layer the tables that rotate its
 * queries and its keys, [SEQ_LEN][cosines, then sines]. The family need not be one that zf trains.
 */
#include <stdio.h>
#include <stdlib.h>

#include "base/json.h"
#include "base/memory.h"
#include "model/config.h"
#include "model/rope.h"
#include "model/rope_table.h"

static json_t *list_of(const float *values, int64_t count) {
    json_t *list = json_array();
    for (int64_t i = 0; i < count; i++)
        json_array_append_new(list, json_real(values[i]));
    return list;
}

static json_t *describe_layers(const zf_shape *shape, int64_t seq_len) {
    float *tables = ZF_NEW(float, 2 * zf_rope_tables_width(shape) * seq_len);
    zf_rope_fill_tables(shape, seq_len, tables);
    json_t *layers = json_array();
    for (int64_t layer = 0; layer < shape->layers; layer++) {
        zf_rotation rope = zf_rope_rotation(shape, layer);
        zf_add_item(layers, "{s:o, s:o}", "q",
                    list_of(tables + rope.q_table * seq_len, rope.size * seq_len), "k",
                    list_of(tables + rope.k_table * seq_len, rope.size * seq_len));
    }
    free(tables);
    return layers;
}

int main(int argc, char **argv) {
    json_t *config = argc == 3 ? json_loads(argv[1], 0, NULL) : NULL;
    if (!config) {
        fputs("usage: rope CONFIG SEQ_LEN\n", stderr);
        return ZF_BAD_INPUT;
    }
    zf_shape shape;
    zf_error error;
    bool is_well = zf_config_read(config, &shape, &error) && zf_rope_read(config, &shape, &error);
    if (is_well) {
        zf_rope_write(config, &shape);
        json_t *all = json_pack("{s:O, s:o}", "config", config, "layers",
                                describe_layers(&shape, strtol(argv[2], NULL, 10)));
        is_well = zf_json_print(stdout, all, false, &error);
        json_decref(all);
    }
    if (!is_well)
        fprintf(stderr, "%s\n", error.message);
    json_decref(config);
    return is_well ? ZF_OK : ZF_BAD_INPUT;
}
