#include "library.h"

#include <dlfcn.h>
#include <stdlib.h>

#include "base/memory.h"
#include "base/text.h"

#ifndef ZF_TOOLKIT
#define ZF_TOOLKIT "" /* the one that built this */
#endif

static void *open_in_toolkit(const char *toolkit, const char *soname) {
    static const char *const folders[] = {"lib64", "lib"};
    void *library = NULL;
    for (int64_t i = 0; toolkit && *toolkit && !library && i < ZF_COUNT(folders); i++) {
        char *path = zf_format("%s/%s/%s", toolkit, folders[i], soname);
        library = dlopen(path, RTLD_NOW);
        free(path);
    }
    return library;
}

static void *open_library(const char *soname, zf_error *error) {
    void *library = dlopen(soname, RTLD_NOW);
    if (library)
        return library;
    zf_error_set(error, ZF_BAD_INPUT,
                 "cannot load %s; put its folder in LD_LIBRARY_PATH, or its toolkit in CUDA_HOME",
                 dlerror());
    const char *toolkits[] = {getenv("CUDA_HOME"), getenv("CUDA_PATH"), ZF_TOOLKIT,
                              "/usr/local/cuda", "/opt/cuda"};
    for (int64_t i = 0; !library && i < ZF_COUNT(toolkits); i++)
        library = open_in_toolkit(toolkits[i], soname);
    return library;
}

bool zf_library_load(const char *const *sonames, const zf_symbol *symbols, int64_t count,
                     zf_error *error) {
    zf_error missing, also_missing;
    void *library = open_library(*sonames, &missing);
    while (!library && sonames[1])
        library = open_library(*++sonames, &also_missing);
    if (!library) {
        *error = missing;
        return false;
    }
    const char *lacked = zf_bind_symbols(library, symbols, count);
    return !lacked ||
           zf_fail(error, ZF_BAD_INPUT, "%s has no %s; install a newer one", *sonames, lacked);
}
