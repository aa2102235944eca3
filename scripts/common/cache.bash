# Replays a check that has passed before with the same inputs. .ci/run turns this on with
# `open_cache`; without it every check runs. The scripts run from the top of the repository.

# Every input that is not a file of the repository or a setting.
describe_system() {
    local folders
    IFS=: read -ra folders <<<"$PATH"
    uname -srm && id -u && nproc
    grep -m 2 -E '^(model name|flags|Features)' /proc/cpuinfo
    dpkg-query --show
    # What did not come from a package: programs, the CUDA toolkit, and Python's libraries.
    find -L "${folders[@]}" /usr/local/{include,lib} "${CUDA_HOME:-/usr/local/cuda}"/{bin,include} \
        -maxdepth 1 -type f -printf '%p %s %T@\n' | LC_ALL=C sort
    printf '%s\n' "${XDG_CACHE_HOME:-$HOME/.cache}"/zf/venv/lib/*/site-packages/*.dist-info
    find -L ../shared/data -type f -exec sha256sum {} + | LC_ALL=C sort
} 2>/dev/null

# open_cache FOLDER: keeps passes there, apart for each system, until they are a fortnight old.
open_cache() {
    ZF_PASSES=$1/$(describe_system | sha256sum | cut -c 1-32)
    export ZF_PASSES
    mkdir -p "$1" && find "$1" -mindepth 1 -mtime +14 \( -type f -o -empty \) -delete
    mkdir -p "$ZF_PASSES"
}

# sources [PATHSPEC]...: the repository's files, committed or not, as git's patterns choose them.
sources() {
    git -c core.quotePath=false ls-files --cached --others --exclude-from=.gitignore -- "$@"
}

# sources_but_docs [PATHSPEC]...
sources_but_docs() {
    sources "$@" ':!man' ':!README.md'
}

# Of a make rule from a compiler's -M, the files.
prerequisites() {
    sed 's/^[^ ]* *: / /; s/\\$//' | xargs -n 64 printf '%s\n'
}

# cache_key INPUTS COMMAND...: fails unless there are inputs, and all can be read.
cache_key() (
    set -o pipefail
    listed=$("$1" "${@:3}") && [[ $listed ]] || exit
    mapfile -t files <<<"$listed"
    files+=(scripts/common/{cache,tap}.bash)
    {
        printf '%q\n' "${@:2}"
        env | sed -nE '/^(ZF_|HF_|CUDA|NVCC|NCCL|MPI|OMP|OPENBLAS|PKG_CONFIG|PYTHON|PYTEST|LD|LC_)/p
            /^(LANG|TZ|CC|CXX|WERROR|[A-Z]*_(CC|OPTS|OPTIONS)|(C|CPP)FLAGS)=/p' | LC_ALL=C sort
        stat -L -c %A -- "${files[@]}" && sha256sum -- "${files[@]}"
    } | sha256sum | cut -c 1-64
)

# cached INPUTS COMMAND [ARGUMENT]...: runs the command, or prints what it printed when it passed.
# INPUTS is a function that gets the arguments, and lists every file on which the verdict depends.
#
# A pass is a status of 0 with no test failed or skipped: what was missing may be there next time.
# It is not kept if an input changed while the command ran.
cached() {
    local key output status
    if [[ -z ${ZF_PASSES:-} ]] || ! key=$(cache_key "$@"); then
        "${@:2}"
    elif [[ -e $ZF_PASSES/$key ]]; then
        echo "# replayed, as its inputs are those of an earlier pass"
        sed '/^ok /s/$/ (replayed)/' "$ZF_PASSES/$key"
    else
        output=$(mktemp -p "$ZF_PASSES") || return
        "${@:2}" 2>&1 | tee "$output"
        status=$((PIPESTATUS[0] | PIPESTATUS[1]))
        if ((status == 0)) && ! grep -qiE '^not ok |^ok .*# skip' "$output" &&
            [[ $(cache_key "$@") == "$key" ]]; then
            mv "$output" "$ZF_PASSES/$key"
        fi
        rm -f "$output"
        return "$status"
    fi
}
