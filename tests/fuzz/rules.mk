# $(BUILD)/fuzz/fuzz holds every libFuzzer target. What reads input is compiled again, by clang with
# coverage, ASan and UBSan; the rest comes from the ordinary library.

FUZZ_CC ?= clang
FUZZ_FLAGS := -fsanitize=address,undefined -fno-sanitize-recover=all -O1 -gline-tables-only -pthread
FUZZ_COVERAGE := -fsanitize=fuzzer-no-link
FUZZ_SOURCES := $(filter lib/base/% lib/graph/% lib/model/% lib/job/% lib/data/% lib/machine/catalog% \
	lib/machine/machine% lib/plan/cluster% lib/plan/prices.c lib/sched/slurm/% \
	lib/sched/local/% lib/sched/simulate.c lib/sched/trace.c lib/predict/% lib/layout/% lib/bench/stalls/% \
	lib/train/checkpoint% lib/train/log/rewind.c lib/train/scaler.c lib/optim/%,\
	$(filter-out $(SIMD_SOURCES),$(SOURCES)))
FUZZ_OBJECTS := $(patsubst %.c,$(BUILD)/obj/fuzzed/%.o,$(FUZZ_SOURCES) $(wildcard tests/fuzz/*.c))

$(BUILD)/obj/fuzzed/%.o: %.c | packages
	@mkdir -p $(@D)
	$(FUZZ_CC) $(LANGUAGE) $(FUZZ_FLAGS) $(FUZZ_COVERAGE) -MMD -MP -c $< -o $@

# What the mutator does is no coverage.
$(BUILD)/obj/fuzzed/tests/fuzz/mutate.o: FUZZ_COVERAGE :=

# See confine.c.
FUZZ_WRAPPED := zf_path_absolute curl_easy_perform fork posix_spawnp zf_program_check zf_program_run
$(BUILD)/fuzz/fuzz: $(FUZZ_OBJECTS) $(LIBRARY)
	@mkdir -p $(@D)
	$(FUZZ_CC) $(FUZZ_FLAGS) -fsanitize=fuzzer $(FUZZ_WRAPPED:%=-Wl,--wrap=%) -Wl,--as-needed $^ \
		$(LIBRARIES) -o $@

.PHONY: test-fuzz fuzzers
fuzzers: $(BUILD)/fuzz/fuzz

test-fuzz:
	$(call PREPARE,fuzz,fuzzers)
	@scripts/test/fuzz
