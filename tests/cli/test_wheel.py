"""What an installed wheel holds besides the library."""

from hatchling.builders.wheel import WheelBuilder
from miniature import ROOT


def test_the_wheel_carries_the_plugins_and_the_whole_workflow():
    shipped = {file.distribution_path for file in WheelBuilder(str(ROOT)).recurse_included_files()}
    wanted = {f"{file.parent.name}/__init__.py" for file in ROOT.glob("src/*/__init__.py")}
    files = [f for name in ("workflow", "profiles", "config") for f in (ROOT / name).rglob("*.*")]
    files = [
        ROOT / "Snakefile",
        *(f for f in files if f.suffix in {".py", ".smk", ".yaml", ".rst"}),
    ]
    wanted |= {f"pacssl/bundled/{file.relative_to(ROOT)}" for file in files}
    assert "snakemake_logger_plugin_pacssl/__init__.py" in wanted and wanted <= shipped
