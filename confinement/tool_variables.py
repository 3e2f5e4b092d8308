"""The variables that say where a user's tools are. The CLI's client imports this, so it imports nothing."""

TOOL_VARIABLES: tuple[str, ...] = (
    "PATH",
    "HOME",
    "VIRTUAL_ENV",
    "CONDA_PREFIX",
    "PYENV_ROOT",
    "PYENV_VERSION",
    "PYTHONUSERBASE",
    "RUSTUP_HOME",
    "RUSTUP_TOOLCHAIN",
    "JAVA_HOME",
    "GOROOT",
)
