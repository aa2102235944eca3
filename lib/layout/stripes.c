#include "layout/stripes.h"

#include "layout/parts.h"

/* A drive is at its best on transfers of some megabytes. A small model gets smaller stripes, so
 * that their buffers stay at a tenth of a byte for each parameter. */
enum { LARGEST_PLANE_BYTES = 8 << 20, PARAMETERS_A_PLANE_BYTE = 128 };

zf_stripe zf_stripe_at(const zf_layout *layout, const zf_piece *piece, int64_t row) {
    int64_t row_bytes = piece->length * WORD, most = layout->stripe_plane_bytes / row_bytes;
    int64_t before = row / most, rows = zf_min(most, piece->shard.columns - before * most);
    return (zf_stripe){{before * most, rows},
                       before * ZF_PLANES * zf_round_up(most * row_bytes, ZF_BLOCK_BYTES),
                       zf_round_up(rows * row_bytes, ZF_BLOCK_BYTES)};
}

int64_t zf_striped_bytes(const zf_layout *layout, const zf_piece *piece) {
    zf_stripe last = zf_stripe_at(layout, piece, piece->shard.columns - 1);
    return last.offset + ZF_PLANES * last.plane_bytes;
}

void zf_lay_out_stripes(zf_layout *layout) {
    const zf_partition *partition = &layout->partition;
    int64_t longest = 0;
    for (int64_t i = 0; i < partition->piece_count; i++)
        longest = zf_max(longest, partition->pieces[i].length);
    int64_t wanted =
        zf_min(partition->shard.parameters / PARAMETERS_A_PLANE_BYTE, LARGEST_PLANE_BYTES);
    layout->stripe_plane_bytes = zf_round_up(zf_max(wanted, longest * WORD), ZF_BLOCK_BYTES);
    for (int64_t i = 0; i < partition->piece_count; i++)
        layout->drive_bytes =
            zf_add(layout->drive_bytes, zf_striped_bytes(layout, &partition->pieces[i]));
    HOST(STRIPES, "optimizer", ZF_STRIPE_BUFFERS * ZF_PLANES + 1, layout->stripe_plane_bytes);
    HOST(DRIVE_CHECKSUMS, "optimizer", layout->drive_bytes / ZF_BLOCK_BYTES, WORD);
}
