"""What import-linter's layers leave open."""

import grimp


def test_a_package_is_reached_only_through_its_init():
    graph = grimp.build_graph("captum_api", cache_dir=None)
    reaches = [
        (importer, imported)
        for importer in graph.modules
        for imported in graph.find_modules_directly_imported_by(importer)
        if len(parts := imported.split(".")) > 2 and importer.split(".")[1:2] != parts[1:2]
        if imported != "captum_api.explanation.subjects"
    ]
    assert len(graph.modules) > 50 and not reaches
