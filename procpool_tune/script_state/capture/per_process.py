"""Finds the values in the user's modules that each import makes for its own process.

Where the caller's module differs from a new import, the caller's value normally goes to every
trial. That is right for what the script has set, and for data such as an unseeded split, a run's id
or a timestamp. It is wrong for two kinds of value:

- A scratch path, such as `f"best_{os.getpid()}.pt"` or `tempfile.mkdtemp()`. Trials that run
  together would overwrite each other's files, so each slot keeps the one from its own import.
- An unseeded generator. Every trial would draw the same numbers, so each gets a new generator.

A name is a scratch name if it holds the process's id, if `tempfile` made it, or if it is random and
names either a file or something in the system's temporary folder. object other folder with a random
name, such as `runs/<uuid>`, may be where the script looks for results, so it stays the caller's.
Nothing proves what a folder outside the temporary one is for, so either choice gives a warning.
"""

import contextlib
import functools
import itertools
import os
import re
import tempfile
from collections.abc import Callable, Iterable
from typing import NamedTuple

from .. import seeding
from ..introspection import ObjectPath
from ..scratch import ScratchPath, files_under, path_text
from .fresh_import import FreshImport, NoFreshImport
from .module_diff import ChangedLeaf, Leaf, generators_inside, node_at
from .statements import ScriptWrites

LARGEST_COPIED_BYTES = 2**30
_SHORTEST_RANDOM_NAME = 6
_FILE_SUFFIX = re.compile(r"\.[A-Za-z]\w*$")


class _VaryingName(NamedTuple):
    """A module's text that each import makes differently, cut after the first part that varies."""

    held_at: ObjectPath
    parts: list[str]
    """The caller's text, split at slashes, up to and including that part."""
    is_whole: bool
    """Whether that part is the last."""
    is_private: bool
    """Whether the part holds the process's id, or `tempfile` made it."""
    is_assigned: bool
    """Whether the script has assigned the value."""

    @property
    def location(self) -> str:
        return os.path.abspath("/".join(self.parts))

    @property
    def is_scratch(self) -> bool:
        is_file = self.is_whole and _FILE_SUFFIX.search(self.parts[-1]) is not None
        is_file = is_file and not os.path.isdir(self.location)
        return self.is_private or is_file or _is_temporary(self.location)


