# The job that pushes, after server.sh. It has nothing of the session but a pack on stdin.
# pushing.py knows its exit codes. It prints the name of the default branch.

sign_in
init_for "$COMMIT" --bare .
export GIT_DIR=. # With safe.bareRepository=explicit, as in git 3, it must be named.
git ls-remote --symref "$URL" HEAD >listed 2>said || give_up
default=$(sed -n 's|^ref: refs/heads/\(.*\)	HEAD$|\1|p' listed)
echo "$default"
case $ALLOW_DEFAULT:$default:$BRANCH in
no:"$BRANCH":* | no::main | no::master) exit 10 ;;
esac

for each in $SHALLOW; do echo "$each" >>shallow; done
[ -z "$BASES" ] || git fetch -q --no-tags --depth=1 "$URL" $BASES 2>/dev/null || exit 11
git index-pack --stdin >/dev/null
if ! git push --porcelain "$URL" "$FORCE$COMMIT:refs/heads/$BRANCH" >said 2>&1; then
    grep -qE '\[rejected\] \((fetch first|non-fast-forward|needs force)\)' said || give_up
    # With only part of the history, git cannot tell whether the branch would lose a commit.
    [ -z "$BASES" ] || exit 11
    exit 12
fi
