#!/bin/sh
# What the .deb, the .rpm and the .pkg do besides laying down files.
# None of it fails the package: that would leave it half configured, and block every other install too.
set -eu
umask 022
prefix=@PREFIX@
profile=/etc/apparmor.d/moorage-package

hook() {
    "$prefix/bin/moorage" service hook "$1"
}

apparmor() {
    [ ! -d /sys/kernel/security/apparmor ] || apparmor_parser "$1" "$profile"
}

before_replacing() {
    [ ! -x "$prefix/bin/moorage" ] || hook replacing || true
}

after_installing() {
    # An older AppArmor restricts no user namespace, and would fail at each boot on a rule that allows one.
    if [ -e /etc/apparmor.d/abi/4.0 ] && [ -e "$prefix/share/apparmor-profile" ]; then
        { cp "$prefix/share/apparmor-profile" "$profile" && apparmor --replace; } ||
            echo "moorage: $profile is not loaded; 'moorage doctor' shows what jobs then lack" >&2
    fi
    hook installed ||
        echo "moorage: the package is installed, but see above; 'moorage service install' sets a service up" >&2
}

before_removing() {
    hook removing || true
    if [ -e "$profile" ]; then
        apparmor --remove || true
        rm -f "$profile"
    fi
}