class PerProcessValues:
    """Sorts the caller's values that a new import does not give, by what a trial should get."""

    def __init__(
        self,
        changed: Iterable[ChangedLeaf],
        first: FreshImport,
        import_again: Callable[[], FreshImport],
        writes: ScriptWrites,
    ) -> None:
        self.kept: set[ObjectPath] = set()
        """The values that each slot takes from its own import."""
        self.scratch: dict[str, ScratchPath] = {}
        """The scratch files and folders that those values name, by the caller's location."""
        self.unseeded: dict[int, object] = {}
        """The caller's generators that are to be sent as new ones, by id."""
        self.notices: list[str] = []
        self._first = first
        self._import_again = import_again
        self._writes = writes
        by_location: dict[str, list[_VaryingName]] = {}
        for leaf in changed:
            if any(leaf.fresh.unseeded) and not self._is_assigned(leaf):
                self._note_generators(leaf)
            if name := self._varying_name(leaf):
                by_location.setdefault(name.location, []).append(name)
        # Scratch paths go first, since a bare id must agree with a path that was made from it.
        for names in sorted(by_location.values(), key=lambda names: not names[0].is_scratch):
            self._decide(names)

    def _decide(self, names: list[_VaryingName]) -> None:
        """Decides once for all the values that lead to one file or folder, so that they agree."""
        location = names[0].location
        if any(name.is_assigned and name.is_whole for name in names):
            # The script has chosen the folder, and with it all the paths inside.
            return
        # A path that the script has made inside it is sent, and a worker translates the name.
        if not (names := [name for name in names if not name.is_assigned]):
            return
        first = min(names, key=lambda name: not name.is_whole)
        shown, is_folder = "/".join(first.parts), os.path.isdir(location)
        if not first.is_scratch:
            if any(first.parts[-1] in scratch.name for scratch in self.scratch.values()):
                self.kept.update(name.held_at for name in names)
            elif is_folder or (len(first.parts) > 1 and ":" not in first.parts[0]):
                self.notices.append(
                    f"{first.held_at} names another folder at each import, and all trials get the "
                    f"script's, {shown}. If they write files of the same name there, use "
                    "get_context().directory. If they are meant to share it, assign that variable "
                    "in the script"
                )
        elif _is_larger_on_disk(location, LARGEST_COPIED_BYTES):
            self.notices.append(
                f"all trials share the script's {first.held_at}, since {shown} holds over 1 GiB, "
                "which is too much to copy for each worker. If they write files of the same name "
                "there, use get_context().directory"
            )
        else:
            self.kept.update(name.held_at for name in names)
            source = location if os.path.exists(location) else None
            self.scratch[location] = ScratchPath(
                first.held_at, len(first.parts), first.parts[-1], source
            )
            if is_folder and not _is_temporary(location):
                self.notices.append(
                    f"{first.held_at} names another folder at each import, so each worker gets "
                    f"its own copy of {shown}, and the script will not find there what trials "
                    "write. To share one folder, assign that variable in the script"
                )

    def _varying_name(self, leaf: ChangedLeaf) -> _VaryingName | None:
        ours, theirs = path_text(leaf.value), leaf.fresh.text
        if ours is None or theirs is None or ours == theirs:
            return None
        our_parts, their_parts = ours.split("/"), theirs.split("/")
        if len(our_parts) != len(their_parts):
            if their_parts[:-1] == our_parts and their_parts[-1] in self._first.temporary_names:
                self.notices.append(
                    f"all trials share the script's {leaf.path}, since TMPDIR leads there and a "
                    "new import makes its folder inside that one. For each worker to have its "
                    "own, give tempfile a dir, or do not set TMPDIR to it"
                )
            return None
        has_pid = ours.replace(str(os.getpid()), str(self._first.pid)) == theirs
        if not (has_pid or self._may_be_random(ours, theirs)):
            return None

        index = next(i for i, part in enumerate(our_parts) if part != their_parts[i])
        is_private = (
            our_parts[index].replace(str(os.getpid()), str(self._first.pid)) == their_parts[index]
            or their_parts[index] in self._first.temporary_names
        )
        if not (has_pid or is_private or self._differs_again(leaf.path, theirs)):
            return None
        is_whole = index == len(our_parts) - 1
        return _VaryingName(
            leaf.path, our_parts[: index + 1], is_whole, is_private, self._is_assigned(leaf)
        )

    def _is_assigned(self, leaf: ChangedLeaf) -> bool:
        return self._writes.assigns(leaf.owner, leaf.path.steps[-1])

    def _may_be_random(self, ours: str, theirs: str) -> bool:
        if str(self._first.pid) in theirs:
            ours = ours.replace(str(os.getpid()), str(self._first.pid))
        return len(ours) == len(theirs) >= _SHORTEST_RANDOM_NAME and _differ(ours, theirs)

    def _differs_again(self, path: ObjectPath, text: str) -> bool:
        """Tells a random name from one that the script has changed, by a second new import."""
        again = node_at(self._second.outline, path) if self._second else None
        return isinstance(again, Leaf) and again.text is not None and _differ(text, again.text)

    @functools.cached_property
    def _second(self) -> FreshImport | None:
        """A second import takes time, so it is done only when some value depends on it."""
        try:
            return self._import_again()
        except NoFreshImport:
            return None

    def _note_generators(self, leaf: ChangedLeaf) -> None:
        generators = generators_inside(leaf.value)
        if len(generators) == len(leaf.fresh.unseeded):
            seeded = {id(g) for item in self._writes.seeded for g in generators_inside(item)}
            for generator in itertools.compress(generators, leaf.fresh.unseeded):
                if id(generator) not in seeded and seeding.may_be_unseeded(generator):
                    self.unseeded[id(generator)] = generator


def _differ(first: str, second: str) -> bool:
    """Returns whether two names differ in more than the digits that a clock would change."""
    return re.sub(r"\d+", "0", first) != re.sub(r"\d+", "0", second)


def _is_temporary(location: str) -> bool:
    """A project may itself lie in the temporary folder, which makes none of its files scratch."""
    path, temporary, project = (
        os.path.join(os.path.realpath(folder), "")
        for folder in (location, tempfile.gettempdir(), os.getcwd())
    )
    in_project = path.startswith(project) and project.startswith(temporary)
    if in_project and (project != temporary or not os.path.exists(location)):
        return False
    return path.startswith((temporary, "/dev/shm/"))


def _is_larger_on_disk(location: str, limit: int) -> bool:
    with contextlib.suppress(OSError):
        sizes = itertools.accumulate(os.lstat(file).st_size for file in files_under(location))
        return any(size > limit for size in sizes)
    return False
