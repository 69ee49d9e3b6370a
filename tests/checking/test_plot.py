from xml.etree import ElementTree

from rope_shim.checking import plot


def test_the_plot_names_both_sides_and_survives_a_crash_and_odd_text(tmp_path):
    rope = {
        "layers": "all\x01layers",
        "stock": {"right": False, "errors": []},
        "patched": {"right": True, "errors": [0.0, 0.0, 1e-4]},
    }
    report = {"ropes": [rope, rope], "positions": [0, 1, 100], "max_model_len": 128}
    plot.draw(report, "a $\\model$", tmp_path / "plot.svg")
    drawing = (tmp_path / "plot.svg").read_text()
    assert drawing.count("stock vLLM: crashes") == drawing.count("with rope-shim: right") == 2
    assert ElementTree.fromstring(drawing).tag.endswith("svg")
