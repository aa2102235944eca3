#include "optim/snapshot_arrays.h"

#include "optim/column_state.h"

zf_array zf_snapshot_array(const zf_job *job, zf_array_id id) {
    bool zenflow = job->strategy.offload == ZF_OFFLOAD_ZENFLOW;
    bool compact = zf_is_compact(&job->strategy);
    bool accumulates = zenflow && job->zenflow.update_interval != 1;
    bool overlaps = zenflow && job->zenflow.overlap, hot = zenflow && compact;
    const zf_stored_type fp32 = zf_stored_type_of(ZF_FP32), u8 = {"U8", 1}, i8 = {"I8", 1};
    const zf_stored_type weights = zf_stored_type_of(job->precision), state = compact ? u8 : fp32;
    const zf_stored_type moments = zf_stored_type_of(zf_hot_moments_type(&job->strategy));
    // clang-format off
    const zf_array arrays[] = {
        [ZF_SIDES_ARRAY] = {"sides", zenflow, fp32, .width = 1},
        [ZF_MASTER_ARRAY] = {"master", true, compact ? weights : fp32, .plane = ZF_MASTER_PLANE},
        [ZF_REMAINDERS_ARRAY] = {"remainders", compact, i8, .plane = ZF_REMAINDER_PLANE},
        [ZF_FIRST_MOMENTS_ARRAY] = {"first_moments", true, state, .plane = ZF_FIRST_MOMENTS_PLANE},
        [ZF_SECOND_MOMENTS_ARRAY] = {"second_moments", true, state,
                                     .plane = ZF_SECOND_MOMENTS_PLANE},
        [ZF_HEADERS_ARRAY] = {"headers", zenflow || compact, fp32,
                              .width = sizeof(zf_column_header) / sizeof(float)},
        [ZF_HOT_MASTER_ARRAY] = {"hot_master", hot, fp32, .only_hot = true, ZF_MASTER_PLANE},
        [ZF_HOT_FIRST_MOMENTS_ARRAY] = {"hot_first_moments", hot, moments, .only_hot = true,
                                        ZF_FIRST_MOMENTS_PLANE},
        [ZF_HOT_SECOND_MOMENTS_ARRAY] = {"hot_second_moments", hot, moments, .only_hot = true,
                                         ZF_SECOND_MOMENTS_PLANE},
        [ZF_ACCUMULATOR_SCALES_ARRAY] = {"accumulator_scales", accumulates && compact, fp32,
                                         .width = 1},
        [ZF_ACCUMULATOR_ARRAY] = {"accumulator", accumulates, state},
        [ZF_GRADIENT_SCALES_ARRAY] = {"gradient_scales", overlaps && compact, fp32, .width = 1},
        [ZF_GRADIENT_ARRAY] = {"gradient", overlaps, compact ? u8 : weights},
        [ZF_WINDOW_NORMS_ARRAY] = {"energy", zenflow, fp32, .width = 1},
        [ZF_SCORES_ARRAY] = {"scores", zenflow, fp32, .width = 1},
    };
    // clang-format on
    zf_array array = arrays[id];
    array.id = id;
    return array;
}
