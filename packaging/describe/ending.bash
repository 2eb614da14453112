# Where this offers nothing, "-o default" has bash offer files.
_seen() {
    local word=${COMP_WORDS[COMP_CWORD]} option=${COMP_WORDS[COMP_CWORD - 1]} choices
    local before=" ${COMP_WORDS[*]:0:COMP_CWORD} "
    # bash splits --type=text into three words.
    if [[ $word == = ]]; then
        word=
    elif [[ $option == = ]]; then
        option=${COMP_WORDS[COMP_CWORD - 2]}
    fi

    COMPREPLY=()
    if [[ $option == -- && ${COMP_WORDS[1]} == run ]]; then
        mapfile -t COMPREPLY < <(compgen -c -- "$word")
        return
    elif [[ $before == *' -- '* ]]; then
        return
    elif choices=$(_seen_values "$option"); then
        [[ $choices != FILE ]] || return 0
        compopt +o default 2>/dev/null
        if [[ $choices == DIR ]]; then
            compopt -o dirnames 2>/dev/null
            return 0
        fi
    elif [[ $word == -* ]]; then
        choices=$(_seen_options "${COMP_WORDS[1]}")
    elif ((COMP_CWORD == 1)) || [[ ${COMP_WORDS[1]} == help ]]; then
        choices=$(_seen_commands)
    fi
    mapfile -t COMPREPLY < <(compgen -W "$choices" -- "$word")
}

complete -o default -F _seen seen
