# The steps that fill a workspace. A failed one is tried again later, perhaps after work was done there, so none
# removes a file that it does not know, or takes one into the baseline.

introduce() {
    [ -e "$HOME/.gitconfig" ] || printf '%s\n' "$MOORAGE_GITCONFIG" >"$HOME/.gitconfig"
}

# Copy to HOME the paths on stdin, which the step is about to replace. Nobody can tell work from what an earlier try
# left half written, so neither may stay in place, and neither is thrown away.
keep_copies() {
    cat >"$scratch/exposed"
    [ -s "$scratch/exposed" ] || return 0
    kept=$(mktemp -d "$HOME/replaced-XXXXXX")
    trap 'sift_copies || :; cd /; rm -rf "$scratch"' EXIT
    xargs -0 sh -c 'for path; do
        [ -e "$path" ] || [ -h "$path" ] || continue
        copy=$0/${path%/}
        mkdir -p "${copy%/*}" && cp -a -- "${path%/}" "${copy%/*}/" || exit
    done' "$kept" <"$scratch/exposed"
}

keep_folder() {
    [ -d "$1" ] || return 0
    find "$1" -mindepth 1 -maxdepth 1 ! -name .git -print0 >"$scratch/present"
    keep_copies <"$scratch/present"
}

sift_copies() {
    cd "$kept" || return
    chmod -R u+rwX .
    find . \( -type f -o -type l \) -exec sh -c 'for path; do
        if [ -h "$path" ]; then
            [ "$(readlink "$path")" != "$(readlink "$0/$path")" ] || rm "$path"
        elif cmp -s "$path" "$0/$path"; then
            rm "$path"
        fi
    done' "$work" {} +
    find "$kept" -type d -empty -delete
    [ ! -d "$kept" ] || echo "Some files were in the way. Copies of them are in ~/${kept##*/}."
}

