# Builds cuda/ a second time, for the CPU, against the stand-ins (see standin.h). $(STANDIN) gets
# the programs that use a GPU, the stand-ins' own checks, and the libraries that these open by name.

STANDIN := $(BUILD)/standin

# Streams and fibers all run on the calling thread, so ThreadSanitizer would find nothing anyway.
export ZF_NO_STANDIN_BECAUSE := $(or $(NO_CUDA_BECAUSE),\
	$(if $(findstring thread,$(SANITIZE)),ThreadSanitizer does not follow their fibers))

STANDIN_TESTS = $(shell grep -lx 'load cuda' tests/cli/*.bats)

.PHONY: standins test-cuda test-mutants

test-programs: standins

test-cuda:
	$(call PREPARE,test,test-programs)
	@$(if $(SANITIZE),setarch -R) bats --print-output-on-failure $(STANDIN_TESTS)

test-mutants:
	$(call PREPARE,test,all standins)
	@scripts/test/mutants $(PARTS)

ifeq ($(ZF_NO_STANDIN_BECAUSE),)

STANDIN_RUNTIME := $(patsubst %.c,$(BUILD)/obj/%.o,$(wildcard tests/cuda/runtime/*.c))
STANDIN_BLAS := $(STANDIN)/libcublas.so.$(basename $(TOOLKIT_VERSION))
STANDIN_NCCL := $(if $(HAVE_NCCL),$(STANDIN)/libnccl.so.2)
STANDIN_CHECKS := $(filter-out $(if $(HAVE_NCCL),,%/nccl.c),$(wildcard tests/cuda/checks/*.c))
EMULATED_LIBRARY := $(OBJECTS) $(FAMILY_LIST).o $(CUDA_HOST_OBJECTS) $(STANDIN_RUNTIME)

STANDIN_PROGRAMS := $(addprefix $(STANDIN)/,zf-train zf-bench operators collectives checks)

standins: $(STANDIN_PROGRAMS) $(STANDIN)/count

EMULATE = $(CXX) -x c++ -std=c++17 -include tests/cuda/kernel.cuh -Ilib $(CUDA_INCLUDES) -Wall \
	-Wextra -Wno-unknown-pragmas $(if $(WERROR),-Werror) -fno-strict-aliasing -fno-exceptions \
	-fno-rtti -fno-threadsafe-statics -O1 -g1 -MMD -MP

$(BUILD)/obj/%.emulated.o: %.cu
	@mkdir -p $(@D)
	$(EMULATE) $(SANITIZER) -c $< -o $@

# These tell runtime/traffic.c of every access. ThreadSanitizer's own library is not linked.
$(BUILD)/obj/%.counted.emulated.o: %.cu
	@mkdir -p $(@D)
	$(EMULATE) -fsanitize=thread --param tsan-instrument-func-entry-exit=0 -c $< -o $@

# These two find the runtime in the program that opens them.
$(BUILD)/obj/tests/cuda/cublas.o $(BUILD)/obj/tests/cuda/nccl.o: COMPILE += -fPIC
$(BUILD)/obj/tests/cuda/cublas.o: COMPILE += $(OPENBLAS_INCLUDES)
$(STANDIN_BLAS): $(BUILD)/obj/tests/cuda/cublas.o
$(STANDIN_BLAS): STANDIN_LINKED += $(shell pkg-config --libs openblas)
$(STANDIN_NCCL): $(BUILD)/obj/tests/cuda/nccl.o
STANDIN_LINKED = $(filter-out $(CUDA_LIBRARIES),$(LIBRARIES))
$(STANDIN_BLAS) $(STANDIN_NCCL):
	@mkdir -p $(@D)
	$(LINK) -shared -Wl,-soname,$(@F) $^ $(STANDIN_LINKED) -o $@

$(STANDIN)/zf-train: $(BUILD)/obj/tools/zf-train.o $(call TOOL_PARTS,train)
$(STANDIN)/zf-bench: $(BUILD)/obj/tools/zf-bench.o $(call TOOL_PARTS,bench)
$(STANDIN)/operators: $(patsubst %.c,$(BUILD)/obj/%.o,$(wildcard tests/operators/*.c))
$(STANDIN)/collectives: $(BUILD)/obj/tests/kit/collectives.o
$(STANDIN)/checks: $(STANDIN_CHECKS:%.c=$(BUILD)/obj/%.o) \
	$(patsubst %.cu,$(BUILD)/obj/%.emulated.o,$(wildcard tests/cuda/checks/*.cu))

$(STANDIN_PROGRAMS): $(KERNEL_SOURCES:%.cu=$(BUILD)/obj/%.emulated.o)
$(STANDIN)/count: $(patsubst %.c,$(BUILD)/obj/%.o,$(wildcard tests/cuda/count/*.c)) \
	$(KERNEL_SOURCES:%.cu=$(BUILD)/obj/%.counted.emulated.o)

# The older kind of run path comes before LD_LIBRARY_PATH, which may lead to the real libraries.
$(STANDIN_PROGRAMS) $(STANDIN)/count: tests/cuda/shared.ld $(EMULATED_LIBRARY) $(STANDIN_BLAS) \
	$(STANDIN_NCCL)
	$(LINK) -rdynamic -Wl,--disable-new-dtags,-rpath,'$$ORIGIN' -T $< $(filter %.o,$^) \
		$(filter $(STANDIN)/lib%,$^) $(STANDIN_LINKED) -o $@

endif
