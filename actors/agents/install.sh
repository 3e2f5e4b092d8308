# Functions for the script that installs an agent. It runs as a confined job, in $MOORAGE_PREFIX.

fail() {
    echo "$*" >&2
    exit 1
}

has() {
    command -v "$1" >/dev/null
}

download() {
    if has curl; then
        curl -q -fsSL --retry 2 -o "$2" "$1"
    elif has wget; then
        wget -q -O "$2" "$1"
    elif has python3; then
        python3 -c 'import sys, urllib.request as r; r.urlretrieve(*sys.argv[1:])' "$1" "$2"
    else
        fail "the node lacks Node.js 22, and curl to fetch it with; install either there"
    fi || fail "could not fetch $1; name a mirror with --node-mirror, or install Node.js 22 on the node"
}

is_recent() {
    version=$("$1" --version 2>/dev/null) || return 1
    version=${version#v}
    [ "${version%%.*}" -ge 22 ]
}

# It stays off the session's PATH, where it would hide the Node.js that the project uses.
bring_node() {
    if is_recent node && has npm; then
        node=$(command -v node)
        return
    fi
    case $(uname -s)-$(uname -m) in
    Linux-x86_64) platform=linux-x64 ;;
    Linux-aarch64) platform=linux-arm64 ;;
    Darwin-arm64) platform=darwin-arm64 ;;
    Linux-ppc64le | Linux-s390x) platform=linux-$(uname -m) ;;
    *) fail "Node.js has no build for $(uname -sm); install Node.js 22 and npm on the node" ;;
    esac
    scratch=$(mktemp -d "${TMPDIR:-/tmp}/tmp.XXXXXX")
    download "$1/latest-v22.x/SHASUMS256.txt" "$scratch/sums"
    line=$(grep -E -m 1 "^[0-9a-f]{64}  node-v22[0-9.]+-$platform\.tar\.gz\$" "$scratch/sums") ||
        fail "$1 lists no Node.js 22 for $platform; name another mirror with --node-mirror"
    archive=${line##* }
    download "$1/latest-v22.x/$archive" "$scratch/$archive"
    has sha256sum && checker=sha256sum || checker='shasum -a 256'
    (cd "$scratch" && echo "$line" | $checker -c - >/dev/null 2>&1) ||
        fail "$archive from $1 does not match its checksum; try again, or name another --node-mirror"
    mkdir node
    tar -xzf "$scratch/$archive" -C node --strip-components 1 --no-same-owner --exclude '*/include/node'
    rm -r "$scratch"
    node=$PWD/node/bin/node
    is_recent "$node" || fail "$archive does not run here; install Node.js 22 and npm from the node's own system"
    PATH=$PWD/node/bin:$PATH
}

install_package() {
    npm install --prefix "$PWD" --registry "$1" --ignore-scripts --no-audit --no-fund --no-update-notifier \
        --fetch-retries 1 --loglevel error "$2" ||
        fail "npm could not install $2 from $1; name a mirror with --registry"
}

# Put a package's program on the session's PATH.
offer() {
    program=$PWD/node_modules/.bin/$1
    [ -e "$program" ] && [ ! -e "bin/$1" ] || return 0
    case $(head -c 40 "$program" | tr -d '\0' | head -n 1) in
    '#!'*node*) runner=$node ;;
    *) runner= ;;
    esac
    # shellcheck disable=SC2016
    printf '#!/bin/sh\nPATH=$PATH:%s\nexec %s %s "$@"\n' "${node%/*}" "$runner" "$program" >"bin/$1"
    chmod 755 "bin/$1"
}
