# What the tests of several ranks share. They load it after training.bash.

# For the ranks that mpirun starts.
needs_mpi() {
    [[ -z ${ZF_NO_MPI_BECAUSE:-} ]] || skip "no MPI: $ZF_NO_MPI_BECAUSE"
}

needs_nccl() {
    [[ ${ZF_HAVE_NCCL-yes} ]] || skip "no nccl.h"
    export CUDA_VISIBLE_DEVICES=0,1
}

# mpirun, kept to shared memory and loopback, and with none of its own remarks.
MPIRUN=(mpirun --allow-run-as-root --oversubscribe --bind-to none --quiet --mca plm isolated
    --mca oob_tcp_if_include lo --mca pml ob1 --mca btl 'self,vader' --mca memory ^patcher
    --mca btl_vader_single_copy_mechanism none --mca odls_base_sigkill_timeout 0)

launch() {
    "${MPIRUN[@]}" "$@"
}

# start_endless [FLAG]...: two ranks that have taken a step. Sets `parent` and the array `ranks`.
start_endless() {
    env --default-signal=HUP zf-train --config ds.json --output endless --gpus 2 --steps 1000000 "$@" >endless.jsonl 2>notes 3>&- &
    parent=$!
    await grep -q '"step"' endless.jsonl
    find_ranks
}

find_ranks() {
    local child
    ranks=()
    for child in $(<"/proc/$parent/task/$parent/children"); do
        ranks+=("$child")
    done
    ((${#ranks[@]} == 2))
}

is_gone() {
    ! grep -qs '^State:.[^Z]' "/proc/$1/status"
}

# ends_with STATUS WORDS: what start_endless began exits so, leaves no rank, and says WORDS once.
ends_with() {
    local status=0
    await is_gone "$parent"
    wait "$parent" || status=$?
    echo "status $status: $(<notes)"
    # mpirun kills a rank without waiting for it to go.
    ((status == $1)) && await is_gone "${ranks[0]}" && await is_gone "${ranks[1]}" &&
        said_once "$2" <notes
}

# The last line of the input has the words, and no line is there twice.
said_once() {
    local lines
    lines=$(cat)
    [[ ${lines##*$'\n'} == "zf-train: "*"$1"* && $(grep -cF "$1" <<<"$lines") == 1 && -z $(sort <<<"$lines" | uniq -d) ]]
}

teardown() {
    [[ -z ${parent:-} ]] || is_gone "$parent" || kill -KILL "$parent"
}
