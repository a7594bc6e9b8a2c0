import io

import torch
from torch import nn


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(2, 1)

    def forward(self, x):
        return self.layer(x)


class Twice(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return 2 * x

    @staticmethod
    def backward(ctx, gradient):
        return 2 * gradient


@torch.compile(backend="eager")
def squared(x):
    return x * x


@torch.no_grad()
def evaluate(model):
    return model(torch.ones(2)).item(), torch.is_grad_enabled()


net = Net()
optimizer = torch.optim.SGD(net.parameters(), 0.1, momentum=0.9)
state = net.state_dict()
net.layer.bias.register_hook(lambda gradient: gradient.clamp(-0.01, 0.01))
net(torch.ones(2)).backward()


def train(config):
    optimizer.step()
    for _ in range(config["x"]):
        optimizer.zero_grad()
        squared(Twice.apply(net(torch.ones(2)))).sum().backward()
        optimizer.step()
    net.zero_grad()
    torch.save(net, file := io.BytesIO())
    return evaluate(torch.load(io.BytesIO(file.getvalue()), weights_only=False)), state
