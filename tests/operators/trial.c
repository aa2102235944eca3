#include "trial.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/error.h"
#include "base/memory.h"

/* The CPU device can use the heap, where a sanitizer sees an overrun of one byte. */
static bool uses_heap(const trial *self) {
    return !self->device || strcmp(self->device->name, "cpu") == 0;
}

static int64_t skew_bytes(const trial *self, const trial_array *array) {
    return array->name ? self->skew * zf_dtype_bytes(array->type) : 0;
}

static int64_t block_bytes(const trial *self, const trial_array *array) {
    return skew_bytes(self, array) + array->count * zf_dtype_bytes(array->type);
}

/* A device that has failed can run no other case, and its error is all that there is to go on. */
static void require_sound(const trial *self) {
    zf_error error;
    if (self->device->check(self->device, &error))
        return;
    printf("not ok - %s: %s\n", self->title, error.message);
    fflush(stdout);
    _exit(ZF_FAILED);
}

static void copy(const trial *self, const trial_array *array, void *host, bool to_device) {
    zf_device *device = self->device;
    char *place = array->block + skew_bytes(self, array);
    int64_t bytes = array->count * zf_dtype_bytes(array->type);
    if (uses_heap(self)) {
        memcpy(to_device ? place : host, to_device ? host : place, (size_t)bytes);
        return;
    }
    void *pinned = device->allocate(device, bytes, true);
    require_sound(self);
    ZF_REQUIRE(pinned);
    if (to_device)
        device->upload(device, ZF_COMPUTE_STREAM, place, memcpy(pinned, host, (size_t)bytes),
                       bytes);
    else
        device->download(device, ZF_COMPUTE_STREAM, pinned, place, bytes);
    device->drain(device, ZF_COMPUTE_STREAM);
    require_sound(self);
    if (!to_device)
        memcpy(host, pinned, (size_t)bytes);
    device->release(device, pinned, bytes, true);
}

/* Takes over `contents`, which may be NULL. */
static void *add_array(trial *self, trial_array array, void *contents) {
    ZF_REQUIRE(self->array_count < MOST_ARRAYS);
    int64_t bytes = block_bytes(self, &array);
    array.block = uses_heap(self) ? malloc((size_t)bytes)
                                  : self->device->allocate(self->device, bytes, false);
    if (!uses_heap(self))
        require_sound(self);
    ZF_REQUIRE(array.block);
    if (contents)
        copy(self, &array, contents, true);
    free(contents);
    self->arrays[self->array_count++] = array;
    return array.block + skew_bytes(self, &array);
}

void *trial_array_of(trial *self, const char *name, zf_dtype type, int64_t count, float scale,
                     agreement agrees) {
    float *values = ZF_NEW(float, count);
    for (int64_t i = 0; i < count; i++) {
        float x = scale * zf_random_normal(&self->random);
        values[i] = scale < 0 ? x * x : x;
    }
    if (self->spoiler != 0 && self->array_count == 0)
        values[count / 2] = self->spoiler;
    zf_from_floats(values, type, values, count);
    return add_array(
        self, (trial_array){.name = name, .type = type, .count = count, .agrees = agrees}, values);
}

int32_t *trial_indices(trial *self, int64_t count, int64_t least, int64_t limit, bool distinct) {
    int64_t range = limit - least, drawn = distinct ? range : count;
    int32_t *indices = ZF_NEW(int32_t, drawn);
    for (int64_t i = 0; i < drawn; i++) {
        int64_t draw = zf_random_below(&self->random, distinct ? i + 1 : range);
        if (distinct)
            indices[i] = indices[draw];
        indices[distinct ? draw : i] = (int32_t)(least + (distinct ? i : draw));
    }
    return trial_given_indices(self, indices, count);
}

int32_t *trial_given_indices(trial *self, int32_t *indices, int64_t count) {
    return add_array(self, (trial_array){.name = "indices", .count = count, .agrees = EXACT},
                     indices);
}

void *trial_given_array(trial *self, zf_dtype type, float *values, int64_t count) {
    zf_from_floats(values, type, values, count);
    return add_array(
        self, (trial_array){.name = "an input", .type = type, .count = count, .agrees = EXACT},
        values);
}

const int32_t *trial_records(trial *self, const int32_t *lengths, int64_t sequences) {
    int32_t *records = NULL;
    int64_t count = 0, capacity = 0;
    for (int64_t i = 0; i < sequences; i++) {
        int32_t number = (int32_t)zf_random_below(&self->random, 1000);
        ZF_GROW(records, capacity, count + lengths[i]);
        for (int64_t token = 0; token < lengths[i]; token++)
            records[count++] = number;
    }
    return add_array(self, (trial_array){.name = "records", .count = count, .agrees = EXACT},
                     records);
}

