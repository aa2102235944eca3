# Writes zf_family_files (see family.h), so that a new file in families/ needs no other edit.

FAMILY_ARRAYS := $(patsubst lib/model/families/%.c,zf_%_families,\
	$(sort $(wildcard lib/model/families/*.c)))
FAMILY_LIST := $(BUILD)/obj/lib/model/family_files
FAMILY_CODE := $(FAMILY_ARRAYS:%=extern const zf_family %[];) \
	const zf_family *const zf_family_files[] = {$(FAMILY_ARRAYS:%=%,) NULL};

ifneq ($(file <$(FAMILY_LIST).c),$(FAMILY_CODE))
.PHONY: $(FAMILY_LIST).c
endif
$(FAMILY_LIST).c:
	@mkdir -p $(@D)
	@echo '$(FAMILY_CODE)' >$@

$(FAMILY_LIST).o: $(FAMILY_LIST).c | packages
	$(COMPILE) -include model/family.h -c $< -o $@
