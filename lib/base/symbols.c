#include "base/symbols.h"

#include <dlfcn.h>
#include <string.h>

const char *zf_bind_symbols(void *library, const zf_symbol *symbols, int64_t count) {
    for (int64_t i = 0; i < count; i++) {
        void *address = dlsym(library, symbols[i].name);
        if (!address)
            return symbols[i].name;
        memcpy(symbols[i].pointer, &address, sizeof address);
    }
    return NULL;
}
