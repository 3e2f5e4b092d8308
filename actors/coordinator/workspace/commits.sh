# The commits of one of the workspace's repositories, and the work that is not in them.

# A hook that is a setting can be switched off like this from git 2.55 on.
theirs() {
    GIT_ALLOW_PROTOCOL=none git -c core.fsmonitor= -c core.hooksPath=/dev/null \
        -c hook.reference-transaction.enabled=false "$@"
}

# Sets `head`, and `tree` to what a commit of all the work would hold. That leaves out what only --setup changed.
open_repository() {
    survey
    top=$work/$1
    head=$(GIT_DIR=$top/.git theirs rev-parse -q --verify 'HEAD^{commit}' 2>/dev/null) || head=''
    [ -d "$top/.git/objects" ] || fail "the repository's .git is gone or broken; a plain pull still brings the files"
    within=$1/
    [ "$1" != . ] || within=''
    (top=$work; own diff-tree -r --name-only ${within:+"--relative=$within"} "$result" "$now") | LC_ALL=C sort >"$scratch/untouched"
    cd "$top"
    objects=$top/.git/objects
    echo '* -filter' >"$scratch/git/info/attributes"
    if [ -f .git/info/exclude ]; then cat .git/info/exclude >>"$scratch/git/info/exclude"; fi
    if [ -f .git/shallow ]; then cp .git/shallow "$scratch/git/shallow"; fi
    { [ -f .git/index ] && cp -p .git/index "$index" && own ls-files >/dev/null; } 2>/dev/null ||
        { rm -f "$index"; own read-tree "${head:-$empty}"; }
    own ls-files -m -o --exclude-standard | LC_ALL=C sort -u | LC_ALL=C comm -23 - "$scratch/untouched" |
        own update-index --add --remove --replace --stdin
    tree=$(own write-tree)
    own diff-tree -r --name-only "${head:-$empty}" "$tree" >"$scratch/uncommitted"
}

commit_all() {
    open_repository "$1"
    [ -s "$scratch/uncommitted" ] || return 0
    for sign in MERGE_HEAD CHERRY_PICK_HEAD REVERT_HEAD rebase-merge rebase-apply; do
        [ ! -e ".git/$sign" ] || fail 'a merge or a rebase is under way in the session; have that finished first'
    done
    made=$(printf '%s\n' "$2" | theirs commit-tree ${head:+-p "$head"} "$tree")
    theirs update-ref -m 'Commit what was left' HEAD "$made" "$head"
    cp "$index" .git/index.moorage
    mv .git/index.moorage .git/index
}

# A bundle, with the head that model/changes.py reads. The further arguments are commits that its taker has, or
# `origin` for those of the remote.
bundle() {
    open_repository "$1"
    shift
    [ -n "$head" ] || fail 'the repository has no commit; make one with --commit MESSAGE'
    for known; do
        if [ "$known" = origin ]; then
            theirs for-each-ref --format='%(objectname)' refs/remotes/origin
        elif own cat-file -e "$known^{commit}" 2>/dev/null; then
            echo "$known"
        fi
    done | sed 's/^/^/' >"$scratch/wanted"
    echo "$head" >>"$scratch/wanted"
    own rev-list --boundary --stdin <"$scratch/wanted" >"$scratch/commits"
    [ -s "$scratch/commits" ] || echo "-$head" >"$scratch/commits"
    echo "$head $(wc -l <"$scratch/uncommitted") $(head -n 1 "$scratch/uncommitted")"
    sed -n 's/^-//p' "$scratch/commits" | tr '\n' ' '
    echo
    [ ! -f .git/shallow ] || grep -Fxf .git/shallow "$scratch/commits" | tr '\n' ' '
    echo
    own pack-objects -q --revs --stdout --delta-base-offset <"$scratch/wanted"
}
