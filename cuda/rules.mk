# Finds the CUDA toolkit, and adds cuda/ to the library. zf-cuda(7) describes the variables.
#
# For other rules it sets HAVE_CUDA and HAVE_NCCL (yes, or empty), CUDA_INCLUDES, CUDA_LIBRARIES,
# CUDA_SOURCES (the C files in use), CUDA_HOST_OBJECTS and KERNEL_SOURCES.

CUDA ?= yes
ifeq ($(filter yes no,$(CUDA)),)
$(error CUDA is "$(CUDA)"; it takes yes or no, and CUDA_HOME names a toolkit)
endif

NVCC ?= $(firstword $(if $(CUDA_HOME),$(wildcard $(CUDA_HOME)/bin/nvcc),\
	$(shell command -v nvcc) $(wildcard /usr/local/cuda/bin/nvcc /opt/cuda/bin/nvcc)))
NVCC := $(if $(filter yes,$(CUDA)),$(NVCC))
TOOLKIT := $(realpath $(dir $(realpath $(shell command -v '$(NVCC)')))..)
TOOLKIT_VERSION := $(if $(NVCC),$(shell $(NVCC) --version | sed -n 's/.*release \([0-9.]*\).*/\1/p'))

# The folder of a file, wherever NVIDIA's installers, a distribution or conda put it.
find_in = $(patsubst %/,%,$(dir $(firstword $(wildcard $(addsuffix /$(1),$(2))))))
HEADER_PLACES := $(TOOLKIT)/include $(TOOLKIT)/targets/*/include /usr/local/include /usr/include
TOOLKIT_HEADERS := $(call find_in,cublas_v2.h,$(HEADER_PLACES))
NCCL_HEADERS := $(call find_in,nccl.h,$(NCCL_HOME:%=%/include) $(HEADER_PLACES))
TOOLKIT_LIBRARIES := $(call find_in,libcudart_static.a,\
	$(addprefix $(TOOLKIT)/,lib64 lib targets/*/lib lib/*-linux-gnu))

NO_CUDA_BECAUSE := $(strip $(or \
	$(if $(filter no,$(CUDA)),CUDA=no),\
	$(if $(NVCC),,there is no nvcc $(if $(CUDA_HOME),in $(CUDA_HOME)/bin,on PATH or in /usr/local/cuda)),\
	$(if $(filter 12.% 13.%,$(TOOLKIT_VERSION)),,$(NVCC) is of neither CUDA 12 nor 13),\
	$(if $(shell command -v $(firstword $(CXX))),,nvcc needs a C++ compiler and there is no $(CXX)),\
	$(if $(TOOLKIT_HEADERS),,$(TOOLKIT) has no cublas_v2.h),\
	$(if $(wildcard $(TOOLKIT_HEADERS)/nvtx3),,$(TOOLKIT) has no nvtx3/nvToolsExt.h),\
	$(if $(TOOLKIT_LIBRARIES),,$(TOOLKIT) has no libcudart_static.a)))
HAVE_CUDA := $(if $(NO_CUDA_BECAUSE),,yes)
HAVE_NCCL := $(and $(HAVE_CUDA),$(NCCL_HEADERS),yes)
export ZF_HAVE_NCCL := $(HAVE_NCCL)
export ZF_TOOLKIT_MAJOR := $(basename $(TOOLKIT_VERSION))

ifdef HAVE_CUDA
CUDA_ARCHS ?= $(filter $(patsubst compute_%,%,$(shell $(NVCC) --list-gpu-arch)),75 80 86 89 90 100 120)
ARCHITECTURES := $(shell echo '$(CUDA_ARCHS)' | grep -oE '[0-9]+' | sort -nu)
NEWEST := $(or $(lastword $(ARCHITECTURES)),$(error CUDA_ARCHS takes numbers, such as "80 90"))
CUDA_CHOICE := Building with CUDA $(TOOLKIT_VERSION) in $(TOOLKIT)$(if $(HAVE_NCCL),, (no nccl.h)), \
	for $(ARCHITECTURES:%=sm_%) and PTX
CUDA_INCLUDES := $(addprefix -isystem ,\
	$(filter-out /usr/include,$(TOOLKIT_HEADERS) $(filter-out $(TOOLKIT_HEADERS),$(NCCL_HEADERS))))
$(BUILD)/obj/cuda/library.o: COMPILE += -DZF_TOOLKIT='"$(TOOLKIT)"'
# No -lcuda: the static runtime opens the driver itself, so the program starts without one.
CUDA_LIBRARIES := $(TOOLKIT_LIBRARIES)/libcudart_static.a -lrt -lstdc++
CUDA_SOURCES := $(wildcard cuda/*.c)
KERNEL_SOURCES := $(wildcard cuda/kernels/*.cu)
ifndef HAVE_NCCL
CUDA_SOURCES := $(patsubst cuda/collectives.c,cuda/absent/collectives.c,$(CUDA_SOURCES))
endif
else
CUDA_CHOICE := Building without CUDA: $(NO_CUDA_BECAUSE)
CUDA_SOURCES := $(wildcard cuda/absent/*.c)
endif

# nvcc is slow, and the kernels take no sanitizer or warning flags. So a make that this one starts
# with another BUILD shares them.
export KERNEL_BUILD ?= $(BUILD)/kernels
KERNEL_FOLDER := $(KERNEL_BUILD)/$(TOOLKIT_VERSION)$(subst $() ,,$(ARCHITECTURES:%=-%))
KERNEL_OBJECTS := $(KERNEL_SOURCES:cuda/kernels/%.cu=$(KERNEL_FOLDER)/%.o)
CUDA_HOST_OBJECTS := $(CUDA_SOURCES:%.c=$(BUILD)/obj/%.o)

$(KERNEL_FOLDER)/%.o: cuda/kernels/%.cu
	@mkdir -p $(@D)
	$(NVCC_LAUNCHER) $(NVCC) -std=c++17 -Ilib \
		$(foreach n,$(ARCHITECTURES),-gencode arch=compute_$(n),code=sm_$(n)) \
		-gencode arch=compute_$(NEWEST),code=compute_$(NEWEST) -O2 -Xfatbin -compress-all \
		$(NVCCFLAGS) -MMD -MP -c $< -o $@

# The choice is told, and what depends on it is made again, only when it changes.
ifneq ($(file <$(BUILD)/cuda-choice),$(CUDA_CHOICE))
.PHONY: $(BUILD)/cuda-choice
endif
$(BUILD)/cuda-choice:
	@mkdir -p $(@D)
	@echo '$(CUDA_CHOICE)' | tee $@ >&2

$(CUDA_HOST_OBJECTS): $(BUILD)/cuda-choice
$(LIBRARY): $(CUDA_HOST_OBJECTS) $(KERNEL_OBJECTS)

-include $(KERNEL_OBJECTS:.o=.d)
