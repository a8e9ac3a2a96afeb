"""`pacssl prune`: list the results that newer ones have replaced, and delete them if asked."""

import argparse
from datetime import datetime
from pathlib import Path

from filelock import Timeout

from pacssl.utils.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the command's arguments to its parser."""
    parser.epilog = (
        "Current weights, those of runs that left the config, and files that you made, renamed or "
        "edited are never touched."
    )
    parser.add_argument("folder", nargs="?", type=Path, default="results", help="default: results")
    parser.add_argument("--delete", action="store_true", help="delete what is listed")


def run(arguments: argparse.Namespace) -> int:
    """List or delete the superseded files, and return the exit status."""
    from pacssl.store.kept import find_kept_results

    if not arguments.folder.is_dir():
        raise InputError(f"{arguments.folder} is not a folder. Give a study's, or one above it.")
    sizes = []
    for kept in find_kept_results(arguments.folder):
        try:
            with kept.lock().acquire(timeout=0):
                for file in kept.superseded():
                    status = file.stat()
                    sizes.append(status.st_size / 1e6)
                    made = datetime.fromtimestamp(status.st_mtime)
                    print(f"{made:%Y-%m-%d %H:%M} {sizes[-1]:9,.1f} MB  {file}")
                    if arguments.delete:
                        file.unlink()
        except Timeout:
            print(f"Skipped {kept.record}: its job is running.")
    total = f"{len(sizes):,} superseded files, {sum(sizes):,.1f} MB"
    if arguments.delete or not sizes:
        print(f"Deleted {total}." if sizes else "Nothing is superseded.")
    else:
        print(f"{total}. They come back if their change is undone; --delete removes them.")
    return 0
