"""Who should have which GPUs. Each sweep works this out alike, and acts on its own part."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

Group = tuple[str, ...]
"""The GPUs of one slot, by their machine-wide names."""

SILENT_SECONDS = 5.0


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
