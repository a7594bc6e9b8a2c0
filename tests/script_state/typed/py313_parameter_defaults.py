import typing

Old = typing.TypeVar("Old", default=int)
type Items[T = Later] = list[T]


class Holder[T = Later, **P = [int], *Ts = *tuple[int, str]]: ...


class Pair[A, B = list[A]]: ...


class Later: ...


def seen():
    parameters = [Old, *Items.__type_params__, *Holder.__type_params__, *Pair.__type_params__]
    return [parameter.__default__ for parameter in parameters], Pair[int]
