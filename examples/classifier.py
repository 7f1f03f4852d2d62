"""A small convolutional classifier with a residual block, for any batch of 32 x 32 images.

tvmscript run examples/classifier.py --random-inputs --size batch=8 --profile
"""

from tvmscript.script import ir as I
from tvmscript.script import relax as R


@I.ir_module
class Classifier:
    @R.function
    def main(
        images: R.Tensor(("batch", 3, 32, 32), "float32"),
        stem: R.Tensor((32, 3, 3, 3), "float32"),
        gain: R.Tensor((32,), "float32"),
        bias: R.Tensor((32,), "float32"),
        mean: R.Tensor((32,), "float32"),
        variance: R.Tensor((32,), "float32"),
        conv1: R.Tensor((32, 32, 3, 3), "float32"),
        conv2: R.Tensor((32, 32, 3, 3), "float32"),
        head: R.Tensor((32, 10), "float32"),
    ) -> R.Tensor(("batch", 10), "float32"):
        R.func_attr({"num_input": 1})  # The other parameters are weights.
        with R.dataflow():
            features = R.nn.conv2d(images, stem, padding=1)
            normal = R.nn.batch_norm(features, gain, bias, mean, variance, axis=1, training=False)
            x = R.nn.max_pool2d(R.nn.relu(normal[0]), pool_size=2, strides=2)

            inner = R.nn.relu(R.nn.conv2d(x, conv1, padding=1))
            block = R.nn.relu(x + R.nn.conv2d(inner, conv2, padding=1))

            logits = R.matmul(R.mean(block, axis=[2, 3]), head)
            probabilities = R.nn.softmax(logits)
            R.output(probabilities)
        return probabilities
