MODELS = {}


def register(made):
    MODELS[made.__name__] = made
    return made


def create(name, *arguments):
    return MODELS[name](*arguments)


class Plugin:
    subclasses = ()

    def __init_subclass__(cls, /, label):
        Plugin.subclasses += ((label, cls),)


class Hooks:
    table = []  # noqa: RUF012


class Callbacks(Hooks):
    def add(self, hook):
        self.table.append(hook)
        return self.table
