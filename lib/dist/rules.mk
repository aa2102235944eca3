# Finds Open MPI, which the ranks of mpirun and srun need. Only its header is used here: mpi.c opens the library.

MPI ?= yes
ifeq ($(filter yes no,$(MPI)),)
$(error MPI is "$(MPI)"; it takes yes or no, and PKG_CONFIG_PATH leads to an Open MPI)
endif

ask_mpi = $(if $(filter yes,$(MPI)),$(shell pkg-config --silence-errors $(1) ompi-c 2>/dev/null))
MPI_VERSION := $(call ask_mpi,--modversion)
MPI_INCLUDES := $(patsubst -I%,-isystem %,$(call ask_mpi,--cflags-only-I))
export ZF_NO_MPI_BECAUSE := $(strip $(if $(MPI_VERSION),,\
	$(if $(filter no,$(MPI)),MPI=no,pkg-config finds no ompi-c)))
MPI_CHOICE := $(if $(MPI_VERSION),Building with Open MPI $(MPI_VERSION),Building without MPI: $(ZF_NO_MPI_BECAUSE))
UNUSED_MPI := lib/dist/$(if $(MPI_VERSION),absent/)mpi.c

$(BUILD)/obj/lib/dist/mpi.o: COMPILE += $(MPI_INCLUDES) \
	-DZF_MPI_LIBDIR='"$(call ask_mpi,--variable=libdir)"'
$(BUILD)/obj/lib/dist/mpi.o $(BUILD)/obj/lib/dist/absent/mpi.o: $(BUILD)/mpi-choice

ifneq ($(file <$(BUILD)/mpi-choice),$(MPI_CHOICE))
.PHONY: $(BUILD)/mpi-choice
endif
$(BUILD)/mpi-choice:
	@mkdir -p $(@D)
	@echo '$(MPI_CHOICE)' | tee $@ >&2
