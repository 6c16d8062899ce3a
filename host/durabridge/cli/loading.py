"""Finds the user's `App` from `file.py:name` or `package.module:name`, or makes one for an agent that is there."""

import importlib
import re
import sys
import sysconfig
import traceback
from importlib import metadata
from pathlib import Path
from types import ModuleType
from typing import Final

from durabridge.adapting import adapted, has_adapter
from durabridge.app import App
from durabridge.contract import SetupError
from durabridge.extras import require_extra
from durabridge.logs import type_and_message
from durabridge.server import HostApp

USUAL_NAMES: Final = ("app", "agent", "graph", "root_agent")


def split_target(target: str) -> tuple[str, str | None]:
    """The file or module, and the name in it, if one is given."""
    source, _, name = target.rpartition(":")
    if not source or not name.isidentifier():  # no name was given, or the colon is a Windows drive's
        return target.removesuffix(":"), None
    return source, name


def names_a_file(source: str) -> bool:
    return source.endswith(".py") or Path(source).name != source


def load_app(target: str) -> App | HostApp:
    source, name = split_target(target)
    module = _import(source)
    inner = getattr(module, "agent", None)
    if name is None and isinstance(inner, ModuleType) and not _choices(source, module):  # a package in ADK's layout
        source, module = inner.__name__, inner
    name = name or _usual_name(source, module)
    if not hasattr(module, name):
        raise SetupError(f"{source} has nothing named {name!r}.{_advice(source, module)}")
    found = getattr(module, name)
    if isinstance(found, App | HostApp):
        return found
    if not has_adapter(found):
        problem = f"{source}:{name} is a {type(found).__name__}, not a durabridge App or an agent that it can serve."
        raise SetupError(problem + _advice(source, module))
    app = App(_app_name(module))
    try:
        app.add(found)
    except Exception as error:
        reason = error if isinstance(error, SetupError) else describe(error)
        raise SetupError(f"Cannot serve {source}:{name}: {reason}") from error
    return app


def _usual_name(source: str, module: ModuleType) -> str:
    """The name to serve when none is given. If the module has an `App`, an agent beside it is never chosen."""
    for name in USUAL_NAMES[:1] if _apps_in(module) else USUAL_NAMES:
        found = getattr(module, name, None)
        if isinstance(found, App | HostApp) or has_adapter(found):
            return name
    if choices := _choices(source, module):
        raise SetupError(f"Say what to serve: {choices}.")
    raise SetupError(f"{source} has no durabridge App, and no agent that it can serve.")


def _advice(source: str, module: ModuleType) -> str:
    choices = _choices(source, module)
    return choices and f" Try {choices}."


def _choices(source: str, module: ModuleType) -> str:
    known = {name: value for name, value in vars(module).items() if has_adapter(value)}
    names = _apps_in(module) or [name for name, value in known.items() if _is_agent(value)] or known
    return " or ".join(f"{source}:{name}" for name in names)


def _apps_in(module: ModuleType) -> list[str]:
    return [name for name, value in vars(module).items() if isinstance(value, App | HostApp)]


def _is_agent(value: object) -> bool:
    """Whether it can really be served. A framework's models and tools also have an adapter, which refuses them."""
    try:
        return adapted(value) is not None
    except Exception:
        return False


def _app_name(module: ModuleType) -> str:
    """The same whether the file is given as a path or as a module, because a store belongs to one app's name."""
    return module.__name__.rpartition(".")[2]


def add_remote(
    app: App | HostApp, option: str, protocol: str, addresses: list[str] | None, token: str | None, **options: bool
) -> None:
    """For `--agent` and `--tool-server`."""
    if not addresses:
        return
    if isinstance(app, HostApp):
        raise SetupError(f"{app.name} has a supervisor of its own, so {option} does not apply.")
    if token and len(addresses) > 1:
        what = option.removeprefix("--").replace("-", " ")
        raise SetupError(f"{option}-token would go to every {what}. Register them in code, each with its own token.")
    require_extra(option, protocol)
    add = metadata.entry_points(group="durabridge.agents")[protocol].load()
    for address in addresses:
        named = re.match(r"([^=:/]+)=(.*)", address)
        name, url = named.groups() if named else (None, address)
        add(app, url, name, token, **options)


def _import(source: str) -> ModuleType:
    folder = Path.cwd()
    module_name = source
    path = None
    if names_a_file(source):
        path = Path(source).absolute()
        if not path.is_file():
            raise SetupError(f"Cannot import {source}: there is no such file.")
        folder, module_name = path.parent, path.stem
        while (folder / "__init__.py").exists():  # under its package's name, so that relative imports work
            module_name = f"{folder.name}.{module_name}".removesuffix(".__init__")
            folder = folder.parent
    sys.path.insert(0, str(folder))
    try:
        module = importlib.import_module(module_name)
    except Exception as error:
        raise SetupError(f"Cannot import {source}: {describe(error)}") from error
    if path and not (module.__file__ and path.samefile(module.__file__)):
        raise SetupError(f"Cannot import {source}: Python already has a module named {module_name}. Rename the file.")
    return module


def describe(error: BaseException) -> str:
    """The error in a line, with the last place in the user's own code that it passed through."""
    text = str(error) if isinstance(error, SetupError) else type_and_message(error)
    library = (*(sysconfig.get_path(it) for it in ("stdlib", "purelib")), str(Path(__file__).parents[1]), "<")
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if not frame.filename.startswith(library)]
    return f"{text} ({Path(frames[-1].filename).name}, line {frames[-1].lineno})" if frames else text
