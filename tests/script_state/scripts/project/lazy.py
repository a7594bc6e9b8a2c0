import functools
import multiprocessing
import types

multiprocessing.set_start_method("spawn")


@functools.cache
def get_settings():
    return types.SimpleNamespace(lr=1, depth=2)


@functools.singledispatch
def describe(value):
    return vars(get_settings())
