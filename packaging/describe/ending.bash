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

    local command=${COMP_WORDS[1]}
    if ((COMP_CWORD > 2)) && [[ " $(_seen_commands "$command")" == *" ${COMP_WORDS[2]} "* ]]; then
        command+=" ${COMP_WORDS[2]}"
    fi

    COMPREPLY=()
    if [[ $option == -- && $command == run ]]; then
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
        choices=$(_seen_options "$command")
    elif ((COMP_CWORD == 1)) || [[ $option == help ]]; then
        choices=$(_seen_commands '')
    elif [[ $command == help ]]; then
        choices=$(_seen_commands "$option")
    elif ((COMP_CWORD == 2)) && choices=$(_seen_commands "$command"); then
        # A filter's file may stand in place of a subcommand.
        compopt -o filenames 2>/dev/null
        mapfile -t COMPREPLY < <(compgen -f -W "$choices" -- "$word")
        return
    fi
    mapfile -t COMPREPLY < <(compgen -W "$choices" -- "$word")
}

complete -o default -F _seen seen
