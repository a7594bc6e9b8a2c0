import contextlib
import functools


def counted(function):
    @functools.wraps(function)
    def wrapper(*arguments):
        wrapper.calls += 1
        return function(*arguments)

    wrapper.calls = 0
    return wrapper


@functools.singledispatch
def size(value):
    return 1


@size.register
def _(value: list):
    return sum(map(size, value))


@functools.lru_cache(maxsize=8)
def fibonacci(n):
    return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)


@contextlib.contextmanager
def scaled(by):
    yield by * 2


@counted
def train(config):
    with scaled(config["x"]) as n:
        return size([1, [2, 3]]), fibonacci(n), train.calls, train.__name__
