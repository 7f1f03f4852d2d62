"""Trains a small convolutional network to tell which way the stripes of a noisy image run.

python examples/training.py
"""

import numpy as np

import tvmscript
from tvmscript import relax
from tvmscript.relax import op as R
from tvmscript.relax.frontend import nn

SIZE, CLASSES, BATCH = 12, 4, 32


class Classifier(nn.Module):
    def __init__(self):
        self.conv = nn.Conv2D(1, 8, kernel_size=3)
        self.hidden, self.head = nn.Linear(8 * 5 * 5, 32), nn.Linear(32, CLASSES)

    def forward(self, images):
        features = nn.relu(self.conv(images))
        pooled = nn.wrap_nested(R.nn.max_pool2d(features._expr, 2, 2), "pooled")
        return self.head(nn.gelu(self.hidden(nn.reshape(pooled, [images.shape[0], -1]))))

    def loss(self, images, labels):
        scores = R.nn.log_softmax(self.forward(images)._expr)
        return nn.wrap_nested(R.nn.nll_loss(scores, labels._expr), "loss")


def stripes(random, count):
    """Images of stripes at one of four angles, with any period and phase, and their classes."""
    labels = random.integers(CLASSES, size=count)
    angle = (labels * np.pi / CLASSES).reshape(count, 1, 1, 1)
    frequency, phase = random.uniform(1, 2, angle.shape), random.uniform(0, 2 * np.pi, angle.shape)
    y, x = np.indices((SIZE, SIZE))
    waves = np.sin(frequency * (x * np.cos(angle) + y * np.sin(angle)) + phase)
    return (waves + random.standard_normal(waves.shape)).astype("float32"), labels


def with_step(module, rate):
    """`module` with a function `step(images, labels, *weights)`, which gives the loss and the
    weights after one step of gradient descent."""
    loss = module["loss"]
    module = relax.transform.Gradient("loss", require_grads=loss.params[2:])(module)
    params = relax.copy_with_new_vars(loss).params
    builder = relax.BlockBuilder(module)
    with builder.function("step", params):
        value, gradients = builder.emit(module.get_global_var("loss_adjoint")(*params))
        updated = [weight - rate * gradient for weight, gradient in zip(params[2:], gradients)]
        builder.emit_func_output([value, updated])
    return builder.get()


def train(epochs=5, steps=40):
    """Yields the accuracy on images that it does not train on: at first, and after each epoch."""
    images = nn.spec.Tensor(["n", 1, SIZE, SIZE], "float32")
    labels = nn.spec.Tensor(["n"], "int64")
    spec = {"forward": {"images": images}, "loss": {"images": images, "labels": labels}}
    module, params = Classifier().export_tvm(spec)
    program = tvmscript.compile(with_step(module, rate=0.1), "c")

    random = np.random.default_rng(0)
    weights = [
        np.float32(random.standard_normal(param.shape) / np.prod(param.shape[1:]) ** 0.5)
        if param.ndim > 1
        else np.zeros(param.shape, "float32")
        for _, param in params
    ]
    unseen, truth = stripes(random, 1000)
    for epoch in range(epochs + 1):
        for _ in range(steps if epoch else 0):
            _, weights = program["step"](*stripes(random, BATCH), *weights)
        yield (program["forward"](unseen, *weights).numpy().argmax(1) == truth).mean()


if __name__ == "__main__":
    for epoch, accuracy in enumerate(train()):
        print(f"epoch {epoch}: {accuracy:.1%} right")
