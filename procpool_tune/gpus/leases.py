"""Shares a machine's GPUs among sweeps, with leases and a max-min fair allocation.

Sweeps that start independently, even as different users, must not run on the same GPU. There is no
daemon to arbitrate, so they meet in one folder. A lease is a `flock` on a file there that is named
after the GPU. The kernel frees a lock when its holder dies, so a lease is never stale.

Locks alone would let the first sweep keep everything. So each sweep also posts a claim, which says
what it holds and what it wants. Every sweep runs `fair_moves` on the same claims, reaches the same
answer, and carries out its own part; lease_client.py does that. Only the locks keep sweeps apart.
Claims only decide whose turn it is, so a false or stale claim cannot put two sweeps on one GPU.

Anyone can write to the folder. So no link in it is followed, and every claim is checked and
bounded.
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

from ..model.spelling import spelled

Group = tuple[str, ...]
"""The GPUs of one slot, by their machine-wide names."""

SILENT_SECONDS = 5.0
"""A sweep that has not renewed its claim for this long is taken to be suspended or stuck."""

FOLDER_VARIABLE = "PROCPOOL_TUNE_LEASES"
# TMPDIR would not do, because it differs between users.
_FOLDER = "/tmp/procpool_tune-leases"
_CLAIM = "sweep-"
_MOST_FILES, _MOST_CLAIM_BYTES = 1_000, 2**16
_SAFELY = os.O_NOFOLLOW | os.O_NONBLOCK


class Claim(NamedTuple):
    """What a sweep tells the others about the GPUs that it holds and wants."""

    name: str = ""
    folder: str = ""
    pid: int = 0
    user: int = 0
    posted: float = 0.0
    waiting_since: float = 0.0
    """The time at which the sweep last had a GPU, or else began."""
    wants: int = 0
    """The number of groups that the sweep could keep busy."""
    usable: tuple[Group, ...] = ()
    """The groups that the sweep can use, in the order that it prefers."""
    held: tuple[Group, ...] = ()
    turn_is_over: bool = False
    """Whether the sweep would give even its last group to a sweep that has none."""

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
    """One step towards fair shares: `taker` takes `group`, once the `givers` give theirs back."""

    taker: str
    group: Group
    givers: tuple[tuple[str, Group], ...]
    """Each sweep that holds a group which overlaps this one, with the group that it holds."""


def fair_moves(claims: Mapping[str, Claim], out_of_reach: Collection[str]) -> list[Move]:
    """Return the moves that lead to fair shares, leaving alone the GPUs that are `out_of_reach`.

    Again and again, the sweep with the fewest GPUs takes a free group, or else one that another
    sweep can spare. A sweep can spare a group that it does not want, or if it would still have as
    many GPUs as the taker. A sweep with none may take from any that has more than it gives, or
    whose turn is over. Ties go to the sweep that has waited longest.
    """
    shares = {who: list(claim.held) for who, claim in claims.items()}
    settled, moves = set(out_of_reach), list[Move]()

    def gpu_count(who: str) -> int:
        return sum(map(len, shares[who]))

    def can_spare(giver: str, move: Move) -> bool:
        given = [group for who, group in move.givers if who == giver]
        left = gpu_count(giver) - sum(map(len, given))
        if len(shares[giver]) - len(given) >= claims[giver].wants:
            return True
        if shares[move.taker] or claims[move.taker].held:
            return left >= gpu_count(move.taker) + len(move.group)
        return left > 0 or claims[giver].turn_is_over

    def best_move(taker: str) -> Move | None:
        possible = []
        for group in filter(settled.isdisjoint, claims[taker].usable):
            givers = [(who, g) for who in shares for g in shares[who] if set(g) & set(group)]
            move = Move(taker, group, tuple(givers))
            if all(who != taker and can_spare(who, move) for who, _ in givers):
                possible.append(move)
        return min(possible, key=cost, default=None)

    def cost(move: Move) -> tuple[int, int, int]:
        in_use = sum(len(shares[who]) <= claims[who].wants for who, _ in move.givers)
        return in_use, len(move.givers), -sum(gpu_count(who) for who, _ in move.givers)

    wanting = set(claims)
    while wanting := {who for who in wanting if len(shares[who]) < claims[who].wants}:
        taker = min(wanting, key=lambda who: (gpu_count(who), claims[who].waiting_since, who))
        if (move := best_move(taker)) is None:
            wanting.remove(taker)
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
    """Return the warning for a folder of leases that cannot be used."""
    return (
        f"cannot take turns with other sweeps, so GPUs are used regardless of them: {folder()}: "
        f"{error}. Set {FOLDER_VARIABLE} to a folder that they can all write to, or pass "
        f"{spelled(take_turns=False)}"
    )


def is_taken(gpu: str) -> bool:
    """Return whether some process holds the lease of a GPU."""
    with contextlib.suppress(OSError), _opened_folder() as parent, _reading(parent, gpu) as file:
        return _is_locked(file)
    return False


def read_claims() -> dict[str, Claim | None]:
    """Return the claims of living sweeps by their ids, and delete those of dead ones.

    A claim that is damaged, or is being written, is None.
    """
    claims: dict[str, Claim | None] = {}
    with contextlib.suppress(OSError), _opened_folder() as parent, os.scandir(parent) as entries:
        names = [entry.name for entry in itertools.islice(entries, _MOST_FILES)]
        for name in (name for name in names if name.startswith(_CLAIM)):
            with contextlib.suppress(OSError), _reading(parent, name) as file:
                if _is_locked(file):
                    claims[name] = _parse_claim(
                        os.read(file, _MOST_CLAIM_BYTES), os.fstat(file).st_uid
                    )
                else:
                    os.unlink(name, dir_fd=parent)
    return claims


class Lease:
    """One file in the folder, kept open so that it can be locked. Its methods raise OSError."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.descriptor = self._open()

    def take(self) -> bool:
        """Try to lock the file, and return whether it is now held.

        Call this regularly while holding it. If /tmp has been cleared, the file is made and locked
        anew.
        """
        if not os.fstat(self.descriptor).st_nlink:
            old, self.descriptor = self.descriptor, self._open()
            os.close(old)
        return _try_lock(self.descriptor, fcntl.LOCK_EX)

    def give_back(self) -> None:
        # Closing the file would not free the lock, since keepers have the descriptor too.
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
                # The file may be another user's, and reading is enough for a lock.
                with _reading(parent, self.name) as file:
                    return os.dup(file)
        os.fchmod(file, 0o644)
        return file


class PostedClaim(Lease):
    """The file that holds this sweep's claim. Its lock shows the others that the sweep is alive."""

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


def _parse_claim(data: bytes, user: int) -> Claim | None:
    """Return the claim in a file, or None. `user` is the file's owner, which cannot be forged."""
    try:
        # What follows the first line is left from a longer claim.
        fields = json.loads(data.partition(b"\n")[0])
        return Claim(
            name=str(fields["name"])[:100],
            folder=str(fields["folder"])[:300],
            pid=int(fields["pid"]),
            user=user,
            posted=float(fields["posted"]),
            waiting_since=float(fields["waiting_since"]),
            wants=int(fields["wants"]),
            usable=_parse_groups(fields["usable"]),
            held=_parse_groups(fields["held"]),
            turn_is_over=bool(fields["turn_is_over"]),
        )
    except (ValueError, TypeError, KeyError, OverflowError, RecursionError):
        return None


def _parse_groups(fields: list[list[str]]) -> tuple[tuple[str, ...], ...]:
    groups = (tuple(str(gpu)[:100] for gpu in group[:64]) for group in fields[:128])
    return tuple(dict.fromkeys(filter(None, groups)))