# Put in the index the tree of that folder's commit, and copy its objects to the baseline.
adopt() {
    tree=$(git -C "$1" rev-parse -q --verify 'HEAD^{tree}') || tree=''
    amend_baseline "$tree"
    if [ -z "$tree" ]; then
        tree=$empty
    elif [ "${2:-}" = packed ] && [ -z "$(find .git/objects/pack -size +32M)" ]; then
        cp -f .git/objects/pack/* "$objects/pack" # For a short history, that is quicker than sifting it.
    else
        echo "$tree" | GIT_OBJECT_DIRECTORY=$objects GIT_ALTERNATE_OBJECT_DIRECTORIES=$work/$1/.git/objects \
            git -C "$1" -c core.fsync=none pack-objects -q --revs --window=0 "$objects/pack/pack" >/dev/null
    fi
    if [ "$1" = . ]; then
        own read-tree "$tree"
    else
        own read-tree "$start"
        own rm -rqf --cached --ignore-unmatch -- "$1"
        own read-tree --prefix="$1/" "$tree"
    fi
    drop_gitlinks
}

# These attributes make a file that is checked out differ from its object.
heed_attributes() {
    grep -q gitattributes "$scratch/listed" || return 0
    if git -C "$1" grep -qE 'crlf|ident|encoding' -- '*.gitattributes'; then
        own ls-files -z -- "$1" | own update-index -z --stdin
    fi
}

settle() {
    start=$(own write-tree)
    prepared=$start
    save_baseline
}

# A parcel is a line of lengths, parts of those lengths, and a tar. The arguments name the parts.
read_parts() {
    read -r sizes
    for size in $sizes; do
        head -c "$size" >"$scratch/$1"
        shift
    done
}

open_folder() {
    introduce
    read_parts skeleton removed written
    keep_folder .
    tar -xmf "$scratch/skeleton"
    mkdir -p "$baseline"
    cp .git/info/exclude "$baseline/exclude"
}

unpack_repository() {
    open_folder
    [ -z "$1" ] || git -c checkout.workers=4 read-tree --reset -u "$1" &
    adopt . packed
    wait $!
    heed_attributes .
    if [ -s "$scratch/removed" ]; then
        xargs -0 sh -c 'for path; do
            [ -d "$path" ] && [ ! -h "$path" ] || rm -f -- "$path"
            rmdir -p -- "$(dirname -- "$path")" 2>/dev/null || :
        done' sh <"$scratch/removed"
        own update-index -z --force-remove --stdin <"$scratch/removed"
    fi
    tar -xmf -
    own update-index -z --add --replace --stdin <"$scratch/written"
    settle
}

unpack_plain() {
    open_folder
    tar -xmf -
    git update-index -z --add --stdin <"$scratch/written"
    git rev-parse -q --verify HEAD >/dev/null || git commit -q --allow-empty -m 'The folder as it was sent'
    adopt .
    if grep -qz gitattributes "$scratch/written"; then own update-index -z --stdin <"$scratch/written"; fi
    settle
}

# The patterns keep these files out of the agent's commits.
unpack_inputs() {
    read_parts patterns
    amend_baseline
    own read-tree "$start"
    own --literal-pathspecs ls-files -z -o -m -- "$@" >"$scratch/present"
    keep_copies <"$scratch/present"
    tar -xmf -
    own --literal-pathspecs ls-files -z -o -m --exclude-standard -- "$@" >"$scratch/written"
    own update-index -z --add --replace --stdin <"$scratch/written"
    settle
    for folder in . *; do
        case $folder in *[!A-Za-z0-9_.-]*) continue ;; .) prefix='' ;; *) prefix=/$folder ;; esac
        [ -d "./$folder/.git" ] || continue
        mkdir -p "./$folder/.git/info"
        { echo; sed -n "s|^$prefix/|/|p" "$scratch/patterns"; } >>"./$folder/.git/info/exclude"
    done
}

# A stream's session gets its task's commit in steps: each file of the packs that it lacks, and then the checkout.
take_pack() {
    mkdir -p "$HOME/.moorage/packs"
    cat >"$HOME/.moorage/packs/$1"
}

# Each checkout makes a new branch, so that no commit of the agent's is lost. Edits that were made since go along, or
# else stay in the stash.
take_up() {
    introduce
    format=sha1
    [ ${#1} != 64 ] || format=sha256
    [ -d .git ] || git init -q --object-format=$format --initial-branch="$2"
    for file in "$HOME"/.moorage/packs/*.pack "$HOME"/.moorage/packs/*.idx; do
        [ ! -f "$file" ] || mv -f "$file" .git/objects/pack/
    done
    edits=''
    ! has_commit . HEAD || edits=$(git stash create)
    [ -z "$edits" ] || git stash store -q "$edits"
    git -c core.hooksPath=/dev/null checkout -qf -B "$2" "$1"
    [ -z "$edits" ] || git stash apply -q "$edits" || git reset -q --hard
    [ ! -f "$baseline/trees" ] || return 0
    adopt .
    heed_attributes .
    settle
}

has_commit() {
    git -C "$1" rev-parse -q --verify "$2^{commit}" >/dev/null 2>&1
}

clone() {
    url=$1 folder=$2 ref=$3 refused=$4
    export GIT_TERMINAL_PROMPT=0 GIT_LFS_SKIP_SMUDGE=1 LC_ALL=C
    introduce
    # The mark tells a clone that was cut short from a repository that someone has made here since.
    if [ ! -f "$folder/.git/moorage-clone" ]; then
        [ ! -e "$folder/.git" ] || fail "$folder/.git is in the way of the clone; move it, and resume the session"
        rm -rf .moorage-clone
        if ! git clone -q -n -- "$url" .moorage-clone 2>"$scratch/said"; then
            grep -E 'could not read Username|Authentication failed|error: 40[13]' "$scratch/said" >/dev/null &&
                fail "$refused"
            cat "$scratch/said" >&2
            fail "$(sed -n -E 's/^(remote|fatal): //p' "$scratch/said" | head -n 1)"
        fi
        : >.moorage-clone/.git/moorage-clone
        mkdir -p "$folder"
        mv .moorage-clone/.git "$folder/.git"
        rmdir .moorage-clone
    fi
    if [ -n "$ref" ] && ! has_commit "$folder" "$ref" && ! has_commit "$folder" "origin/$ref"; then
        git -C "$folder" fetch -q origin "$ref" 2>/dev/null || fail "it has no branch, tag or commit named $ref"
        ref=FETCH_HEAD
    fi
    keep_folder "$folder"
    (
        cd "$folder"
        if [ -n "$ref" ]; then
            git -c advice.detachedHead=false checkout -qf "$ref" --
        elif has_commit . HEAD; then
            git checkout -qf
        fi
        [ ! -f .gitmodules ] || echo "The submodules of $url are not cloned."
        ! git grep -q filter=lfs -- '*.gitattributes' || echo "The LFS files of $url are pointers."
    )
    adopt "$folder"
    heed_attributes "$folder"
    settle
}

# What the command changes becomes part of `prepared`, except where work was done before a second try.
set_up() {
    command -v git >/dev/null || { /bin/sh -c "$1"; return; }
    amend_baseline
    snapshot
    before=$now code=0
    /bin/sh -c "$1" || code=$?
    snapshot
    carry "$before" "$prepared"
    prepared=$(own write-tree)
    save_baseline
    return $code
}
