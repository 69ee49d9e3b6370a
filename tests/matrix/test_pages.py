from rope_shim.core import manifest
from tests.matrix import pages, rows


def test_the_catalogue_agrees_with_the_manifest():
    assert pages.CATALOGUE.read_text() == pages.catalogue(manifest.builtin()), "run `make matrix`"


def test_the_compatibility_table_agrees_with_the_manifest():
    text, all_rows = pages.COMPATIBILITY.read_text(), rows.all_rows()
    table = [line.split("|") for line in text.splitlines() if line.startswith("| `")]
    measured = {cells[1].strip(" `"): cells[2].strip() for cells in table}
    declared = {
        patch.id: pages.spans(all_rows, [row for row in all_rows if row.expects(patch)])
        for patch in manifest.builtin().values()
    }
    assert measured == declared, "run `make matrix`"
    assert pages.rows_section(all_rows) in text
