# Stand-ins for Slurm's commands, which answer from the files under slurm/ in the test's folder.

# mock_slurm: one partition, "main", with no nodes and no jobs. sbatch adds its arguments to
# slurm/calls, keeps the script as slurm/script, and refuses what matches a line of slurm/refused,
# with the words of slurm/refusal. A line of slurm/starts has a pattern and the seconds until such a
# job would start, and one of slurm/stuck a pattern and the reason for which it would pend.
mock_slurm() {
    export MOCK_SLURM=$PWD/slurm
    unset "${!SBATCH_@}"
    mkdir -p slurm/bin
    echo 'PartitionName=main Default=YES MaxTime=UNLIMITED State=UP' >slurm/partitions
    touch slurm/{config,reservations,nodes,jobs,job,refused,starts,stuck}
    echo 'sbatch: error: Invalid qos specification' >slurm/refusal
    printf 'MPI plugin types are...\n\tnone\n\tpmix\n' >slurm/plugins
    cat >slurm/bin/mock <<'END'
#!/bin/bash
if [[ ${0##*/} == srun && $1 != --mpi=list ]]; then
    until [[ $1 == -- ]]; do shift; done
    exec "${@:2}"
fi
cd "$MOCK_SLURM" || exit
answer() {
    while read -r pattern rest; do
        [[ $(tail -n 1 calls) != *$pattern* ]] || echo "$rest"
    done <"$1"
}
case ${0##*/} in
scontrol)
    if [[ $1 == requeue ]]; then echo "$2" >>requeued; elif [[ $2 == job ]]; then cat job; else cat "${@: -1}"; fi
    ;;
squeue) if [[ $* == *--jobs* ]]; then answer stuck; else cat jobs; fi ;;
scancel) echo "$1" >>cancelled ;;
sacctmgr)
    case ${7:-} in
    'user=""') grep '^[^|]*||' "$4" ;;
    user=*) grep -v '^[^|]*||' "$4" ;;
    *) cat "$4" ;;
    esac
    ;;
srun) cat plugins ;;
sbatch)
    echo "$*" >>calls
    if grep -qf refused <<<"$*"; then
        cat refusal >&2
        exit 1
    fi
    if [[ $1 == --test-only && -s starts && $(answer starts) ]]; then
        echo "sbatch: Job 40 to start at $(date -d "$(answer starts) seconds" "+$SLURM_TIME_FORMAT")" >&2
    fi
    [[ $1 == --test-only ]] || { cat >script && echo '41;test'; }
    ;;
esac
END
    chmod +x slurm/bin/mock
    local name
    for name in scontrol squeue sbatch scancel sacctmgr srun; do
        ln -s mock "slurm/bin/$name"
    done
    PATH=$MOCK_SLURM/bin:$PATH
}

# slurm_node NAME GRES [KEY=VALUE]...: the keys replace those of an idle node with 256000 MiB.
slurm_node() {
    echo "NodeName=$1 Gres=$2 ${*:3} GresUsed=gpu:0 CPUTot=16 ThreadsPerCore=1 RealMemory=256000" \
        "State=IDLE Partitions=main" >>"$MOCK_SLURM/nodes"
}

# slurm_job STATE TIME_LEFT GRES NODE_LIST [REASON [NICE [COMMENT]]]: another user's job in "main",
# which has just been submitted, or has run for a minute.
slurm_job() {
    local used=0:00
    [[ $1 == PENDING ]] || used=1:00
    echo "7|4242|$1|$2|$used|$EPOCHSECONDS|${6:-0}|1|1|1|*|gres:$3|N/A|N/A|N/A|main|(null)|$4|${5:-None}|${7:-(null)}" \
        >>"$MOCK_SLURM/jobs"
}
