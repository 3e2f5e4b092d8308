# For the jobs that act for a user on a git server. Each holds a stand-in for the user's token.

set -eu
export LC_ALL=C GIT_TERMINAL_PROMPT=0
top=$PWD

# The first argument is any id, whose length tells the kind of hash. The others are for `git init`.
init_for() {
    format=sha1
    [ ${#1} != 64 ] || format=sha256
    shift
    # A stream takes the repository apart afterwards, and git 3 would keep HEAD in a reftable.
    GIT_DEFAULT_REF_FORMAT=files git init -q --template= --object-format=$format "$@"
}

sign_in() {
    export GIT_CONFIG_COUNT=1 GIT_CONFIG_KEY_0=http.extraHeader
    GIT_CONFIG_VALUE_0="Authorization: Basic $(printf '%s:%s' "$USERNAME" "$MOORAGE_GIT_TOKEN" | base64 | tr -d '\n')"
    export GIT_CONFIG_VALUE_0
}

# After a command that wrote to `said`. deputies.py knows the exit code.
give_up() {
    cat "$top/said" >&2
    if grep -qE 'could not read Username|Authentication failed|error: 40[13]' "$top/said"; then exit 13; fi
    exit 1
}

# It names no version of the API. GitHub retires each one, and then answers 410 to those who name it.
ask_github() {
    curl -sS -o answer -w '%{http_code}\n' -H "Authorization: Bearer $MOORAGE_GIT_TOKEN" \
        -H 'Accept: application/vnd.github+json' "$@" >status
}

# The argument is the request's file, or - for stdin. One that QUERY finds will do. model/github.py reads what it prints.
request_pull() {
    ask_github --url "$URL?$QUERY"
    grep -q html_url answer || ask_github -H 'Content-Type: application/json' --data-binary "@$1" --url "$URL"
    cat status answer
}
