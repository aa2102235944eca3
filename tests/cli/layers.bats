#!/usr/bin/env bats
# scripts/check/layers, on the source, and on a small tree with the real table.

load helpers

setup() {
    enter_scratch
    mkdir -p scripts/check man cuda {.,build/obj}/lib/{base,job,plan}
    cp "$ROOT/scripts/check/layers" scripts/check
    cp "$ROOT/man/zf-design.7" man
    compile base 'int low;'
    compile plan 'extern int low; int *high = &low;'
    echo '#include "base/low.h"' >lib/job/job.h
}

compile() {
    echo "$2" >"lib/$1/part.c"
    cc -c "lib/$1/part.c" -o "build/obj/lib/$1/part.o"
}

@test "the source keeps to its layers, and has no circle of calls" {
    "$ROOT/scripts/check/layers" "${ZF_BUILD:-build}"
}

@test "a folder may use what the table gives it, and what that uses" {
    mkdir build/obj/cuda && touch build/obj/cuda/whose-source-is-gone.o
    scripts/check/layers
}

@test "each kind of breach of the layers is named" {
    mkdir lib/extra
    echo '#include <stdio.h>' >lib/extra/extra.c
    printf '#include %s\n' '"data/reader.h"' '<machine/host.h>' '"../plan/plan.h"' >>lib/job/job.h
    printf '#include %s\n' '"device/cpu/isa.h"' '"predict/fit.h"' >cuda/card.c
    echo '#include "./plan/plan.h"' >lib/job/rows.inc
    compile job 'extern int *high; int **middle = &high;'
    run -1 scripts/check/layers
    diff - <(LC_ALL=C sort <<<"$output") <<'END'
cuda/card.c: includes device/cpu/isa.h, which is behind the interface
cuda/card.c: includes predict/fit.h, but cuda may not use predict
extra: the table in man/zf-design.7 lacks this folder
lib/job/job.h: includes ../plan/plan.h, by a path with dots
lib/job/job.h: includes data/reader.h, but job may not use data
lib/job/job.h: includes machine/host.h, but job may not use machine
lib/job/part.o: links high, but job may not use plan
lib/job/rows.inc: includes ./plan/plan.h, by a path with dots
END
}

@test "of cuda/, others link only what the device's interface declares" {
    mkdir -p build/obj/cuda {.,build/obj}/lib/{device,train}
    echo 'void zf_open(void);' >lib/device/cuda.h
    echo 'void zf_open(void) {} void zf_inner(void) {}' >cuda/card.c
    cc -c cuda/card.c -o build/obj/cuda/card.o
    compile train 'void zf_open(void), zf_inner(void); void (*used[])(void) = {zf_open, zf_inner};'
    run -1 scripts/check/layers
    [[ $output == "lib/train/part.o: links zf_inner, but train may not use cuda" ]]
}

# plant FILE CODE: compiles lib/FILE.c.
plant() {
    mkdir -p {.,build/obj}/lib/"$(dirname "$1")"
    echo "$2" >"lib/$1.c"
    cc -Ilib -c "lib/$1.c" -o "build/obj/lib/$1.o"
}

@test "a circle of calls is named, also through a table of functions or an inline function" {
    echo 'void c(void); static inline void via(void) { c(); }' >lib/job/via.h
    plant job/a 'void b(void); void a(void) { b(); }'
    plant job/b $'#include "job/via.h"\nvoid b(void) { via(); }'
    plant job/c 'void c(void) {}'
    plant job/user 'void a(void), c(void); void user(void) { a(); c(); }'
    scripts/check/layers
    plant job/c 'void a(void); void (*table[])(void) = {a}; void c(void) {}'
    run -1 scripts/check/layers
    [[ $output == "lib/job/a.c: is in a circle of calls: b in lib/job/b.c, c in lib/job/c.c, a in lib/job/a.c" ]]
}

@test "the Jinja parser's two files may call each other, but no third may join them" {
    plant data/jinja/expressions 'void block(void); void term(void) { block(); }'
    plant data/jinja/statements 'void term(void), lex(void); void block(void) { term(); lex(); }'
    plant data/jinja/lexer 'void lex(void) {}'
    scripts/check/layers
    plant data/jinja/lexer 'void term(void); void lex(void) { term(); }'
    run -1 scripts/check/layers
    [[ $output == *"circle of calls: lex in lib/data/jinja/lexer.c, term in lib/data/jinja/{"* ]]
}
