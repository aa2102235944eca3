# `make gpu-kit` packs what a machine with a GPU needs to try the CUDA device, and `make test-kit`
# runs all of such a kit on the stand-ins, with PyTorch on the CPU. See zf-cuda(7).

KIT_PROGRAMS := $(addprefix $(BUILD)/,bin/zf-train bin/zf-predict bin/zf-plan bin/zf-bench \
	operators collectives)

# What the kit links its programs from again, once it has rebuilt some kernels.
KIT_OBJECTS := $(addprefix $(BUILD)/kit-objects/,zf-train.o zf-bench.o operators.o libzf.a)

.PHONY: gpu-kit test-kit

test-programs: $(BUILD)/collectives $(if $(HAVE_CUDA),$(KIT_OBJECTS))

$(BUILD)/collectives: $(BUILD)/obj/tests/kit/collectives.o $(LIBRARY)
	$(LINK) $^ $(LIBRARIES) -o $@

$(BUILD)/kit-objects/zf-train.o: $(BUILD)/obj/tools/zf-train.o $(call TOOL_PARTS,train)
$(BUILD)/kit-objects/zf-bench.o: $(BUILD)/obj/tools/zf-bench.o $(call TOOL_PARTS,bench)
$(BUILD)/kit-objects/operators.o: $(patsubst %.c,$(BUILD)/obj/%.o,$(wildcard tests/operators/*.c))
$(filter %.o,$(KIT_OBJECTS)):
	@mkdir -p $(@D)
	$(LD) -r $^ -o $@

$(BUILD)/kit-objects/libzf.a: $(LIBRARY)
	@mkdir -p $(@D)
	ln -sfr $< $@

gpu-kit:
	$(if $(HAVE_CUDA),,$(error The kit needs a build with CUDA, but $(NO_CUDA_BECAUSE)))
	$(call PREPARE,,$(KIT_PROGRAMS) $(KIT_OBJECTS))
	@rm -rf $(BUILD)/zf-gpu-kit
	@tests/kit/pack --archive --objects $(BUILD)/kit-objects $(BUILD)/zf-gpu-kit $(KIT_PROGRAMS)

test-kit:
	$(if $(ZF_NO_STANDIN_BECAUSE),$(error There are no stand-ins: $(ZF_NO_STANDIN_BECAUSE)))
	$(call PREPARE,,all standins)
	@rm -rf $(BUILD)/standin-kit
	@tests/kit/pack $(BUILD)/standin-kit $(BUILD)/bin/zf-predict $(BUILD)/bin/zf-plan \
		$(addprefix $(STANDIN)/,zf-train zf-bench operators collectives)
	@cp $(STANDIN)/lib*.so.* $(BUILD)/nvml/lib*.so.* $(BUILD)/standin-kit/lib
	@NVML_GPUS=$$(yes L4,23034,0,8.9,4,16 | head -n 2) CUDA_VISIBLE_DEVICES=0,1 \
		ZF_KIT_SECONDS=3600 scripts/with-python \
		$(BUILD)/standin-kit/run --report $(BUILD)/standin-kit/report.json
