"""Reads the user's Python without running it: which files belong to it, and which names it defines."""

import ast
import importlib.util
from collections.abc import Iterable, Iterator, Mapping

from mlcore.errors import UserCodeError
from mlcore.storage import Location

# Their `metrics` and `callbacks` are modules, and no functions of the user's.
_LIBRARIES = {"keras", "tf_keras", "tensorflow", "sklearn"}
_NEVER_ON_IMPORT = {"__name__ == '__main__'", "TYPE_CHECKING", "typing.TYPE_CHECKING"}


def with_neighbours(folder: Location, entry: str) -> dict[str, str]:
    """The text of a file and of the modules beside it that it imports, by relative path."""
    sources: dict[str, str] = {}
    waiting = [entry]
    while waiting:
        relative = waiting.pop()
        if relative in sources:
            continue
        sources[relative] = importlib.util.decode_source((folder / relative).read_bytes())
        for imported in _imports(sources[relative], (folder / relative).url):
            for top in {name.partition(".")[0] for name in imported}:
                if (folder / f"{top}.py").exists():
                    waiting.append(f"{top}.py")
                elif top != "mlcore" and _is_package(folder, top, imported):
                    waiting += [folder.relative(file) for file in (folder / top).files() if file.url.endswith(".py")]
    return sources


def _imports(text: str, origin: str) -> Iterator[list[str]]:
    """For each absolute import statement, the modules that it may name."""
    for node in ast.walk(_parsed(text, origin)):
        if isinstance(node, ast.Import):
            yield [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            yield [node.module, *(f"{node.module}.{alias.name}" for alias in node.names if alias.name != "*")]


def _is_package(folder: Location, top: str, imported: Iterable[str]) -> bool:
    """Without an __init__.py, a folder counts only if it has what is imported. It may merely share a library's name."""
    inside = [file for name in imported if name.startswith(f"{top}.") for file in files_of(name)]
    return any((folder / file).exists() for file in [f"{top}/__init__.py", *inside])


def defined_names(sources: Mapping[str, str], path: str, importers: tuple[str, ...] = ()) -> set[str]:
    """The names that importing one of the files may bind. `import *` is followed as far as it stays among them."""
    found = set()
    for node in _module_level(_parsed(sources[path], path)):
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            found.add(node.name)
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            found.add(node.id)
        elif isinstance(node, ast.ImportFrom) and node.names[0].name == "*":
            for file in files_of(_absolute(node, path)):
                if file in sources and file not in importers:
                    found |= _exported(sources[file], file, defined_names(sources, file, (*importers, path)))
        elif isinstance(node, ast.ImportFrom) and _absolute(node, path).partition(".")[0] not in _LIBRARIES:
            found |= {alias.asname or alias.name for alias in node.names}
    return found


def _module_level(node: ast.AST) -> Iterator[ast.AST]:
    """The nodes in the module's own scope, which takes in the insides of `if`, `try` and `with`."""
    yield node
    if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef | ast.Lambda | ast.comprehension):
        return
    children: Iterable[ast.AST] = ast.iter_child_nodes(node)
    if isinstance(node, ast.If) and ast.unparse(node.test) in _NEVER_ON_IMPORT:
        children = node.orelse
    for child in children:
        yield from _module_level(child)


def _exported(text: str, path: str, names: set[str]) -> set[str]:
    """Those of a module's names that `import *` takes."""
    settings = [
        node.value
        for node in _module_level(_parsed(text, path))
        if isinstance(node, ast.Assign | ast.AugAssign) and ast.unparse(node).startswith("__all__ ")
    ]
    try:
        return names & {name for each in settings for name in ast.literal_eval(each)} if settings else names
    except ValueError:  # It is computed.
        return names


def _absolute(node: ast.ImportFrom, importer: str) -> str:
    package = importer.split("/")[: -node.level] if node.level else []
    return ".".join(filter(None, [*package, node.module]))


def files_of(module: str) -> tuple[str, str]:
    """Where a module of this dotted name may lie."""
    stem = module.replace(".", "/")
    return f"{stem}.py", f"{stem}/__init__.py"


def _parsed(text: str, origin: str) -> ast.Module:
    try:
        return ast.parse(text, origin)
    except SyntaxError as error:
        raise UserCodeError(f"{origin}, line {error.lineno}: {error.msg}. Correct the file.") from None
