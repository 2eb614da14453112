_seen() {
    local -a reply
    local dashes=${words[(i)--]}
    if [[ $words[2] == run ]] && ((dashes < CURRENT)); then
        shift $dashes words
        ((CURRENT -= dashes))
        _normal
    elif [[ $PREFIX != -* && ($CURRENT == 2 || $words[2] == help) ]]; then
        _seen_commands
        _describe command reply
    else
        _seen_arguments $words[2]
        if ((CURRENT > 2)); then
            shift words
            ((CURRENT--))
        fi
        _arguments -s -S $reply
    fi
}

_seen "$@"
