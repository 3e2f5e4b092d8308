"""What Linux, macOS and Windows do differently with files, processes and terminals, under one set of names.

`posix` says what each is for. It is on the client's path, and so imports next to nothing.
"""

import sys

if sys.platform == "win32":
    from moorage.runtime.system import windows as _here
else:
    from moorage.runtime.system import posix as _here

NAME = _here.NAME
STOP_SIGNALS = _here.STOP_SIGNALS
LONGEST_WAIT_SECONDS = _here.LONGEST_WAIT_SECONDS
OWNER_BITS = _here.OWNER_BITS
FOLDER_MODE = _here.FOLDER_MODE
HOME_VARIABLES = _here.HOME_VARIABLES

prepare_command = _here.prepare_command
prepare_daemon = _here.prepare_daemon
usable_cpus = _here.usable_cpus
receive = _here.receive
program = _here.program

locked = _here.locked
make_private = _here.make_private
replace = _here.replace
touch = _here.touch
sync_file = _here.sync_file
sync_path = _here.sync_path
sync_tree = _here.sync_tree

is_terminal = _here.is_terminal
is_broken_pipe = _here.is_broken_pipe
is_stdin_ready = _here.is_stdin_ready
read_stdin = _here.read_stdin
raw_terminal = _here.raw_terminal
