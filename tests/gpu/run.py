"""`make test-gpu`: these tests at full size, from a checkout, in a Python that has PyTorch."""

import os
import re
import subprocess
import sys
import tempfile
import tomllib
from importlib.metadata import distributions
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
UNUSED = ("snakemake", "mlxtend")


def missing_packages():
    names = [re.match(r"[\w.-]+", entry)[0] for entry in [*PROJECT["dependencies"], "pytest"]]
    return [name for name in names if name not in UNUSED and not list(distributions(name=name))]


def describe_card():
    import torch

    from pacssl.runtime.devices import pick_device
    from pacssl.utils.errors import InputError

    try:
        card = pick_device("cuda")
    except InputError as error:
        sys.exit(f"make test-gpu needs a GPU; `make test` runs its tests on the CPU. {error}")
    return f"{torch.cuda.get_device_name(card)}, PyTorch {torch.__version__}"


def main():
    if missing := " ".join(missing_packages()):
        sys.exit(f"{sys.executable} lacks some packages. Add them: pip install {missing}")
    sys.path.insert(0, str(ROOT / "src"))
    print(describe_card(), flush=True)
    with tempfile.TemporaryDirectory() as site:
        # Records state pacssl's version, which only an installation declares.
        name, version = PROJECT["name"], PROJECT["version"]
        (declared := Path(site, f"{name}-{version}.dist-info")).mkdir()
        (declared / "METADATA").write_text(f"Name: {name}\nVersion: {version}\n")
        paths = filter(None, [str(ROOT / "src"), site, os.environ.get("PYTHONPATH")])
        variables = {"PYTHONPATH": os.pathsep.join(paths), "PACSSL_TEST_DEVICE": "cuda"}
        command = [sys.executable, "-m", "pytest", "tests/gpu", "-v", "-rP", *sys.argv[1:]]
        sys.exit(subprocess.call(command, cwd=ROOT, env=os.environ | variables))


if __name__ == "__main__":
    main()
