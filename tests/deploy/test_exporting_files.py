"""An export replaces an earlier one only if nobody has edited it."""

from pathlib import Path

import onnx

from pacssl.cli.main import main
from pacssl.deploy import exporting


def test_an_edited_export_is_refused_and_an_unlisted_one_is_moved(
    project, folder, monkeypatch, capsys
):
    def edit():
        model = onnx.load("model.onnx")
        model.doc_string = "quantised"
        onnx.save(model, "model.onnx")
        return Path("model.onnx").read_bytes()

    graphs, convert = [], exporting.convert_module

    def convert_once(*arguments):
        graphs.append(graphs[0] if graphs else convert(*arguments))
        return graphs[-1]

    monkeypatch.setattr(exporting, "convert_module", convert_once)
    command = ["export", str(project)]
    assert [main(command), main(command)] == [0, 0]
    assert [path.name for path in folder.glob("[!.]*")] == ["model.onnx"]
    edited = edit()
    assert main(command) == 1 and "model.onnx is in the way" in capsys.readouterr().err
    assert Path("model.onnx").read_bytes() == edited and len(graphs) == 2
    Path(".model.onnx.pacssl").unlink()
    assert main(command) == 0
    assert Path("model.onnx.certificates/earlier/1/model.onnx").read_bytes() == edited
