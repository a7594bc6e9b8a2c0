import abc
import functools
import weakref


class Base(abc.ABC):
    instances = weakref.WeakValueDictionary()  # noqa: RUF012

    @abc.abstractmethod
    def run(self): ...


class Positive:
    def __set_name__(self, owner, name):
        self.name = "_" + name

    def __get__(self, instance, owner):
        return getattr(instance, self.name)

    def __set__(self, instance, value):
        setattr(instance, self.name, abs(value))


class Job(Base):
    rate = Positive()

    class Stopped(Exception):
        pass

    def run(self):
        return super().run(), self.rate, self.total

    @functools.cached_property
    def total(self):
        return len(self.instances)


class Slotted:
    __slots__ = ("__hidden", "size")

    def __init__(self):
        self.size, self.__hidden = 1, 2


Base.register(Slotted)
slotted = Slotted()


def train(config):
    job = Base.instances[config["x"]] = Job()
    job.rate = -config["x"]
    slotted.size += 1
    return job.run(), isinstance(slotted, Base), slotted.size, Job.Stopped, Base.__abstractmethods__
