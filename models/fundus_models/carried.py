"""A user's own function, whose code travels as text inside a bundle. Nothing here imports torch.

The code is imported under a private package name. So the `models` package of one bundle hides neither that
of another bundle nor the one in the user's notebook.
"""

import ast
import builtins
import hashlib
import os
import re
import sys
import tokenize
from collections.abc import Callable, Iterator, Mapping, Sequence
from importlib import import_module
from importlib.abc import MetaPathFinder, SourceLoader
from importlib.machinery import ModuleSpec
from importlib.metadata import distributions
from importlib.util import spec_from_loader
from itertools import islice
from pathlib import Path, PurePosixPath
from types import ModuleType
from typing import Any, Self

from fundus_models.errors import InputError
from fundus_models.settings import Settings

MOST_FILES = 200  # of a package on PYTHONPATH; a larger one is a library, and not the user's own code


class CarriedFunction(Settings):
    """Loading it runs the user's code."""

    file: str
    function: str
    sources: dict[str, str]
    """The text of `file` and of every local file that it imports, by relative path."""

    @classmethod
    def read(cls, typed: str) -> Self:
        """`FILE.py:FUNCTION`, with every local file that it imports, however indirectly."""
        name, _, function = typed.rpartition(":")
        if not name.endswith(".py") or not function.isidentifier():
            raise InputError(f"Write a function of your own as FILE.py:FUNCTION, not {typed!r}.")
        if not (file := Path(name).expanduser().absolute()).is_file():
            raise InputError(f"No Python file at {file}. Check the path.")
        root = file.parent
        while (root / "__init__.py").is_file():
            root = root.parent
        start, local = file.relative_to(root).as_posix(), _LocalFiles([root, file.parent, Path.cwd()])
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
                waiting += local.along(parts)
        return cls(file=start, function=function, sources=dict(sorted(sources.items())))

    @property
    def title(self) -> str:
        return f"{self.file}:{self.function}"

    def load(self) -> Callable:
        carried = _Carried(self.sources)
        if not any(getattr(finder, "package", None) == carried.package for finder in sys.meta_path):
            sys.meta_path.insert(0, carried)
        name = self.file.removesuffix(".py").removesuffix("/__init__").replace("/", ".")
        try:
            return getattr(import_module(f"{carried.package}.{name}"), self.function)
        except (Exception, SystemExit) as error:
            raise InputError(
                f"Loading {self.title} failed with {describe_fault(error)}. Its file must read no other "
                "files, and import only local Python files and installed packages."
            ) from error


def describe_fault(error: BaseException) -> str:
    """An exception from the user's code, in the names that they know."""
    return re.sub(r"carried_[0-9a-f]{12}\.", "", f"{type(error).__name__}: {error}").strip().rstrip(".")


class _LocalFiles:
    """The user's own code is in their `project` folders, or is a small package on PYTHONPATH."""

    def __init__(self, project: Sequence[Path]) -> None:
        elsewhere = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
        self._project, self._roots = project, [*project, *map(Path, elsewhere)]
        self._libraries: dict[Path, bool] = {}

    def along(self, parts: Sequence[str]) -> list[tuple[str, Path]]:
        """The files along a dotted name, under the first root that has any."""
        stems = ["/".join(parts[: end + 1]) for end in range(len(parts))]
        names = [name for stem in stems for name in (f"{stem}.py", f"{stem}/__init__.py")]
        for root in self._roots:
            if found := [(name, root / name) for name in names if (root / name).is_file()]:
                if root / parts[0] not in self._libraries:
                    self._libraries[root / parts[0]] = self._is_library(root, parts[0])
                return [] if self._libraries[root / parts[0]] else found
        return []

    def _is_library(self, root: Path, top: str) -> bool:
        if top in ("fundus_models", "fundus_audit") or {"site-packages", "dist-packages"} & set(root.parts):
            return True
        records = (each.read_text("RECORD") or "" for each in distributions(path=[str(root)]))
        if any(re.search(rf"^{re.escape(top)}(/|\.py,)", record, re.MULTILINE) for record in records):
            return True
        large = any(islice((root / top).rglob("*.py"), MOST_FILES, None))
        return root not in self._project and (large or any((root / top).rglob("*.so")))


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
