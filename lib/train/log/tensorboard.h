/* TensorBoard's event files: protocol buffers, each framed by its length and two checksums. */
#ifndef ZF_TRAIN_LOG_TENSORBOARD_H
#define ZF_TRAIN_LOG_TENSORBOARD_H

#include <stdint.h>
#include <stdio.h>

/* A file name that TensorBoard reads and no other process uses. The caller frees it. */
char *zf_tensorboard_file_name(void);

/* A file's first record, and any after it. The stream keeps a failure. */
void zf_tensorboard_begin(FILE *file);
void zf_tensorboard_scalar(FILE *file, const char *tag, int64_t step, double value);

/* Tells a reader to forget what earlier files hold from `step` on. */
void zf_tensorboard_restart(FILE *file, int64_t step);

#endif