const float *trial_rotations(trial *self, int64_t positions, int64_t head_size) {
    int64_t count = positions * head_size, half = head_size / 2;
    float *table = ZF_NEW(float, count);
    for (int64_t row = 0; row < count; row += head_size)
        for (int64_t i = row; i < row + half; i++) {
            float angle = 3 * zf_random_normal(&self->random);
            table[i] = cosf(angle), table[i + half] = sinf(angle);
        }
    return add_array(self, (trial_array){.name = "rotations", .count = count, .agrees = EXACT},
                     table);
}

void *trial_workspace(trial *self, int64_t bytes) {
    return add_array(
        self, (trial_array){.type = ZF_BF16, .count = (bytes + 1) / 2, .agrees = SCRATCH}, NULL);
}

void trial_run(trial *self, const zf_op *op) {
    if (self->device)
        self->device->launch(self->device, op);
    else
        run_plainly(op);
}

void trial_finish(trial *self) {
    if (self->device)
        self->device->drain(self->device, ZF_COMPUTE_STREAM);
    for (trial_array *array = self->arrays; array < self->arrays + self->array_count; array++) {
        if (array->agrees == SCRATCH)
            continue;
        float *stored = ZF_NEW(float, array->count);
        copy(self, array, stored, false);
        array->values = ZF_NEW(float, array->count);
        zf_to_floats(array->values, stored, array->type, array->count);
        free(stored);
    }
}

static const double units[] = {[ZF_FP32] = 1e-5, [ZF_BF16] = 0x1p-7, [ZF_FP16] = 0x1p-10};

static double root_mean_square(const trial_array *array) {
    double sum = 0;
    for (int64_t i = 0; i < array->count; i++)
        sum += isfinite(array->values[i]) ? (double)array->values[i] * array->values[i] : 0;
    return sqrt(sum / (double)array->count);
}

/* An element may be off by one unit in the last place of itself, and of a typical element, since
 * it may be a difference of such. In fp32 the unit stands for the error of a long sum. What is
 * spoilt must show it, as an infinity or as a NaN. */
static int64_t first_difference(const trial_array *found, const trial_array *expected,
                                bool spoilt) {
    double typical = root_mean_square(expected) * (expected->agrees >= COMPOUND ? 4 : 1);
    for (int64_t i = 0; i < expected->count; i++) {
        double value = expected->values[i], bound = units[expected->type] * (fabs(value) + typical);
        uint32_t bits[2];
        memcpy(&bits[0], &found->values[i], sizeof *bits);
        memcpy(&bits[1], &expected->values[i], sizeof *bits);
        bool is_close = expected->agrees == EXACT
                            ? bits[0] == bits[1]
                            : isfinite(value) && fabs(found->values[i] - value) <= bound;
        if (!is_close && !(spoilt && !isfinite(value) && !isfinite(found->values[i])))
            return i;
    }
    return -1;
}

/* The rows of a chain's result differ widely in size, and an element's error follows its row's. So
 * the array is judged as a whole: some twenty roundings, each of a fifth of a unit, come to about
 * one unit, and it may be off by two. In fp32 the same code is held to every element. */
static bool agrees_as_a_whole(const trial_array *found, const trial_array *expected) {
    double squares = 0;
    for (int64_t i = 0; i < expected->count; i++)
        squares += pow((double)found->values[i] - expected->values[i], 2);
    double error = sqrt(squares / (double)expected->count), typical = root_mean_square(expected);
    if (error <= 2 * units[expected->type] * typical)
        return true;
    printf("# %s is off by %.3g of its norm\n", found->name, error / typical);
    return false;
}

bool trials_agree(const trial *found, const trial *expected) {
    for (int64_t a = 0; a < expected->array_count; a++) {
        const trial_array *ours = &found->arrays[a], *theirs = &expected->arrays[a];
        if (theirs->agrees == CHAINED && theirs->type != ZF_FP32 && !uses_heap(found)) {
            if (!agrees_as_a_whole(ours, theirs))
                return false;
            continue;
        }
        int64_t i =
            theirs->agrees == SCRATCH ? -1 : first_difference(ours, theirs, found->spoiler != 0);
        if (i >= 0) {
            printf("# %s[%" PRId64 "] is %.9g, not %.9g, with a skew of %" PRId64 "\n", ours->name,
                   i, ours->values[i], theirs->values[i], found->skew);
            return false;
        }
    }
    return true;
}

void trial_free(trial *self) {
    for (trial_array *array = self->arrays; array < self->arrays + self->array_count; array++) {
        if (uses_heap(self))
            free(array->block);
        else
            self->device->release(self->device, array->block, block_bytes(self, array), false);
        free(array->values);
    }
}
