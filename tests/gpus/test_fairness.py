"""Sweeps that each act on `fair_moves` come to rest, at shares that are fair."""

from hypothesis import given, settings
from hypothesis import strategies as st

from procpool_tune.gpus.leases import Claim, fair_moves


@st.composite
def machines(draw):
    gpus, claims = [str(n) for n in range(draw(st.integers(1, 8)))], {}
    free = set(gpus)
    for who in "abcd"[: draw(st.integers(1, 4))]:
        size = draw(st.sampled_from([1, 1, 1, 2, 4]))
        seen = draw(st.one_of(st.just(gpus), st.lists(st.sampled_from(gpus), unique=True)))
        usable = tuple(zip(*[iter(seen)] * size, strict=False))
        held = tuple(group for group in usable if free.issuperset(group) and draw(st.booleans()))
        free -= {gpu for group in held for gpu in group}
        claims[who] = Claim(wants=draw(st.integers(0, 8)), usable=usable, held=held)
    return gpus, claims


def at_rest(claims):
    for _ in range(20):
        if not (moves := fair_moves(claims, ())):
            return claims
        held = {who: list(claim.held) for who, claim in claims.items()}
        for move in moves:
            for who, group in move.givers:
                held[who].remove(group)
            if not move.givers:
                held[move.taker].append(move.group)
        claims = {who: claim._replace(held=tuple(held[who])) for who, claim in claims.items()}
    raise AssertionError("GPUs keep changing hands")


@settings(max_examples=500, derandomize=True, database=None, deadline=None)
@given(machines())
def test_no_gpu_is_shared_or_idle_while_wanted_and_no_sweep_is_two_behind(machine):
    claims = at_rest(machine[1])
    owners = {gpu: claim for claim in claims.values() for group in claim.held for gpu in group}
    assert len(owners) == sum(len(group) for claim in claims.values() for group in claim.held)
    for claim in (claim for claim in claims.values() if len(claim.held) < claim.wants):
        for group in set(claim.usable) - set(claim.held):
            assert not owners.keys().isdisjoint(group)
            if len(group) == 1 and len((owner := owners[group[0]]).held[0]) == 1:
                assert len(owner.held) <= min(len(claim.held) + 1, owner.wants)


def three_sweeps_on_one_gpu(turn_is_over):
    """Sweep "a" holds the GPU, and "c" has waited longer than "b"."""
    gpu = (("0",),)
    claims = {who: Claim(wants=1, usable=gpu, waiting_since=-ord(who)) for who in "abc"}
    return claims | {"a": claims["a"]._replace(held=gpu, turn_is_over=turn_is_over)}


def test_a_sweep_keeps_its_last_gpu_during_its_turn():
    assert fair_moves(three_sweeps_on_one_gpu(turn_is_over=False), ()) == []


def test_after_a_turn_the_gpu_goes_to_the_sweep_that_has_waited_longest():
    moves = fair_moves(three_sweeps_on_one_gpu(turn_is_over=True), ())
    assert moves == [("c", ("0",), (("a", ("0",)),))]


def test_a_gpu_that_is_out_of_reach_is_not_moved():
    assert fair_moves(three_sweeps_on_one_gpu(turn_is_over=True), out_of_reach={"0"}) == []
