# $(BUILD)/products times the CPU device's matrix products beside OpenBLAS's.

test-programs: $(BUILD)/products

$(BUILD)/obj/tests/products/main.o: COMPILE += $(OPENBLAS_INCLUDES)
$(BUILD)/products: $(BUILD)/obj/tests/products/main.o $(LIBRARY)
	$(LINK) $^ $(LIBRARIES) $(shell pkg-config --libs openblas) -o $@
