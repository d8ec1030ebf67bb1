# shellcheck shell=bash
# Completes gcscache's commands and flags from its own help, and after "--" the job's command.
_gcscache() {
    local word=${COMP_WORDS[COMP_CWORD]} choices i

    for ((i = 2; i < COMP_CWORD; i++)); do
        if [[ ${COMP_WORDS[i]} == -- ]]; then
            declare -F _command_offset >/dev/null && _command_offset $((i + 1))
            return
        fi
    done

    if ((COMP_CWORD == 1)); then
        choices="$("$1" --help | sed -n 's/^  \([a-z]*\)  .*/\1/p') --help --version"
    elif [[ $word == -* ]]; then
        choices="$("$1" help "${COMP_WORDS[1]}" 2>/dev/null | sed -n 's/^  \(--[a-z-]*\).*/\1/p') --help"
    fi
    mapfile -t COMPREPLY < <(compgen -W "${choices-}" -- "$word")
}
complete -o default -F _gcscache gcscache
