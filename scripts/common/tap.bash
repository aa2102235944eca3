# What the test and lint scripts share. Each prints TAP lines and keeps them for scripts/test/tally.

# report NAME COMMAND...: runs a command that prints TAP, keeps that as $ZF_BUILD/results/NAME.tap,
# and prints the totals.
report() {
    local results=${ZF_BUILD:-build}/results/$1.tap
    shift
    mkdir -p "${results%/*}"
    "$@" 2>&1 </dev/null | tee "$results"
    scripts/test/tally "$results"
}

# suite NAME COMMAND...: passes on a command's TAP. A command that fails with no failing test to
# show for it (a crash, a leak, a hang), or that stops short of its plan, is a failure of its own.
suite() {
    local name=$1
    shift
    echo "# $name"
    { "$@" 2>&1 && printf '\nsuite status 0\n' || printf '\nsuite status %d\n' $?; } | {
        local line planned=0 ran=0 failed=0 status=
        while IFS= read -r line; do
            case $line in
            '' | '# ok - '* | '# not ok - '*) continue ;;
            1..*) planned=$((planned + ${line#1..})) && continue ;;
            'suite status '*) status=${line##* } && continue ;;
            'ok '*) ran=$((ran + 1)) ;;
            'not ok '*) ran=$((ran + 1)) failed=1 ;;
            esac
            printf '%s\n' "$line"
        done
        if ((ran < planned || (status != 0 && !failed))); then
            echo "not ok - $name ended with status $status after $ran tests"
        fi
    }
}

# check NAME COMMAND...: one test, which passes if the command succeeds.
check() {
    local name=$1
    shift
    if "$@"; then echo "ok - $name"; else echo "not ok - $name"; fi
}
