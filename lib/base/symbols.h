/* Looks up the symbols of a library that was opened with dlopen. */
#ifndef ZF_BASE_SYMBOLS_H
#define ZF_BASE_SYMBOLS_H

#include <stdint.h>

typedef struct {
    const char *name;
    void *pointer; /* the address of the pointer to set */
} zf_symbol;

/* Returns NULL, or the name of the first that the library lacks. */
const char *zf_bind_symbols(void *library, const zf_symbol *symbols, int64_t count);

#endif
