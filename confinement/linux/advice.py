"""Why user namespaces are denied here, and the narrowest change that would allow them."""

import os
import sys
import textwrap
from pathlib import Path


def apparmor_profile(name: str, interpreter: str) -> str:
    return f'abi <abi/4.0>,\nprofile {name} "{interpreter}" flags=(unconfined) {{\n  userns,\n}}\n'


def explain(failure: str, proc: Path = Path("/proc")) -> str:
    """`failure` is what building a sandbox came to. Which call failed says little about the cause: under
    Ubuntu's rule `unshare` succeeds, and it is the id map or the first mount that is refused."""

    def setting(path: str) -> str:
        try:
            return (proc / path).read_text().strip()
        except OSError:
            return ""

    if setting("sys/user/max_user_namespaces") == "0":
        cause = "user.max_user_namespaces is 0. Allow some: sudo sysctl -w user.max_user_namespaces=1024"
    elif setting("sys/kernel/unprivileged_userns_clone") == "0":
        cause = (
            "kernel.unprivileged_userns_clone is 0. Run the node as root, whose jobs still run unprivileged, "
            "or: sudo sysctl -w kernel.unprivileged_userns_clone=1"
        )
    elif setting("sys/kernel/apparmor_restrict_unprivileged_userns") == "1" and not _in_container(proc):
        cause = (
            "AppArmor denies them to programs that have no profile "
            "(kernel.apparmor_restrict_unprivileged_userns). "
            "Leave that setting on, and allow this one interpreter. Save as /etc/apparmor.d/moorage:\n"
            f"{textwrap.indent(apparmor_profile('moorage', os.path.realpath(sys.executable)), '  ')}"
            "and run: sudo apparmor_parser -r /etc/apparmor.d/moorage\n"
            "That covers every script of this interpreter; `python -m venv --copies` gives Moorage its own."
        )
    elif _in_container(proc):
        cause = (
            "a seccomp filter or a masked /proc, as a container has, denies them. Give it a seccomp "
            "profile that allows unshare, mount, umount2, mount_setattr, pivot_root and sethostname, and an "
            "unmasked /proc (Docker: --security-opt seccomp=FILE --security-opt systempaths=unconfined). "
            "It needs no --privileged."
        )
    else:
        cause = "the cause is none of the usual settings. They need Linux 5.14, and do not work in a chroot."
    return f"User namespaces cannot be used: {cause}\n({failure})"


def _in_container(proc: Path) -> bool:
    try:
        filtered = "\nSeccomp:\t2" in (proc / "self/status").read_text()
        return filtered or " /proc/sys " in (proc / "self/mountinfo").read_text(errors="replace")
    except OSError:
        return False
