# Installs zf, and packs it. DESTDIR and PREFIX reach the shell as variables, so they may hold
# blanks and quotes.

PREFIX ?= /usr/local
LIBDIR ?= lib
export DESTDIR PREFIX LIBDIR
export ZF_VERSION := $(shell sed -n 's/^.define ZF_VERSION "\(.*\)"/\1/p' lib/base/*.h)
# Those of zf.pc. Predicting reads no data, so it needs none of the decompressors.
export ZF_PACKAGES := $(filter-out libarchive zlib libzstd snappy,$(PACKAGES))

.PHONY: install uninstall dist deb test-install

# sudo drops the variables that chose a toolkit, and so would have zf built again without it.
ifeq ($(MAKECMDGOALS),install)
keep_choice = $(if $(wildcard $(BUILD)/$(1)-choice),$(if $(subst |$(2)|,,|$(file <$(BUILD)/$(1)-choice)|),\
	$(error The last make said "$(file <$(BUILD)/$(1)-choice)", and this one would say "$(2)". \
	Give it the same variables, or run `make all install` to build anew)))
$(call keep_choice,cuda,$(CUDA_CHOICE))
$(call keep_choice,mpi,$(MPI_CHOICE))
endif

install: all
	@scripts/packaging/install

uninstall:
	@scripts/packaging/install --remove

dist:
	@test -e .git || { echo "make dist packs a git commit, and this is no clone" >&2; exit 1; }
	@git diff --quiet HEAD || echo "Changes that are not committed are left out" >&2
	@mkdir -p $(BUILD)
	git archive --prefix=zf-$(ZF_VERSION)/ --output=$(BUILD)/zf-$(ZF_VERSION).tar.gz HEAD

deb:
	$(call PREPARE,deb,all)
	@ZF_HAVE_CUDA=$(HAVE_CUDA) scripts/packaging/make-deb

test-install:
	@scripts/install-packages build run mpi test deb install
	@scripts/test/install
