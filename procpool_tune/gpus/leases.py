"""The folder in which all sweeps on a machine lock GPUs, and post their claims.

A lock dies with its holder, so none is stale. Anyone can write there, so no link is followed, and
what a claim says is checked. Only the locks keep sweeps apart: claims decide whose turn it is.

Who should have which GPUs. Each sweep works this out alike, and acts on its own part.
"""

import contextlib
import fcntl
import itertools
import json
import os
import stat
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple
from urllib.parse import quote

Group = tuple[str, ...]
"""The GPUs of one slot, by their machine-wide names."""

SILENT_SECONDS = 5.0

FOLDER_VARIABLE = "PROCPOOL_TUNE_LEASES"
# Not TMPDIR, which differs between users.
_FOLDER = "/tmp/procpool_tune-leases"
_CLAIM = "sweep-"
_MOST_FILES, _MOST_CLAIM_BYTES = 1_000, 2**16
_SAFELY = os.O_NOFOLLOW | os.O_NONBLOCK


class Claim(NamedTuple):
    """What a sweep tells the others."""

    name: str = ""
    folder: str = ""
    pid: int = 0
    user: int = 0
    posted: float = 0.0
    waiting_since: float = 0.0
    """When it last had a GPU, or began."""
    wants: int = 0
    """How many groups."""
    usable: tuple[Group, ...] = ()
    """In the order that it prefers."""
    held: tuple[Group, ...] = ()
    turn_is_over: bool = False

    def is_silent(self, now: float) -> bool:
        return not abs(now - self.posted) < SILENT_SECONDS

    def describe(self, now: float) -> str:
        import pwd

        try:
            user = pwd.getpwuid(self.user).pw_name
        except KeyError:
            user = f"user {self.user}"
        state = ", which is suspended or stuck" if self.is_silent(now) else ""
        return f"{user}'s sweep {self.name} (process {self.pid}, {self.folder}){state}"


class Move(NamedTuple):
    """A sweep should take a group, once these others have given back theirs that overlap it."""

    taker: str
    group: Group
    givers: tuple[tuple[str, Group], ...]


def fair_moves(claims: Mapping[str, Claim], out_of_reach: Collection[str]) -> list[Move]:
    """The sweep with the fewest GPUs takes a free group, or else one from a richer sweep."""
    shares = {who: list(claim.held) for who, claim in claims.items()}
    settled, moves = set(out_of_reach), list[Move]()

    def wealth(who: str) -> int:
        return sum(map(len, shares[who]))

    def can_spare(giver: str, move: Move) -> bool:
        given = [group for who, group in move.givers if who == giver]
        left = wealth(giver) - sum(map(len, given))
        if len(shares[giver]) - len(given) >= claims[giver].wants:
            return True
        if shares[move.taker] or claims[move.taker].held:
            return left >= wealth(move.taker) + len(move.group)
        return left > 0 or claims[giver].turn_is_over

    def best_move(taker: str) -> Move | None:
        possible = []
        for group in filter(settled.isdisjoint, claims[taker].usable):
            givers = [(who, g) for who in shares for g in shares[who] if set(g) & set(group)]
            move = Move(taker, group, tuple(givers))
            if all(who != taker and can_spare(who, move) for who, _ in givers):
                possible.append(move)
        return min(possible, key=harm, default=None)

    def harm(move: Move) -> tuple[int, int, int]:
        in_use = sum(len(shares[who]) <= claims[who].wants for who, _ in move.givers)
        return in_use, len(move.givers), -sum(wealth(who) for who, _ in move.givers)

    hungry = set(claims)
    while hungry := {who for who in hungry if len(shares[who]) < claims[who].wants}:
        taker = min(hungry, key=lambda who: (wealth(who), claims[who].waiting_since, who))
        if (move := best_move(taker)) is None:
            hungry.remove(taker)
            continue
        for who, group in move.givers:
            shares[who].remove(group)
        shares[taker].append(move.group)
        settled.update(move.group)
        moves.append(move)
    return moves


def folder() -> str:
    return os.environ.get(FOLDER_VARIABLE) or _FOLDER


def why_not(error: OSError) -> str:
    return (
        f"cannot take turns with other sweeps, so GPUs are used regardless of them: {folder()}: "
        f"{error}. Set {FOLDER_VARIABLE} to a folder that they can all write to, or pass "
        "take_turns=False"
    )


def is_taken(gpu: str) -> bool:
    with contextlib.suppress(OSError), _opened_folder() as parent, _reading(parent, gpu) as file:
        return _is_locked(file)
    return False


