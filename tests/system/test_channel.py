"""A channel delivers whole messages, and no death of the other side can make it hang."""

import socket

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from procpool_tune.system.ipc import Channel


@pytest.fixture
def ends():
    ours, theirs = socket.socketpair()
    ours.setblocking(False)
    theirs.setblocking(False)
    with ours, theirs:
        yield ours, theirs


def as_bytes(messages):
    ours, theirs = socket.socketpair()
    with ours, theirs:
        for message in messages:
            Channel(ours).send(message)
        return theirs.recv(2**16)


@settings(derandomize=True, database=None, deadline=None)
@given(st.lists(st.binary(max_size=20), min_size=1, max_size=8), st.integers(1, 30))
def test_messages_arrive_whole_and_in_order_however_the_bytes_are_cut(messages, size):
    ours, theirs = socket.socketpair()
    with ours, theirs:
        data, channel, received = as_bytes(messages), Channel(theirs), []
        for start in range(0, len(data), size):
            ours.sendall(data[start : start + size])
            received += channel.receive()
    assert received == messages


def test_neither_side_blocks_on_a_message_larger_than_the_socket(ends):
    sender, receiver = map(Channel, ends)
    large, received = bytes(range(256)) * 20_000, []
    assert not sender.send(large) and not sender.send(b"next")
    while len(received) < 2:
        sender.flush()
        received += receiver.receive()
    assert received == [large, b"next"] and sender.flush()
    with pytest.raises(BlockingIOError):
        receiver.receive()


def test_a_writer_that_dies_halfway_gives_an_end_and_no_message(ends):
    ends[0].sendall(as_bytes([b"whole", b"cut off"])[:-2])
    ends[0].close()
    channel = Channel(ends[1])
    assert channel.receive() == [b"whole"]
    with pytest.raises(EOFError):
        channel.receive()


def test_sending_to_a_dead_reader_raises_nothing(ends):
    ends[1].close()
    assert Channel(ends[0]).send(b"lost")


def test_stray_bytes_are_refused_at_once(ends):
    ends[0].sendall(b"some trial's print")
    with pytest.raises(ValueError, match="claims to be"):
        Channel(ends[1], longest=1000).receive()
