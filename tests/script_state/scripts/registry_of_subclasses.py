from project.registry import Plugin


class Counted(type):
    made = ()

    def __init__(cls, name, bases, body):
        Counted.made += (name,)


class First(Plugin, label="first"):
    pass


class Second(metaclass=Counted):
    pass


def train(config):
    return [(label, kind is First) for label, kind in Plugin.subclasses], type(Second).made
