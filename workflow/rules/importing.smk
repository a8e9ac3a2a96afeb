# What the workflow needs when another one imports it as a `module`, from a folder or from git.

from importlib import metadata
from pathlib import Path

from snakemake.exceptions import WorkflowError
from snakemake.sourcecache import LocalGitFile


def check_library():
    """Stop unless these rules are the ones that came with the installed library.

    The files are compared, since commits between two releases have the same version number.
    """
    remedy = "Install pacssl from the same commit as the rules. To edit them, use `pip install -e`."
    try:
        from pacssl.store.fingerprints import HOME
    except ImportError as error:
        raise WorkflowError(f"The rules of pacssl {RELEASE} need its library: {error}. {remedy}")
    folder = HOME / "workflow"
    scripts = sorted(folder.glob("scripts/*.py"))
    for file in [folder / "Snakefile", *sorted(folder.glob("rules/*.smk")), *scripts]:
        name = file.relative_to(folder).as_posix()
        imported = Path(workflow.source_path(f"../{name}")).read_text("utf-8")
        # Snakemake drops the last newline of a file from git.
        if not file.is_file() or file.read_text("utf-8").strip() != imported.strip():
            raise WorkflowError(
                f"The rules of pacssl {RELEASE} do not belong to the installed library, pacssl "
                f"{metadata.version('pacssl')} in {HOME}: workflow/{name} differs. {remedy}"
            )


class FallbackTarget(str):
    """The name of a default target that counts as false, so that the next rule takes its place."""

    def __bool__(self):
        return False


def offer_default_target(target):
    """Make a rule the default target, unless an importing workflow has any rule of its own."""
    if workflow.default_target is None:
        workflow.default_target = FallbackTarget(target.rule.name)


def join_as_text(folder, path, join=LocalGitFile.join):
    """Snakemake 9.27 passes an object when it dates a script from `gitfile()`, and then fails."""
    return join(folder, str(path))


check_library()
LocalGitFile.join = join_as_text