def read_claims() -> dict[str, Claim | None]:
    """Those of the living, by id. One that is damaged, or is being written, is None."""
    claims: dict[str, Claim | None] = {}
    with contextlib.suppress(OSError), _opened_folder() as parent, os.scandir(parent) as entries:
        names = [entry.name for entry in itertools.islice(entries, _MOST_FILES)]
        for name in (name for name in names if name.startswith(_CLAIM)):
            with contextlib.suppress(OSError), _reading(parent, name) as file:
                if _is_locked(file):
                    claims[name] = _parse(os.read(file, _MOST_CLAIM_BYTES), os.fstat(file).st_uid)
                else:
                    os.unlink(name, dir_fd=parent)
    return claims


class Lease:
    """One file in the folder, which is kept open. Its methods raise OSError."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.descriptor = self._open()

    def take(self) -> bool:
        """Whether it is now held. Call it again and again: /tmp may have been cleared."""
        if not os.fstat(self.descriptor).st_nlink:
            old, self.descriptor = self.descriptor, self._open()
            os.close(old)
        return _try_lock(self.descriptor, fcntl.LOCK_EX)

    def give_back(self) -> None:
        # Closing would not free it, since keepers have the descriptor too.
        fcntl.flock(self.descriptor, fcntl.LOCK_UN)

    def close(self) -> None:
        self.give_back()
        os.close(self.descriptor)

    def _open(self) -> int:
        with _opened_folder(make=True) as parent:
            try:
                flags = os.O_RDWR | os.O_CREAT | os.O_EXCL
                file = os.open(_file_name(self.name), flags, 0o644, dir_fd=parent)
            except FileExistsError:
                # It may be another user's, and reading is enough for a lock.
                with _reading(parent, self.name) as file:
                    return os.dup(file)
        os.fchmod(file, 0o644)
        return file


class PostedClaim(Lease):
    def __init__(self) -> None:
        super().__init__(_CLAIM + os.urandom(8).hex())

    def post(self, claim: Claim) -> None:
        if self.take():
            os.pwrite(self.descriptor, json.dumps(claim._asdict()).encode() + b"\n", 0)

    def close(self) -> None:
        with contextlib.suppress(OSError), _opened_folder() as parent:
            os.unlink(self.name, dir_fd=parent)
        super().close()


@contextlib.contextmanager
def _opened_folder(make: bool = False) -> Iterator[int]:
    is_new = False
    if make:
        with contextlib.suppress(FileExistsError):
            os.mkdir(folder())
            is_new = True
    parent = os.open(folder(), os.O_DIRECTORY | _SAFELY)
    try:
        if is_new:
            os.fchmod(parent, 0o1777)
        yield parent
    finally:
        os.close(parent)


@contextlib.contextmanager
def _reading(parent: int, name: str) -> Iterator[int]:
    file = os.open(_file_name(name), os.O_RDONLY | _SAFELY, dir_fd=parent)
    try:
        if not stat.S_ISREG(os.fstat(file).st_mode):
            raise OSError(f"{name} is not a plain file")
        yield file
    finally:
        os.close(file)


def _file_name(name: str) -> str:
    return quote(name, safe="", errors="replace")


def _try_lock(file: int, kind: int) -> bool:
    try:
        fcntl.flock(file, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _is_locked(file: int) -> bool:
    if is_free := _try_lock(file, fcntl.LOCK_SH):
        fcntl.flock(file, fcntl.LOCK_UN)
    return not is_free


def _parse(data: bytes, user: int) -> Claim | None:
    try:
        # What follows the first line is left from a longer claim.
        said = json.loads(data.partition(b"\n")[0])
        return Claim(
            name=str(said["name"])[:100],
            folder=str(said["folder"])[:300],
            pid=int(said["pid"]),
            user=user,
            posted=float(said["posted"]),
            waiting_since=float(said["waiting_since"]),
            wants=int(said["wants"]),
            usable=_groups(said["usable"]),
            held=_groups(said["held"]),
            turn_is_over=bool(said["turn_is_over"]),
        )
    except (ValueError, TypeError, KeyError, OverflowError, RecursionError):
        return None


def _groups(said: list[list[str]]) -> tuple[tuple[str, ...], ...]:
    groups = (tuple(str(gpu)[:100] for gpu in group[:64]) for group in said[:128])
    return tuple(dict.fromkeys(filter(None, groups)))
