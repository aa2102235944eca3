# $(BUILD)/gemm times the CPU device's GEMMs beside OpenBLAS's.

test-programs: $(BUILD)/gemm

$(BUILD)/obj/tests/gemm/main.o: COMPILE += $(OPENBLAS_INCLUDES)
$(BUILD)/gemm: $(BUILD)/obj/tests/gemm/main.o $(LIBRARY)
	$(LINK) $^ $(LIBRARIES) $(shell pkg-config --libs openblas) -o $@
