/* A snapshot's arrays as files: NAME.safetensors, with a tensor for each that is trained. */
#ifndef ZF_TRAIN_CHECKPOINT_ARRAYS_H
#define ZF_TRAIN_CHECKPOINT_ARRAYS_H

#include "train/engine.h"

/* The room that a job's files take, or a little more. */
int64_t zf_arrays_bytes(const zf_job *job);

/* Whether a checkpoint has the array. Version 1 has no headers, which stands for zeros. */
bool zf_arrays_include(const json_t *manifest, zf_array array);

/* Adds each file's size and checksum to `files`, under its name. Once `disk_fault` is set, here or
 * by the caller, nothing more is written, but the export goes on to its end: that keeps the engine
 * sound and the ranks in step. So this fails only if the engine does. */
bool zf_arrays_write(zf_engine *engine, const zf_snapshot *snapshot, const char *folder,
                     json_t *files, zf_console *console, zf_error *disk_fault, zf_error *error);

/* What the other ranks do while rank 0 writes. */
bool zf_arrays_serve(const zf_snapshot *snapshot, zf_error *error);

/* Reads every byte of the files that such an object lists. */
bool zf_arrays_verify(const char *folder, json_t *files, zf_console *console, zf_error *error);

/* On every rank, though only rank 0 opens the files. */
bool zf_arrays_read(const zf_snapshot *snapshot, const char *folder, const json_t *manifest,
                    zf_console *console, zf_error *error);

#endif
