"""A user's own network, built by their own code, which travels as text inside the bundle.

The code is imported under a private package name. So the `models` package of one bundle hides neither that
of another bundle nor the one in the user's notebook.
"""

import ast
import builtins
import hashlib
import os
import sys
import tokenize
from collections.abc import Iterator, Mapping, Sequence
from importlib import import_module
from importlib.abc import MetaPathFinder, SourceLoader
from importlib.machinery import ModuleSpec
from importlib.util import spec_from_loader
from pathlib import Path, PurePosixPath
from types import ModuleType
from typing import Any

from torch import nn

from fundus_models.errors import InputError
from fundus_models.specs import FactoryNetwork


def read_factory(factory: str) -> FactoryNetwork:
    """`FILE.py:FUNCTION`, with every local file that it imports, however indirectly.

    Local means beside the file or its package, in the working folder, or on PYTHONPATH.
    """
    name, _, function = factory.rpartition(":")
    if not name.endswith(".py") or not function.isidentifier():
        raise InputError(f"Write the factory as FILE.py:FUNCTION, not {factory!r}.")
    if not (file := Path(name).expanduser().absolute()).is_file():
        raise InputError(f"No factory file at {file}. Check the path.")
    root = file.parent
    while (root / "__init__.py").is_file():
        root = root.parent
    elsewhere = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    roots = [root, file.parent, Path.cwd(), *map(Path, elsewhere)]
    start = file.relative_to(root).as_posix()
    sources: dict[str, str] = {}
    waiting = [(start, file)]
    while waiting:
        relative, path = waiting.pop()
        if relative in sources:
            continue
        try:
            with tokenize.open(path) as stream:
                sources[relative] = stream.read()
            tree = ast.parse(sources[relative], path)
        except (OSError, SyntaxError, ValueError) as error:
            raise InputError(f"Cannot read {path} as Python: {error}") from error
        for parts in _imports(tree, PurePosixPath(relative).parent.parts):
            waiting += _local_files(parts, roots)
    return FactoryNetwork(file=start, function=function, sources=dict(sorted(sources.items())))


def build_factory(network: FactoryNetwork) -> nn.Module:
    """Run the carried code. The module that it returns is made to give (n, outputs) rather than (n,)."""
    carried = _Carried(network.sources)
    if not any(getattr(finder, "package", None) == carried.package for finder in sys.meta_path):
        sys.meta_path.insert(0, carried)
    label = f"{network.file}:{network.function}"
    try:
        name = network.file.removesuffix(".py").removesuffix("/__init__").replace("/", ".")
        module = getattr(import_module(f"{carried.package}.{name}"), network.function)()
    except (Exception, SystemExit) as error:
        cause = f"{type(error).__name__}: {error}".replace(f"{carried.package}.", "")
        raise InputError(
            f"The factory {label} failed with {cause}. It must take no arguments, read no files (give "
            "weights with --weights), and import only local Python files and installed packages."
        ) from error
    if not isinstance(module, nn.Module):
        raise InputError(f"The factory {label} must return a torch.nn.Module, not {type(module).__name__}.")
    while isinstance(module, nn.DataParallel) or hasattr(module, "_orig_mod"):  # the latter is torch.compile
        (module,) = module.children()
    module.register_forward_hook(lambda _, __, out: out[:, None] if getattr(out, "ndim", 0) == 1 else None)
    return module


def _imports(tree: ast.AST, package: tuple[str, ...]) -> Iterator[Sequence[str]]:
    """The dotted names, in parts, that a file in `package` may import, within its functions too."""
    yield package
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = package[: len(package) - node.level + 1] if node.level else ()
            module = node.module.split(".") if node.module else []
            yield from ([*base, *module, alias.name] for alias in node.names)


def _local_files(parts: Sequence[str], roots: Sequence[Path]) -> list[tuple[str, Path]]:
    """The files along a dotted name, under the first root that has any."""
    stems = ["/".join(parts[: end + 1]) for end in range(len(parts))]
    names = [name for stem in stems for name in (f"{stem}.py", f"{stem}/__init__.py")]
    for root in roots:
        if not {"site-packages", "dist-packages"} & set(root.parts) and (
            found := [(name, root / name) for name in names if (root / name).is_file()]
        ):
            return found
    return []


class _Carried(MetaPathFinder, SourceLoader):  # type: ignore[misc]
    """Imports `sources` as the submodules of `package`, and sends their imports of each other there."""

    def __init__(self, sources: Mapping[str, str]) -> None:
        self.package = f"carried_{hashlib.sha256(repr(sources).encode()).hexdigest()[:12]}"
        self._sources = {f"{self.package}/{name}": text for name, text in sources.items()}
        self._tops = {name.split("/")[0].removesuffix(".py") for name in sources}

    def find_spec(self, fullname: str, path: object = None, target: object = None) -> ModuleSpec | None:
        stem = fullname.replace(".", "/")
        known = any(name == f"{stem}.py" or name.startswith(f"{stem}/") for name in self._sources)
        return spec_from_loader(fullname, self) if known else None

    def get_filename(self, fullname: str) -> str:
        stem = fullname.replace(".", "/")
        return f"{stem}.py" if f"{stem}.py" in self._sources else f"{stem}/__init__.py"

    def get_data(self, path: str) -> bytes:
        return self._sources.get(path, "").encode()

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__builtins__"] = vars(builtins) | {"__import__": self._import}
        super().exec_module(module)

    def _import(
        self, name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
    ) -> Any:
        if level or (top := name.split(".")[0]) not in self._tops:
            return __import__(name, globals, locals, fromlist, level)
        module = __import__(f"{self.package}.{name}", fromlist=fromlist)
        return module if fromlist else sys.modules[f"{self.package}.{top}"]
