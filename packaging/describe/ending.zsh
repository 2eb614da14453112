_seen() {
    local -a reply
    local dashes=${words[(i)--]}
    if [[ $words[2] == run ]] && ((dashes < CURRENT)); then
        shift $dashes words
        ((CURRENT -= dashes))
        _normal
    elif [[ $PREFIX != -* && ($CURRENT == 2 || $words[CURRENT-1] == help) ]]; then
        _seen_commands ''
        _describe command reply
    elif [[ $PREFIX != -* && ($CURRENT == 3 || $words[2] == help) ]] &&
        _seen_commands "$words[CURRENT-1]"; then
        _describe command reply
        [[ $words[2] == help ]] || _files
    else
        local -i name_words=$((CURRENT > 2))
        if ((CURRENT > 3)) && _seen_commands "$words[2]" && ((${reply[(I)${(b)words[3]}:*]})); then
            name_words=2
        fi
        _seen_arguments "${words[2,name_words+1]}"
        shift $name_words words
        ((CURRENT -= name_words))
        _arguments -s -S $reply
    fi
}

_seen "$@"
