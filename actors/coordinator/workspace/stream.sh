# The jobs that do a stream's git, each in a clean seat. Their inputs are packs: those of the commits that the stream
# has, in known/pack, and perhaps new ones. No agent has touched anything else, so no hook or setting is its.
#
# A job that makes a commit prints its id, and leaves its files in out/ and the pack of what is new in new/.
# It follows server.sh.

export GIT_CONFIG_NOSYSTEM=1 GIT_CONFIG_GLOBAL=/dev/null

open_repository() {
    init_for "$1" out
    cd out
    mkdir -p "$top/known/pack" "$top/new" .git/info
    export GIT_ALTERNATE_OBJECT_DIRECTORIES="$top/known"
}

# The arguments are the commit, and the one whose history the coordinator keeps beside the new pack.
hand_over() {
    git -c advice.detachedHead=false checkout -qf --detach "$1"
    git clean -qffdx
    printf '%s\n' "$1" ${2:+"^$2"} |
        git -c pack.writeReverseIndex=false pack-objects -q --revs --delta-base-offset "$top/new/pack" >/dev/null
    mkdir -p "$top/skeleton/objects" "$top/skeleton/refs"
    mv .git/HEAD .git/config .git/index "$top/skeleton"
    rm -rf .git
    mv "$top/skeleton" .git
    echo "$1"
}

# Make one commit of all that differs between BASE and WORK, on top of ONTO. Conflicts stay in it, marked.
weld() {
    open_repository "$ONTO"
    if [ -f "$top/work.pack" ]; then git index-pack --stdin --strict <"$top/work.pack" >/dev/null || exit 10; fi
    tree=$(git rev-parse --verify "$WORK^{commit}^{tree}") || exit 10
    # With fixed dates, the same work on the same base is the same commit, and keeps its verdicts.
    date=$(git log -1 --format=%ct "$ONTO")
    [ "$date" -gt "$ADDED" ] || date=$ADDED
    export GIT_AUTHOR_DATE="@$ADDED +0000" GIT_COMMITTER_DATE="@$date +0000"
    export GIT_COMMITTER_NAME="$GIT_AUTHOR_NAME" GIT_COMMITTER_EMAIL="$GIT_AUTHOR_EMAIL"
    : >"$top/new/conflicts"
    if [ "$BASE" != "$ONTO" ]; then
        git -c advice.detachedHead=false checkout -q --detach "$ONTO"
        if ! git cherry-pick -n "$(git commit-tree -p "$BASE" -m 'the task' "$tree")" >"$top/said" 2>&1; then
            grep '^CONFLICT' "$top/said" >&2 || { cat "$top/said" >&2; exit 1; }
            git diff -z --name-only --diff-filter=U >"$top/new/conflicts"
            # A submodule has no file to be read. The task's side comes last, and so stays.
            git ls-files -u | sed -n 's/^\(160000 [0-9a-f]*\) [23]/\1 0/p' >"$top/links"
            git update-index --index-info <"$top/links"
            git diff -z --name-only --diff-filter=U >"$top/files"
            git update-index -z --add --remove --stdin <"$top/files"
        fi
        tree=$(git write-tree)
    fi
    made=$(printf %s "$MESSAGE" | git commit-tree -p "$ONTO" "$tree")
    echo '* !diff' >.git/info/attributes # Or the task could have its changes shown as binary.
    git diff-tree -r -z -M --raw --numstat --ignore-submodules=none "$ONTO" "$made" >"$top/new/listing"
    git diff-tree -r -M -p --ignore-submodules=none "$ONTO" "$made" | head -c "$PATCH_BYTES" >"$top/new/patch"
    hand_over "$made" "$KEPT"
}

take_offer() {
    mkdir -p known
    for each in offer/*; do tar -xmf "$each" -C known --strip-components=2; done
    open_repository "$OFFERED"
    hand_over "$OFFERED" "$KEPT"
}

# Sets `there` to the server's commit for a ref, if it has that.
look_up() {
    sign_in
    git ls-remote "$URL" "$1" >"$top/listed" 2>"$top/said" || give_up
    there=$(awk -v ref="$1" '$2 == ref { print $1 }' "$top/listed")
}

# The second argument is a commit whose history is here.
fetch() {
    [ -z "$2" ] || git update-ref refs/known "$2"
    git -c fetch.unpackLimit=1 fetch -q --no-tags --no-auto-gc "$URL" "$1" 2>"$top/said" || give_up
    there=$(git rev-parse --verify 'FETCH_HEAD^{commit}')
}

# A branch that the server lacks starts from its default branch. It prints nothing if TIP is what the server has.
take_remote() {
    ref=refs/heads/$BRANCH
    look_up "$ref"
    [ -n "$there" ] || [ -z "$MUST_EXIST" ] || exit 14
    [ -n "$there" ] || { ref=HEAD; look_up HEAD; }
    [ -n "$there" ] || exit 14
    [ "$there" != "$TIP" ] || return 0
    open_repository "$there"
    fetch "$ref" "$TIP"
    hand_over "$there" "$KEPT"
}

# It may run any number of times, even twice at once: a commit that the branch has is not pushed again.
land() {
    look_up "refs/heads/$BRANCH"
    [ "$there" != "$COMMIT" ] || return 0
    open_repository "$COMMIT"
    if [ -z "$there" ] || [ "$there" = "$BASE" ]; then
        git push -q "$URL" "$COMMIT:refs/heads/$BRANCH" 2>"$top/refusal" && return 0
        look_up "refs/heads/$BRANCH"
        if [ -z "$there" ] || [ "$there" = "$BASE" ]; then mv "$top/refusal" "$top/said" && give_up; fi
    fi
    fetch "refs/heads/$BRANCH" "$BASE"
    git merge-base --is-ancestor "$COMMIT" "$there" || exit 12
}
