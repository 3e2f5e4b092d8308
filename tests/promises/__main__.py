"""What bin/promise does."""

import tempfile
from pathlib import Path

import click

from tests.promises import declared, facts, storing, tour


@click.group()
def main():
    """Add to what is promised. docs/promises.md says when."""


@main.command()
def surface():
    """Record what the public surface has gained. It refuses if anything is gone or changed."""
    with tempfile.TemporaryDirectory() as folder:
        found = {name: part() for name, part in declared.PARTS.items()} | tour.take(Path(folder))
    texts = {}
    for part, new in found.items():
        file = facts.FOLDER / f"{part}.txt"
        old = facts.promised(part) if file.exists() else {}
        broken, added = facts.compare(old, new)
        if broken:
            raise click.ClickException("\n  ".join([f"this would break what {file.name} promises:", *broken]))
        texts[file] = facts.render(facts.keeping_kinds(old, new))
        click.echo(f"{file.name}: {len(added)} added")
    facts.FOLDER.mkdir(exist_ok=True)
    for file, text in texts.items():
        file.write_text(text)


@main.command()
def home():
    """Store a home made by this release, for every later one to open."""
    click.echo(storing.store())


main(prog_name="bin/promise")
