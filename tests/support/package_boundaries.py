"""An import-linter contract: a package is used only through an `__init__`."""

from importlinter import Contract, ContractCheck, output


class PackageBoundaries(Contract):
    def check(self, graph, verbose):
        breaches = sorted(
            f"{importer} -> {imported}"
            for importer in graph.modules
            for imported in graph.find_modules_directly_imported_by(importer)
            if imported.count(".") > 1
            and not graph.find_children(imported)
            and importer.split(".")[:2] != imported.split(".")[:2]
        )
        return ContractCheck(kept=not breaches, metadata={"breaches": breaches})

    def render_broken_contract(self, check):
        output.print_error(
            "Export the name in the package's __init__.pyi, and import it from there:"
        )
        for breach in check.metadata["breaches"]:
            output.print_error(breach)
