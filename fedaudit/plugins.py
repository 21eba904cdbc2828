"""Things that are chosen by name, of which some are built in and others come from installed packages."""

from collections.abc import Callable, Iterator, Mapping
from importlib.metadata import entry_points
from typing import TypeVar

from fedaudit.errors import InputError, listing

T = TypeVar("T")


class Registry(Mapping[str, T]):
    """The built-in things of one kind, and the plug-ins of that kind that have been loaded.

    Looking a name up never imports anything. Only `load` does, so a name that arrives in a study, a query or a
    results file cannot make a node run code.

    Parameters
    ----------
    kind
        What the things are called in messages, such as "analysis".
    group
        The group of entry points in which packages offer them.
    base
        The class that they derive from. An entry point names such a class, which takes no arguments.
    """

    def __init__(self, kind: str, group: str, base: type[T]) -> None:
        self.kind = kind
        self.group = group
        self._base = base
        self._built_in: dict[str, T] = {}
        self._loaded: dict[str, T] = {}

    def __getitem__(self, name: str) -> T:
        return (self._built_in | self._loaded)[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._built_in | self._loaded)

    def __len__(self) -> int:
        return len(self._built_in) + len(self._loaded)

    @property
    def built_in(self) -> list[str]:
        """The names of the things that come with fedaudit."""
        return list(self._built_in)

    def add_built_in(self, name: str, thing: T) -> None:
        self._built_in[name] = thing

    def installed(self) -> list[str]:
        """The names that installed packages offer. A package cannot replace a built-in thing."""
        return sorted(entry_points(group=self.group).names - set(self._built_in))

    def choices(self) -> list[str]:
        """All names that `load` accepts."""
        return sorted([*self._built_in, *self.installed()])

    def package_of(self, name: str) -> str:
        """The name and version of the package that offers a plug-in."""
        package = entry_points(group=self.group)[name].dist
        return f"{package.name} {package.version}" if package else "an unknown package"

    def load(self, name: str, admit: Callable[[T], None] | None = None) -> T:
        """Return the thing of this name, after importing its package if it is a plug-in.

        Parameters
        ----------
        name
            The name of a built-in thing, or of an entry point.
        admit
            Called once with a plug-in before it can be looked up. It raises to keep the plug-in out.

        Raises
        ------
        InputError
            If nothing has this name, or its package is broken or offers something of another kind.
        """
        if name in self:
            return self[name]
        if name not in self.installed():
            raise InputError(f"There is no {self.kind} {name}. The choices are {listing(self.choices(), 20)}.")
        plugin = self._make(name)
        if admit:
            admit(plugin)
        self._loaded[name] = plugin
        return plugin

    def _make(self, name: str) -> T:
        source = f"The {self.kind} {name} from {self.package_of(name)}"
        try:
            offered = entry_points(group=self.group)[name].load()
            if isinstance(offered, type) and issubclass(offered, self._base):
                return offered()
        except Exception as error:
            raise InputError(f"{source} cannot be loaded. {type(error).__name__}: {error}") from error
        raise InputError(f"{source} must be a subclass of {self._base.__name__}.")
