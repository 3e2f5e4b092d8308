# The baseline: how the workspace began, kept in HOME so that it outlasts whatever is done to .git.
#
# It names two trees. `start` is what the user sent or cloned, and `prepared` is that after --setup. The work is
# what differs between `prepared` and the files now, laid on `start`, since that is what the user has at home.
#
# Git runs here with a directory that is made afresh for each command. So it reads no configuration that the
# agent could write, and therefore runs no hook, filter or driver. Files are taken byte for byte.

set -eu
work=$PWD
baseline=$HOME/.moorage/baseline
# macOS's mktemp does not go by TMPDIR unless it is told to.
scratch=$(mktemp -d "${TMPDIR:-/tmp}/tmp.XXXXXX")
trap 'cd /; rm -rf "$scratch"' EXIT
trap 'exit 129' HUP INT TERM PIPE
top=$work index=$scratch/index objects=$scratch/git/objects

fail() {
    printf '%s\n' "$*" >&2
    exit 1
}

own() {
    HOME=$scratch XDG_CONFIG_HOME=$scratch GIT_CONFIG_NOSYSTEM=1 GIT_CONFIG_GLOBAL=/dev/null LC_ALL=C \
        GIT_DIR=$scratch/git GIT_WORK_TREE=$top GIT_INDEX_FILE=$index GIT_OBJECT_DIRECTORY=$objects git "$@"
}

# The argument is any id of the workspace's repository, whose length tells the kind of hash.
open_baseline() {
    command -v git >/dev/null || fail "the session's node has no git; install it there"
    start='' prepared=''
    if [ -f "$baseline/trees" ]; then read -r start prepared <"$baseline/trees" || :; fi
    sample=${1:-$start} format=sha1
    [ ${#sample} != 64 ] || format=sha256
    mkdir -p "$scratch/git/objects/info" "$scratch/git/refs" "$scratch/git/info"
    echo 'ref: refs/heads/none' >"$scratch/git/HEAD"
    printf '%s\n' '[core]' repositoryFormatVersion=1 fsync=none safecrlf=false '[extensions]' \
        "objectFormat=$format" >"$scratch/git/config"
    echo '* -text -filter -ident -working-tree-encoding !diff' >"$scratch/git/info/attributes"
    printf '%s\n' node_modules/ __pycache__/ .venv/ >"$scratch/git/info/exclude"
    if [ -f "$baseline/exclude" ]; then cat "$baseline/exclude" >>"$scratch/git/info/exclude"; fi
    # Windows' git does not know the paths of its sh, which converts only arguments and variables.
    [ "${OS-}" = Windows_NT ] && spell='cygpath -m' || spell=echo
    if [ -d "$baseline/objects" ]; then $spell "$baseline/objects" >"$scratch/git/objects/info/alternates"; fi
    : >"$scratch/notes"
    empty=$(own hash-object -t tree /dev/null) lost=''
    if [ -z "$start" ] || ! own read-tree -n "$start" "$prepared" 2>/dev/null; then
        start=$empty prepared=$empty lost=yes
    fi
}

# From here on, new objects are kept.
amend_baseline() {
    mkdir -p "$baseline/objects/pack"
    open_baseline "$@"
    objects=$baseline/objects
}

save_baseline() {
    echo "$start $prepared" >"$baseline/trees.new"
    mv "$baseline/trees.new" "$baseline/trees"
}

# Make in the index the changes that lead from one tree to another.
carry() {
    own diff-tree -r "$1" "$2" >"$scratch/carried"
    sed -E 's/^:[0-7]+ ([0-7]+) [0-9a-f]+ ([0-9a-f]+) [A-Z]/\1 \2/' "$scratch/carried" |
        own update-index --index-info
}

# The files of a submodule or a nested repository count like any others.
drop_gitlinks() {
    own ls-files -s >"$scratch/listed"
    if grep -q ^160000 "$scratch/listed"; then
        sed -n 's/^160000 /0 /p' "$scratch/listed" | own update-index --index-info
    fi
}

# Sets `now` to a tree of the files as they are.
snapshot() {
    # The index of the last time spares reading the files that have not changed since.
    if ! { [ -f "$baseline/index" ] && cp -p "$baseline/index" "$index" && own read-tree --reset "$prepared"; } \
        2>/dev/null; then
        rm -f "$index"
        own read-tree "$prepared"
    fi
    own diff-files -z --name-only --diff-filter=DT | own update-index -z --force-remove --stdin
    # Git looks into a nested repository only if the index has a path in it. `add` takes this one out again.
    for _ in 1 2 3 4 5 6 7 8; do
        own ls-files -o --exclude-standard 2>/dev/null | grep -E '/"?$' >"$scratch/nested" || break
        sed -E "s|/(\"?)\$|/.moorage-seed\\1|; s|^|100644 $empty	|" "$scratch/nested" |
            own update-index --index-info 2>/dev/null
    done
    own add -A --ignore-errors --no-warn-embedded-repo 2>>"$scratch/notes" || [ $? = 1 ] ||
        fail "git cannot read the workspace: $(tail -n 1 "$scratch/notes")"
    # What the agent added in spite of .gitignore.
    for theirs in "$work/.git/index" "$work"/*/.git/index; do
        [ -f "$theirs" ] || continue
        (
            cd "${theirs%/.git/index}"
            (top=$PWD index=$theirs; own ls-files -z -c -i --exclude-standard) |
                own update-index -z --add --remove --replace --stdin
        ) 2>/dev/null || :
    done
    drop_gitlinks
    now=$(own write-tree)
    [ -d "$baseline/index" ] ||
        { cp -p "$index" "$baseline/index.$$" && mv -f "$baseline/index.$$" "$baseline/index"; } 2>/dev/null || :
}

# Sets `result` to `start` with the work laid on it.
survey() {
    open_baseline
    snapshot
    result=$now
    if [ "$start" != "$prepared" ]; then
        own read-tree "$start"
        carry "$prepared" "$now"
        result=$(own write-tree)
    fi
}
