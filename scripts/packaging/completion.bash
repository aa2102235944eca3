# Bash completion for zf's tools. It asks the tool's own --help, so it is never out of date.

_zf_complete() {
    local word=${COMP_WORDS[COMP_CWORD]} previous=${COMP_WORDS[COMP_CWORD - 1]}
    local tool=${1/#\~\//$HOME/} help subcommands choices
    local -x COLUMNS=200
    COMPREPLY=()
    # What follows a lone -- is another program's.
    [[ " ${COMP_WORDS[*]:1:COMP_CWORD-1} " != *" -- "* ]] || return 0
    help=$("$tool" --help 2>/dev/null) || return 0
    subcommands=$(sed -n '/^subcommands:/,/^$/s/^  \([a-z]\+\) .*/\1/p' <<<"$help")
    if ((COMP_CWORD > 1)) && [[ ${COMP_WORDS[1]} ]] && grep -qxFe "${COMP_WORDS[1]}" <<<"$subcommands"; then
        help=$("$tool" "${COMP_WORDS[1]}" --help)
    fi

    # Bash cuts --goal=fa into three words.
    if [[ $word == = ]]; then
        word=
    elif [[ $previous == = ]]; then
        previous=${COMP_WORDS[COMP_CWORD - 2]}
    fi
    if [[ $word == -* ]]; then
        choices=$(sed -n 's/^  \(--[a-z0-9-]*\).*/\1/p' <<<"$help")
    elif ((COMP_CWORD == 1)); then
        choices=$subcommands
    else
        choices=$(awk -v option="$previous" \
            '/^  --/ && $1 == option && $2 ~ /^[a-z0-9]+([|][a-z0-9]+)+$/ { print $2 }' <<<"$help")
    fi
    mapfile -t COMPREPLY < <(compgen -W "${choices//|/ }" -- "$word")
}

# With nothing to offer, bash completes file names.
complete -o default -F _zf_complete zf-predict zf-plan zf-train zf-bench
