import functools

from project import model

original = model.loss


@functools.wraps(original)
def doubled(x):
    return 2 * original(x)


class Better(model.Net):
    def forward(self, x):
        return super().forward(x) + 10


model.loss = doubled
model.Net = Better
model.Wide.extra = lambda self: "added"


def train(config):
    related = issubclass(model.Wide, Better.__base__)
    return model.fit(config["x"]), model.build().forward(1), model.Wide().extra(), related
