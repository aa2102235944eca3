/* The public interface of libzf, described in libzf(3). Requests and replies are JSON text, so that
 * both can gain fields while these declarations stay as they are. */
#ifndef ZF_H
#define ZF_H

#ifdef __cplusplus
extern "C" {
#endif

/* The library's version, such as "0.1.0". */
const char *zf_version(void);

/* Predicts a training job's memory, as zf-predict(1) does, and returns that tool's exit status.
 * `*reply` is always set, to a prediction or to an error, and is the caller's to free(). */
int zf_predict(const char *request, char **reply);

#ifdef __cplusplus
}
#endif

#endif
