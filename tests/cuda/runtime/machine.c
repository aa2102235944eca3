/* The pretended machine, what the runtime says of it, and the counts of what it was asked to do. */
#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/text.h"
#include "runtime.h"

static standin_machine machine = {.driver = CUDART_VERSION,
                                  .capability = 80,
                                  .memory = INT64_C(16) << 30,
                                  .pinnable = INT64_MAX,
                                  .fault_code = cudaErrorIllegalAddress,
                                  .registrable = INT64_MAX};
static int current_card;
static _Thread_local int second_threads_card = -1;

standin_counts standin_count;
static int64_t recent_interruptions;

void standin_interrupt(void) {
    recent_interruptions += standin_count.gemms > 0;
}

void standin_count_kernel(void) {
    if (++standin_count.kernels == machine.slow)
        sleep(STANDIN_SLOW_SECONDS);
    standin_count.interruptions += recent_interruptions;
    recent_interruptions = 0;
}

void standin_begin_steps(void) {
    standin_count.gemms = standin_count.gemms_without_workspace = 0;
    standin_count.fills = standin_count.flops = standin_count.bytes = 0;
    standin_count.gemm_bytes = standin_count.epilogues = 0;
    standin_count.interruptions = recent_interruptions = 0;
}

__attribute__((destructor)) static void report(void) {
    const char *path = getenv("ZF_STANDIN_REPORT");
    if (!path)
        return;
    FILE *file = fopen(path, "w");
    if (!file)
        standin_stop("cannot write %s", path);
#define FIELD(name) fprintf(file, "\"" #name "\": %" PRId64 ", ", standin_count.name)
    fputc('{', file);
    FIELD(kernels);
    FIELD(gemms);
    FIELD(epilogues);
    FIELD(fills);
    FIELD(flops);
    FIELD(bytes);
    FIELD(bank_conflicts);
    FIELD(pageable_copies);
    FIELD(gemms_without_workspace);
    FIELD(interruptions);
    fprintf(file, "\"live\": %" PRId64 "}\n", standin_count.live);
    fclose(file);
}

void standin_read_settings(const char *variable, const standin_setting *settings) {
    const char *text = getenv(variable);
    while (text && *text) {
        size_t length = strcspn(text, "=,");
        const standin_setting *setting = settings;
        while (setting->name &&
               (strlen(setting->name) != length || strncmp(setting->name, text, length)))
            setting++;
        char *end = (char *)text + length;
        if (setting->name && setting->value && *end == '=')
            *setting->value = strtoll(end + 1, &end, 10);
        if (!setting->name || (*end && *end != ','))
            standin_stop("%s: cannot understand \"%s\"", variable, text);
        text = end + (*end == ',');
    }
}

/* The entry of CUDA_VISIBLE_DEVICES for a card, and those after it; NULL past the last. */
static const char *entry_of(int card) {
    const char *entry = getenv("CUDA_VISIBLE_DEVICES");
    for (; entry && card > 0; card--)
        entry = strchr(entry, ',') ? strchr(entry, ',') + 1 : NULL;
    return entry;
}

static int bus_of(int card) {
    const char *entry = entry_of(card);
    return 0xe0 + (entry && isdigit((unsigned char)*entry) ? *entry - '0' : card);
}

const standin_machine *standin_the_machine(void) {
    static const standin_setting settings[] = {{"driver", &machine.driver},
                                               {"cards", &machine.cards},
                                               {"capability", &machine.capability},
                                               {"memory", &machine.memory},
                                               {"pinnable", &machine.pinnable},
                                               {"fault", &machine.fault},
                                               {"pageable", &machine.pageable},
                                               {"garble", &machine.garble},
                                               {"fault_code", &machine.fault_code},
                                               {"slow", &machine.slow},
                                               {"registrable", &machine.registrable},
                                               {"unified", &machine.unified},
                                               {"nccl_memory", &machine.nccl_memory},
                                               {"hang", &machine.hang},
                                               {"spoil", &machine.spoil},
                                               {"full", &machine.full},
                                               {"no_epilogue", &machine.no_epilogue},
                                               {"dry", &machine.dry},
                                               {0}};
    static bool known;
    if (known)
        return &machine;
    for (machine.cards = 1; entry_of((int)machine.cards);)
        machine.cards++;
    standin_read_settings("ZF_STANDIN_MACHINE", settings);
    const char *chosen = entry_of(0);
    if (chosen && zf_starts_with(chosen, "GPU-") &&
        strtol(chosen + 4, NULL, 10) + 1 == machine.full)
        machine.memory = 0;
    known = true;
    return &machine;
}

cudaError_t cudaDriverGetVersion(int *driverVersion) {
    *driverVersion = (int)standin_the_machine()->driver;
    return cudaSuccess;
}

cudaError_t cudaRuntimeGetVersion(int *runtimeVersion) {
    *runtimeVersion = CUDART_VERSION;
    return cudaSuccess;
}

/* Like the real one, it leaves the count unwritten when it fails. */
cudaError_t cudaGetDeviceCount(int *count) {
    STANDIN_ENTER();
    *count = (int)machine.cards;
    return cudaSuccess;
}

static cudaError_t check_card(int card) {
    STANDIN_ENTER();
    return card >= 0 && card < machine.cards ? cudaSuccess : standin_fail(cudaErrorInvalidDevice);
}

/* A thread's first call would open card 0, and take some hundred MiB of it. */
void standin_require_own_card(void) {
    if (second_threads_card != current_card)
        standin_stop("a second host thread calls CUDA without having chosen the card");
}

cudaError_t cudaSetDevice(int device) {
    if (standin_is_second_thread()) {
        second_threads_card = device;
        return cudaSuccess;
    }
    cudaError_t error = check_card(device);
    if (error == cudaSuccess)
        current_card = device;
    return error;
}

cudaError_t cudaGetDevice(int *device) {
    STANDIN_ENTER();
    *device = current_card;
    return cudaSuccess;
}

cudaError_t cudaSetDeviceFlags(unsigned flags) {
    STANDIN_ENTER();
    unsigned schedule = flags & cudaDeviceScheduleMask;
    if ((flags & ~(unsigned)cudaDeviceMask) || (schedule & (schedule - 1)))
        return STANDIN_REFUSE(cudaErrorInvalidValue, "%#x are not a device's flags", flags);
    return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(struct cudaDeviceProp *prop, int device) {
    cudaError_t error = check_card(device);
    if (error == cudaSuccess)
        *prop = (struct cudaDeviceProp){.name = "Stand-in GPU",
                                        .totalGlobalMem = (size_t)machine.memory,
                                        .major = (int)machine.capability / 10,
                                        .minor = (int)machine.capability % 10,
                                        .multiProcessorCount = 2,
                                        .warpSize = WARP,
                                        .maxThreadsPerBlock = MOST_THREADS,
                                        .asyncEngineCount = 2,
                                        .unifiedAddressing = 1,
                                        .integrated = (int)machine.unified,
                                        .hostRegisterSupported = 1,
                                        .pciBusID = bus_of(device)};
    return error;
}

cudaError_t cudaDeviceGetPCIBusId(char *pciBusId, int len, int device) {
    struct cudaDeviceProp card;
    cudaError_t error = cudaGetDeviceProperties(&card, device);
    if (error == cudaSuccess)
        snprintf(pciBusId, (size_t)len, "0000:%02X:00.0", (unsigned)card.pciBusID);
    return error;
}
