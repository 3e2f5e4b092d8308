# Looking at a workspace. The first argument of those that compare says whether it should have a baseline.

# Each part of an answer ends with a NUL.
tell_notes() {
    [ -z "$lost" ] || [ "$1" = no ] ||
        echo 'the record of how the workspace began is missing, so every file counts as new'
    grep -v -E '^(hint|error: unable to index)' "$scratch/notes" | head -n 20 | tr -d '\000'
    printf '\000'
}

compare() {
    own --literal-pathspecs diff-tree -r -M --no-ext-diff --no-textconv "$start" "$result" "$@"
}

show_diff() {
    survey
    tell_notes "$1"
    compare -z --raw --numstat -- ${3:+"$3"}
    printf '\000'
    [ "$2" = 0 ] || { own config core.quotePath false; compare -p -- ${3:+"$3"} | head -c "$2"; }
}

show_patch() {
    survey
    [ "$1" = --binary ] || own config core.quotePath false
    compare -p "$1"
}

# model/changes.py reads this.
show_changes() {
    survey
    tell_notes "$1"
    rest=$result
    [ "$2" = whole ] || rest=$empty
    compare -z --raw
    printf '\000'
    own diff-tree -r -z "$empty" "$rest"
    printf '\000'
    { compare --raw; own diff-tree -r "$empty" "$rest"; } | cut -d ' ' -f 3,4 | tr ' ' '\n' | grep -v '^0*$' |
        sort -u | own cat-file --batch
}

# Sets `found`. A reader of the session must not get at HOME, where the agent's login may be.
locate() {
    found=$([ -e "./$1" ] && realpath -- "./$1" 2>/dev/null && echo .) || exit 44
    found=${found%??}
    case $found/ in "$(pwd -P)"/*) ;; *) fail 'that is a link that leads out of the workspace' ;; esac
}

list_folder() {
    locate "$1"
    [ -d "$found" ] || fail 'that is not a folder'
    if find . -maxdepth 0 -printf '' 2>/dev/null; then
        find "$found" -mindepth 1 -maxdepth 1 -printf '%y %s %f\000' | head -z -n "$2"
        return
    fi
    # That takes GNU's tools, which macOS lacks.
    room=$2
    for path in "$found"/* "$found"/.[!.]* "$found"/..?*; do
        if [ -h "$path" ]; then kind=l; elif [ -d "$path" ]; then kind=d; elif [ -f "$path" ]; then kind=f
        elif [ -e "$path" ]; then kind=p; else continue; fi
        # shellcheck disable=SC2012
        printf '%s %s %s\000' "$kind" "$(ls -dn "$path" | awk '{ print $5 + 0; exit }')" "${path##*/}"
        [ $((room -= 1)) -gt 0 ] || break
    done
}

show_file() {
    locate "$1"
    [ -f "$found" ] || fail 'that is not a plain file'
    cat -- "$found"
}

list_names() {
    find . -maxdepth 3 \( -name '.?*' -o -name node_modules \) -prune -o -type f \( "$@" \) \
        -exec sh -c 'for path; do printf "%s\n" "${path##*/}"; done' sh {} + | sort -u
}
