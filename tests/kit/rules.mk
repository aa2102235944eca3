# `make gpu-kit` packs what a machine with a GPU needs to try the CUDA device; see zf-cuda(7).

KIT_PROGRAMS := $(addprefix $(BUILD)/,bin/zf-train bin/zf-predict bin/zf-bench operators collectives)

.PHONY: gpu-kit

test-programs: $(BUILD)/collectives

$(BUILD)/collectives: $(BUILD)/obj/tests/kit/collectives.o $(LIBRARY)
	$(LINK) $^ $(LIBRARIES) -o $@

gpu-kit:
	$(if $(HAVE_CUDA),,$(error The kit needs a build with CUDA, but $(NO_CUDA_BECAUSE)))
	$(call PREPARE,,$(KIT_PROGRAMS))
	@rm -rf $(BUILD)/zf-gpu-kit
	@tests/kit/pack --archive $(BUILD)/zf-gpu-kit $(KIT_PROGRAMS)
