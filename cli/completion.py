"""Completion in the user's shell. The scripts are Click's, and call back with `VARIABLE` set."""

import os

import click
from click.shell_completion import CompletionItem, ShellComplete, get_completion_class

from moorage.cli.terminal import screen
from moorage.model.errors import UsageError

VARIABLE = "_MOORAGE_COMPLETE"


def _completer(shell: str, root: click.Command) -> ShellComplete:
    if (kind := get_completion_class(shell)) is None:
        raise UsageError(f"{VARIABLE} is set only by the scripts of `moorage completion`; unset it")
    return kind(root, {}, "moorage", VARIABLE)


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def completion(context: click.Context, shell: str) -> None:
    """Print the script with which Tab completes commands, flags and files in your shell.

    Add one of these to ~/.bashrc, to ~/.zshrc after compinit, or to ~/.config/fish/config.fish.

    \b
      eval "$(moorage completion bash)"
      eval "$(moorage completion zsh)"
      moorage completion fish | source
    """
    screen.write("stdout", _completer(shell, context.find_root().command).source().encode())


def answer(root: click.Command, instruction: str) -> None:
    """Where Moorage knows no word, the shell offers files, as it would with no script at all."""
    completer = _completer(instruction.removesuffix("_complete"), root)
    words, incomplete = completer.get_completion_args()
    found = completer.get_completions(words, incomplete) or [CompletionItem(incomplete, type="file")]
    screen.write("stdout", os.fsencode("\n".join(map(completer.format_completion, found)) + "\n"))
