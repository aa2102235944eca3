/* What the environment says about the hub, by huggingface_hub's rules. */
#ifndef ZF_MODEL_HUB_ENVIRONMENT_H
#define ZF_MODEL_HUB_ENVIRONMENT_H

#include <stdbool.h>

typedef struct {
    char *cache;                  /* an absolute path */
    char *endpoint;               /* with no slash at the end */
    char *shown_endpoint;         /* the same with no user and password, for messages */
    char *token;                  /* or NULL */
    const char *certificates;     /* a file to trust in place of the system's, or NULL */
    const char *offline_variable; /* the one that forbids the network, or NULL */
} zf_hub_environment;

zf_hub_environment zf_hub_environment_read(void);
void zf_hub_environment_free(zf_hub_environment *environment);

#endif
